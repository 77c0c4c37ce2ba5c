//! What the node keeps in the data folder.
//!
//! ```text
//! node/id.json                              the node's id
//! node/allocs/<id>/state.jsonl              an allocation's `Record`s, the newest last
//! node/allocs/<id>/<task>.task/             its driver's files
//! alloc/<id>/                               what its tasks see
//! ```

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::UpstreamError;
use crate::agent::node::driver::Owner;
use crate::agent::node::lifecycle::AllocLife;
use crate::agent::node::supervise::LogLimits;
use crate::model::{AllocId, NodeId};

/// Of every file under `node`, the drivers' and supervisors' included.
const FORMAT: u32 = 1;
const STATE_FILE: &str = "state.jsonl";
/// A state file of this size is begun anew.
const STATE_BYTES: u64 = 32 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error(
        "{} was written by a newer trueup (format {found}; this one reads {FORMAT}), and is left as it is",
        path.display()
    )]
    Newer { path: PathBuf, found: u32 },
    #[error("{0}")]
    Network(String),
    #[error("cannot register the node: {0}")]
    Register(UpstreamError),
}

fn at(path: &Path) -> impl Fn(io::Error) -> StartError {
    move |cause| StartError::File { path: path.to_owned(), cause }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    format: u32,
    pub life: AllocLife,
    /// The newest run of each task that has had one.
    pub runs: BTreeMap<String, RunRecord>,
    pub ports: Vec<u16>,
    /// The driver whose engine holds the group's network, in bridge mode.
    pub bridge: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRecord {
    pub number: u32,
    pub driver: String,
    pub log_limits: Option<LogLimits>,
}

impl Record {
    pub fn new(life: AllocLife, ports: Vec<u16>, bridge: Option<String>) -> Self {
        Self { format: FORMAT, life, runs: BTreeMap::new(), ports, bridge }
    }
}

#[derive(Serialize, Deserialize)]
struct Identity {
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
            DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(at(&folder))?;
        }
        let data_dir = data_dir.canonicalize().map_err(at(data_dir))?;
        let path = data_dir.join("node/id.json");
        let node_id = match read::<Identity>(&path)? {
            Some(identity) => identity.id,
            None => {
                let identity =
                    Identity { format: FORMAT, id: uuid::Uuid::new_v4().to_string().into() };
                write_durably(&path, &identity).map_err(at(&path))?;
                identity.id
            }
        };
        Ok(Self { data_dir, node_id })
    }

    /// Where no agent has run yet, the id is the nil UUID.
    pub fn inspect(data_dir: &Path) -> Self {
        let identity = read::<Identity>(&data_dir.join("node/id.json")).ok().flatten();
        Self {
            data_dir: data_dir.canonicalize().unwrap_or_else(|_| data_dir.to_owned()),
            node_id: identity.map_or_else(|| uuid::Uuid::nil().to_string().into(), |it| it.id),
        }
    }

    pub fn owner(&self) -> Owner {
        Owner { data_dir: self.data_dir.clone(), node: self.node_id.clone() }
    }

    pub fn records_of(&self, alloc: &AllocId) -> PathBuf {
        self.data_dir.join("node/allocs").join(&**alloc)
    }

    pub fn records_of_task(&self, alloc: &AllocId, task: &str) -> PathBuf {
        self.records_of(alloc).join(format!("{task}.task"))
    }

    pub fn folder_of(&self, alloc: &AllocId) -> PathBuf {
        self.data_dir.join("alloc").join(&**alloc)
    }

    /// An allocation's records are made before its folder and deleted after it, so this lists all
    /// that is ours and nothing else.
    pub fn allocations(&self) -> Vec<AllocId> {
        let name = |path: PathBuf| Some(path.file_name()?.to_str()?.to_owned().into());
        entries(&self.data_dir.join("node/allocs")).filter_map(name).collect()
    }

    pub fn load(&self) -> Result<BTreeMap<AllocId, Record>, StartError> {
        check_formats(&self.data_dir.join("node"))?;
        let mut records = BTreeMap::new();
        for id in self.allocations() {
            let Some(record) = read::<Record>(&self.records_of(&id).join(STATE_FILE))? else {
                continue;
            };
            for task in record.runs.keys() {
                check_formats(&self.records_of_task(&id, task))?;
            }
            records.insert(id, record);
        }
        Ok(records)
    }

    /// Appends, which is much cheaper than replacing a file. It is not synced: what a power cut
    /// loses here, it also ended.
    pub fn save(&self, alloc: &AllocId, record: &[u8]) -> io::Result<()> {
        let folder = self.records_of(alloc);
        let (path, fresh) = (folder.join(STATE_FILE), folder.join("state.new"));
        let open = || File::options().append(true).create(true).open(&path);
        let mut file = open().or_else(|_| fs::create_dir_all(&folder).and_then(|()| open()))?;
        if file.metadata()?.len() >= STATE_BYTES {
            return fs::write(&fresh, record).and_then(|()| fs::rename(fresh, path));
        }
        // The line before may have been cut short.
        file.write_all(&[b"\n", record].concat())
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

fn refuse_newer(path: &Path, text: &[u8]) -> Result<(), StartError> {
    match serde_json::from_slice(text) {
        Ok(Versioned { format: found }) if found > FORMAT => {
            Err(StartError::Newer { path: path.into(), found })
        }
        _ => Ok(()),
    }
}

fn check_formats(folder: &Path) -> Result<(), StartError> {
    let mut files = entries(folder).filter(|path| path.extension().is_some_and(|it| it == "json"));
    files.try_for_each(|path| refuse_newer(&path, &fs::read(&path).unwrap_or_default()))
}

/// The last line that is whole: a full disk or a power cut may have left others after it.
fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, StartError> {
    let text = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        result => result.map_err(at(path))?,
    };
    let mut lines = text.rsplit(|&byte| byte == b'\n' || byte == 0);
    let Some(line) = lines.find(|line| serde_json::from_slice::<Versioned>(line).is_ok()) else {
        return Ok(None);
    };
    refuse_newer(path, line)?;
    serde_json::from_slice(line).map_err(|error| at(path)(error.into()))
}

fn write_durably(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let fresh = path.with_extension("new");
    let mut file = File::create(&fresh)?;
    file.write_all(&serde_json::to_vec(value)?)?;
    file.sync_all()?;
    fs::rename(fresh, path)?;
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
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
        store.save(&alloc, b"").unwrap();
        assert!(store.load().unwrap().is_empty());
        store.save(&alloc, newer).unwrap();
        assert!(matches!(store.load(), Err(StartError::Newer { found: 2, .. })));
        assert!(fs::read(store.records_of(&alloc).join(STATE_FILE)).unwrap().ends_with(newer));
    }

    /// The sample is of an agent that was stopped; its task `worker` then exited.
    #[tokio::test]
    async fn the_files_of_format_1_still_open() {
        use crate::agent::node::driver::{Control, Order, Run};
        use crate::agent::node::lifecycle::{Effect, Event, Exit, TaskNews};

        let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/stored/node-1");
        let store = Store::inspect(&sample);
        assert_eq!(&*store.node_id, "71dfbbc5-f3d4-4e72-b98c-b5e4e3c98a28");
        let (alloc, mut record) = store.load().unwrap().pop_first().unwrap();
        assert_eq!((&*record.ports, &*record.runs["web"].driver), (&[18080][..], "docker"));
        let adopt = |task: &str| Effect::Adopt { task: task.into(), run: 1 };
        assert_eq!(
            record.life.step(Event::Restored, Default::default()),
            [adopt("web"), adopt("worker")]
        );

        let run = Run {
            records: store.records_of_task(&alloc, "worker"),
            alloc_folder: store.folder_of(&alloc),
            alloc,
            task: "worker".into(),
            number: 1,
            log_limits: None,
            endpoint: Default::default(),
        };
        let drivers = crate::agent::node::drivers::Drivers::new(&Default::default(), store.owner());
        let mut control = Control::new(tokio::sync::watch::channel(Order::Run).1, drop);
        let news = drivers.get("raw_exec").unwrap().run(&run, None, &mut control).await;
        assert_eq!(news, TaskNews::Exited(Exit::Code(7)));
    }

    #[test]
    fn the_newest_whole_record_counts_and_the_file_stays_small() {
        let folder = tempfile::tempdir().unwrap();
        let (store, alloc) = (Store::create(folder.path()).unwrap(), AllocId::from("a".to_owned()));
        let path = store.records_of(&alloc).join(STATE_FILE);
        for number in 0..200 {
            let record = format!(r#"{{"format": 1, "id": "{number}"{:500}}}"#, "");
            store.save(&alloc, record.as_bytes()).unwrap();
            let mut file = File::options().append(true).open(&path).unwrap();
            file.write_all(b"\n{\"format\": 1, \"id\0\0").unwrap();
            assert_eq!(*read::<Identity>(&path).unwrap().unwrap().id, *number.to_string());
            assert!(file.metadata().unwrap().len() < STATE_BYTES + 1024);
        }
    }
}
