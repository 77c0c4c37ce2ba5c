//! What the node keeps in the data folder.
//!
//! ```text
//! node/id.json                              the node's id
//! node/allocs/<id>/state.jsonl              one `AllocRecord` on each line, the newest last
//! node/allocs/<id>/sticky.json              a copy of the label of its sticky data
//! node/allocs/<id>/<task>.task/             the files of the task's driver
//! alloc/<id>/                               the folder that the allocation's tasks see
//! ```

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::clock::ClockReading;
use super::error::StartError;
use crate::agent::node::driver::{ContainerOwner, Run};
use crate::agent::node::lifecycle::AllocStateMachine;
use crate::agent::node::supervise::LogLimits;
use crate::host::{Durability, FormatError, boot_id, check_format, write_atomically};
use crate::model::{AllocId, NodeId};

/// The format version of every file under `node`, including those of drivers and supervisors.
const FORMAT: u32 = 1;
const STATE_FILE: &str = "state.jsonl";
/// Once a state file has reached this size, the next record replaces it.
const MAX_STATE_BYTES: u64 = 32 * 1024;

/// What the node stores about an allocation, so that a restarted agent can carry on with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AllocRecord {
    format: u32,
    #[serde(rename = "life")]
    pub lifecycle: AllocStateMachine,
    /// The newest run of each task that has had one.
    pub runs: BTreeMap<String, RunRecord>,
    pub ports: Vec<u16>,
    /// The driver whose engine holds the group's network, in bridge mode.
    pub bridge: Option<String>,
    /// The clock that the lifecycle's timers run on.
    #[serde(default)]
    pub clock: Option<ClockReading>,
    /// The index of the state that placed it.
    #[serde(default)]
    pub create_index: u64,
    /// The record only stands in for one that was lost, and the tasks have yet to be ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_lost: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRecord {
    pub number: u32,
    pub driver: String,
    pub log_limits: Option<LogLimits>,
    /// The kernel's boot id when the run began.
    #[serde(default)]
    pub boot: Option<String>,
    /// Whether the run stores its inputs before it starts.
    #[serde(default)]
    pub has_inputs: bool,
}

impl RunRecord {
    /// Whether the machine is known to have restarted since the run began.
    pub fn predates_boot(&self) -> bool {
        self.boot.as_ref().is_some_and(|boot| *boot != boot_id())
    }
}

impl AllocRecord {
    pub fn new(lifecycle: AllocStateMachine, ports: Vec<u16>, bridge: Option<String>) -> Self {
        Self {
            format: FORMAT,
            lifecycle,
            runs: BTreeMap::new(),
            ports,
            bridge,
            clock: None,
            create_index: 0,
            is_lost: false,
        }
    }

    pub fn lost(alloc: AllocId) -> Self {
        Self {
            is_lost: true,
            ..Self::new(AllocStateMachine::without_tasks(alloc), Vec::new(), None)
        }
    }
}

#[derive(Serialize, Deserialize)]
struct IdFile {
    format: u32,
    id: NodeId,
}

#[derive(Clone)]
pub struct Store {
    pub data_dir: PathBuf,
    pub node_id: NodeId,
}

impl Store {
    pub fn create(data_dir: &Path) -> Result<Self, StartError> {
        for folder in ["node/allocs", "alloc"].map(|name| data_dir.join(name)) {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&folder)
                .map_err(StartError::at(&folder))?;
        }
        let data_dir = data_dir.canonicalize().map_err(StartError::at(data_dir))?;
        let path = data_dir.join("node/id.json");
        let node_id = match read_last_line::<IdFile>(&path)? {
            Some(id_file) => id_file.id,
            None if path.exists() => {
                let why = "it is empty or damaged; `trueup agent repair` writes it again";
                return Err(StartError::at(&path)(io::Error::other(why)));
            }
            None => {
                let id = uuid::Uuid::new_v4().to_string().into();
                Self::write_id(&data_dir, &id)?;
                id
            }
        };
        Ok(Self { data_dir, node_id })
    }

    pub fn restore_id(data_dir: &Path, id: &NodeId) -> Result<(), StartError> {
        match read_last_line::<IdFile>(&data_dir.join("node/id.json")) {
            Err(newer @ StartError::Newer { .. }) => Err(newer),
            _ => Self::write_id(data_dir, id),
        }
    }

    fn write_id(data_dir: &Path, id: &NodeId) -> Result<(), StartError> {
        let (folder, path) = (data_dir.join("node"), data_dir.join("node/id.json"));
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            let json = serde_json::to_vec(&IdFile { format: FORMAT, id: id.clone() })?;
            write_atomically(&path, &json, Durability::PowerCut)?;
            File::open(data_dir)?.sync_all()
        };
        write().map_err(StartError::at(&path))
    }

    /// Opens the store without writing anything. Where no agent has run yet, the id is the nil
    /// UUID.
    pub fn inspect(data_dir: &Path) -> Self {
        let id_file = read_last_line::<IdFile>(&data_dir.join("node/id.json")).ok().flatten();
        Self {
            data_dir: data_dir.canonicalize().unwrap_or_else(|_| data_dir.to_owned()),
            node_id: id_file.map_or_else(|| uuid::Uuid::nil().to_string().into(), |it| it.id),
        }
    }

    pub fn owner(&self) -> ContainerOwner {
        ContainerOwner { data_dir: self.data_dir.clone(), node: self.node_id.clone() }
    }

    pub fn records_folder(&self, alloc: &AllocId) -> PathBuf {
        self.data_dir.join("node/allocs").join(&**alloc)
    }

    pub fn state_file(&self, alloc: &AllocId) -> PathBuf {
        self.records_folder(alloc).join(STATE_FILE)
    }

    pub fn task_records_folder(&self, alloc: &AllocId, task: &str) -> PathBuf {
        self.records_folder(alloc).join(format!("{task}.task"))
    }

    pub fn alloc_folder(&self, alloc: &AllocId) -> PathBuf {
        self.data_dir.join("alloc").join(&**alloc)
    }

    /// Describes a stored run as its driver needs it.
    pub fn run(&self, alloc: &AllocId, task: &str, record: &RunRecord) -> Run {
        Run {
            alloc: alloc.clone(),
            task: task.to_owned(),
            number: record.number,
            record_folder: self.task_records_folder(alloc, task),
            alloc_folder: self.alloc_folder(alloc),
            log_limits: record.log_limits,
            endpoint: Default::default(),
            template_variables: Default::default(),
        }
    }

    /// Lists the allocations that have files here. An allocation's records are created before its
    /// folder and deleted after it, so the list is complete and holds nothing foreign.
    pub fn allocations(&self) -> Vec<AllocId> {
        let name = |path: PathBuf| Some(path.file_name()?.to_str()?.to_owned().into());
        entries(&self.data_dir.join("node/allocs")).filter_map(name).collect()
    }

    /// Returns the records that can be read. `damage::find` says whether any other is needed.
    pub fn load(&self) -> Result<BTreeMap<AllocId, AllocRecord>, StartError> {
        check_formats(&self.data_dir.join("node"))?;
        let mut records = BTreeMap::new();
        for id in self.allocations() {
            let record = match read_last_line::<AllocRecord>(&self.state_file(&id)) {
                Ok(Some(record)) => record,
                Err(newer @ StartError::Newer { .. }) => return Err(newer),
                Ok(None) | Err(_) => continue,
            };
            for task in record.runs.keys() {
                check_formats(&self.task_records_folder(&id, task))?;
            }
            records.insert(id, record);
        }
        Ok(records)
    }

    /// Appends the record, which is much cheaper than replacing the file.
    pub fn save(&self, alloc: &AllocId, record: &[u8], durability: Durability) -> io::Result<()> {
        let (folder, path) = (self.records_folder(alloc), self.state_file(alloc));
        let open = || File::options().append(true).create(true).open(&path);
        let mut file = open().or_else(|_| fs::create_dir_all(&folder).and_then(|()| open()))?;
        if file.metadata()?.len() >= MAX_STATE_BYTES {
            // The file may hold a record that must survive, so its replacement always has to.
            return write_atomically(&path, record, Durability::PowerCut);
        }
        // The newline comes first, because the previous line may have been cut short.
        file.write_all(&[b"\n", record].concat())?;
        if durability == Durability::PowerCut {
            file.sync_data()?;
        }
        Ok(())
    }

    /// Makes the state file itself survive a power cut. That is needed only once.
    pub fn sync_folders(&self, alloc: &AllocId) -> io::Result<()> {
        self.records_folder(alloc).ancestors().take(2).try_for_each(|it| File::open(it)?.sync_all())
    }
}

pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// A damaged file passes, because whoever owns it decides what that means.
fn refuse_newer(path: &Path, json: &[u8]) -> Result<(), StartError> {
    match check_format(json, FORMAT) {
        Err(FormatError::Newer { found, known }) => {
            Err(StartError::Newer { path: path.into(), found, known })
        }
        Ok(()) | Err(FormatError::Damaged(_)) => Ok(()),
    }
}

fn check_formats(folder: &Path) -> Result<(), StartError> {
    let mut files = entries(folder).filter(|path| path.extension().is_some_and(|it| it == "json"));
    files.try_for_each(|path| refuse_newer(&path, &fs::read(&path).unwrap_or_default()))
}

/// Reads the last complete line. A full disk or a power cut may have left torn lines after it.
fn read_last_line<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, StartError> {
    let text = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        result => result.map_err(StartError::at(path))?,
    };
    let mut lines = text.rsplit(|&byte| byte == b'\n' || byte == 0);
    let is_torn = |line: &[u8]| matches!(check_format(line, FORMAT), Err(FormatError::Damaged(_)));
    let Some(line) = lines.find(|line| !is_torn(line)) else {
        return Ok(None);
    };
    refuse_newer(path, line)?;
    serde_json::from_slice(line).map_err(|error| StartError::at(path)(error.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_stable_and_a_newer_record_is_refused_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::create(folder.path()).unwrap();
        assert_eq!(Store::create(folder.path()).unwrap().node_id, store.node_id);
        assert_eq!(Store::inspect(folder.path()).node_id, store.node_id);

        let (alloc, newer) = (AllocId::from("a".to_owned()), br#"{"format": 2, "other": []}"#);
        store.save(&alloc, b"", Durability::Crash).unwrap();
        assert!(store.load().unwrap().is_empty());
        store.save(&alloc, newer, Durability::Crash).unwrap();
        assert!(matches!(store.load(), Err(StartError::Newer { found: 2, .. })));
        assert!(fs::read(store.records_folder(&alloc).join(STATE_FILE)).unwrap().ends_with(newer));
    }

    /// The sample comes from an agent that was stopped. Its task `worker` exited afterwards.
    #[tokio::test]
    async fn the_files_of_format_1_still_open() {
        use crate::agent::node::driver::{RunControl, RunInstruction};
        use crate::agent::node::lifecycle::{Effect, Event, Exit, TaskUpdate};

        let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/stored/node-1");
        let store = Store::inspect(&sample);
        assert_eq!(&*store.node_id, "71dfbbc5-f3d4-4e72-b98c-b5e4e3c98a28");
        let (alloc, mut record) = store.load().unwrap().pop_first().unwrap();
        assert_eq!((&*record.ports, &*record.runs["web"].driver), (&[18080][..], "docker"));
        let adopt = |task: &str| Effect::Adopt { task: task.into(), run: 1 };
        assert_eq!(
            record
                .lifecycle
                .step(Event::Restored, crate::agent::node::clock::Clock::resume(None).now()),
            [adopt("web"), adopt("worker")]
        );

        let run = store.run(&alloc, "worker", &record.runs["worker"]);
        let drivers = crate::agent::node::drivers::Drivers::new(&Default::default(), store.owner());
        let mut control = RunControl::new(tokio::sync::watch::channel(RunInstruction::Run).1, drop);
        let update = drivers.get("raw_exec").unwrap().run(&run, None, &mut control).await;
        assert_eq!(update, TaskUpdate::Exited(Exit::Code(7)));
    }

    #[test]
    fn the_newest_whole_record_counts_and_the_file_stays_small() {
        let folder = tempfile::tempdir().unwrap();
        let (store, alloc) = (Store::create(folder.path()).unwrap(), AllocId::from("a".to_owned()));
        let path = store.records_folder(&alloc).join(STATE_FILE);
        for number in 0..200 {
            let record = format!(r#"{{"format": 1, "id": "{number}"{:500}}}"#, "");
            store.save(&alloc, record.as_bytes(), Durability::Crash).unwrap();
            let mut file = File::options().append(true).open(&path).unwrap();
            file.write_all(b"\n{\"format\": 1, \"id\0\0").unwrap();
            assert_eq!(*read_last_line::<IdFile>(&path).unwrap().unwrap().id, *number.to_string());
            assert!(file.metadata().unwrap().len() < MAX_STATE_BYTES + 1024);
        }
    }
}
