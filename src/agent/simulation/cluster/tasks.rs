//! The simulated processes of every machine, and the invariants that concern them. The checks use
//! only what the processes themselves have seen, and nothing that an agent says.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::disk::files_below;
use super::machine::Machine;
use super::report::{Check, now, trace, violated};
use super::workload::{DB, STEADY};
use crate::agent::node::driver::{Run, RunInstruction, TaskSpec};
use crate::agent::node::lifecycle::{Exit, TaskUpdate};
use crate::model::{AllocId, Time};

/// The file in a sticky disk to which each process adds its pid.
const ROWS: &str = "rows";
/// After this long in touch, a machine has told the servers all that it knows, and heard all that
/// they want.
const TIME_TO_CATCH_UP: Duration = Duration::from_secs(15);

type Pid = usize;

/// A job and an index in it. A system job's index is the machine's number.
type Slot = (String, usize);

pub struct Process {
    pid: Pid,
    pub machine: Arc<Machine>,
    pub alloc: AllocId,
    pub slot: Slot,
    pub version: String,
    run: u32,
    started_at: Time,
    planned_exit: Option<(Duration, Exit)>,
    exit: watch::Sender<Option<TaskUpdate>>,
    /// The servers have had a reason to end it.
    may_be_stopped: bool,
    /// Its machine has been out of touch since it started.
    may_hide_volume: bool,
}

impl Process {
    fn is_live(&self) -> bool {
        self.exit.borrow().is_none()
    }

    fn exit_by(&mut self, at: Duration, exit: Exit) {
        if self.planned_exit.as_ref().is_none_or(|(planned, _)| at < *planned) {
            self.planned_exit = Some((at, exit));
        }
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pid, machine, alloc, slot: (job, index), version, .. } = self;
        write!(f, "{job}[{index}] v{version} (pid {pid}, {:.8}) on {}", &**alloc, machine.name)
    }
}

#[derive(Default)]
pub struct Tasks(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    processes: Vec<Process>,
    /// The machines that the servers may have given up, each until it must have caught up.
    out_of_touch: BTreeMap<usize, Duration>,
    drained: BTreeSet<usize>,
    /// The last process that each slot had write its data on each machine, and where it was seen.
    sticky_data: BTreeMap<(Slot, usize), (Pid, PathBuf)>,
    /// When the volume was first written to, and the last process that did.
    writers: Option<(Duration, Pid)>,
    /// The servers were restored to before they knew where the volume is.
    is_volume_forgotten: bool,
    /// The batch processes that have succeeded, each with the time by which the servers must know.
    finished: BTreeMap<Pid, Duration>,
}

fn has_row(file: &PathBuf, pid: Pid) -> bool {
    fs::read_to_string(file).is_ok_and(|rows| rows.lines().any(|row| row == pid.to_string()))
}

fn add_row(file: &Path, pid: Pid) -> bool {
    let append = |mut rows: File| {
        rows.write_all(format!("\n{pid}\n").as_bytes()).and_then(|()| rows.sync_all())
    };
    File::options().append(true).create(true).open(file).and_then(append).is_ok()
}

impl Ledger {
    fn is_out_of_touch(&self, process: &Process) -> bool {
        self.out_of_touch.contains_key(&process.machine.number)
    }

    fn check_one_process_for_each_slot(&self) {
        let live: Vec<_> = self.processes.iter().filter(|it| it.is_live()).collect();
        for (nth, older) in live.iter().enumerate() {
            for newer in live[nth + 1..].iter().filter(|it| it.slot == older.slot) {
                let is_excused = older.machine.number != newer.machine.number
                    && (self.is_out_of_touch(older) || self.is_out_of_touch(newer));
                if !is_excused {
                    violated(Check::SlotHasOneProcess, format!("{newer} runs beside {older}"));
                }
            }
        }
    }

    fn check_is_unfinished(&self, new: &Process) {
        let known = self.finished.iter().filter(|(_, known_by)| **known_by <= now());
        if let Some(old) =
            known.map(|(pid, _)| &self.processes[*pid]).find(|it| it.slot == new.slot)
        {
            violated(Check::FinishedStaysFinished, format!("{new} starts after {old} succeeded"));
        }
    }

    /// Checks that a process finds what its slot last wrote on this machine, and adds a row.
    fn use_sticky_disk(&mut self, new: &Process, run: &Run) {
        let file = run.alloc_folder.join("alloc/data").join(ROWS);
        let key = (new.slot.clone(), new.machine.number);
        if let Some((pid, _)) = self.sticky_data.get(&key).filter(|(pid, _)| !has_row(&file, *pid))
        {
            let old = &self.processes[*pid];
            violated(Check::StickyDataIsHandedOn, format!("{new} lacks the data of {old}"));
        }
        if add_row(&file, new.pid) {
            self.sticky_data.insert(key, (new.pid, file));
        }
    }

    /// Checks that a process is the volume's only writer and finds what the last one wrote, and adds a row.
    fn use_volume(&mut self, new: &Process, folder: &Path) {
        let file = folder.join(ROWS);
        if let Some(old) = self.writers.map(|(_, pid)| &self.processes[pid]) {
            // Servers that do not know of the volume cannot ask a machine that is away.
            let is_excused = self.is_volume_forgotten
                && old.may_hide_volume
                && old.machine.number != new.machine.number;
            if old.is_live() && !is_excused {
                violated(Check::VolumeHasOneWriter, format!("{new} writes beside {old}"));
            }
            if !has_row(&file, old.pid) && !is_excused {
                violated(Check::VolumeIsHandedOn, format!("{new} lacks the data of {old}"));
            }
        }
        if add_row(&file, new.pid) {
            self.writers = Some((self.writers.map_or(now(), |(first, _)| first), new.pid));
        }
    }
}

impl Tasks {
    /// The process behaves as its variable `DOES` says.
    pub fn start(&self, machine: &Arc<Machine>, run: &Run, spec: &TaskSpec) {
        let ledger = &mut *self.0.lock();
        let index = spec.env["NOMAD_ALLOC_INDEX"].parse().unwrap();
        let after = |millis| now() + Duration::from_millis(fastrand::u64(100..millis));
        let new = Process {
            pid: ledger.processes.len(),
            machine: machine.clone(),
            alloc: run.alloc.clone(),
            slot: (spec.job.clone(), if spec.job == STEADY { machine.number } else { index }),
            version: spec.env["VERSION"].clone(),
            run: run.number,
            started_at: Time::now(),
            planned_exit: match &*spec.env["DOES"] {
                "crash" => Some((after(500), Exit::Code(1))),
                "finish" => Some((after(3000), Exit::Code(0))),
                _ => None,
            },
            exit: watch::Sender::new(None),
            // Such a machine may start from its stored assignment what the servers have given up.
            may_be_stopped: ledger.out_of_touch.contains_key(&machine.number),
            may_hide_volume: ledger.out_of_touch.contains_key(&machine.number),
        };
        trace(format_args!("  {new} starts"));
        ledger.check_is_unfinished(&new);
        spec.volumes.iter().for_each(|it| ledger.use_volume(&new, &it.bind.source));
        ledger.processes.push(new);
        ledger.check_one_process_for_each_slot();
        if spec.job == DB {
            let new = ledger.processes.pop().unwrap();
            ledger.use_sticky_disk(&new, run);
            ledger.processes.push(new);
        }
    }

    pub fn find(&self, run: &Run) -> Option<(Pid, Time, watch::Receiver<Option<TaskUpdate>>)> {
        let ledger = self.0.lock();
        let found =
            ledger.processes.iter().rfind(|it| it.alloc == run.alloc && it.run == run.number);
        found.map(|it| (it.pid, it.started_at, it.exit.subscribe()))
    }

    pub fn live_pids_of(&self, alloc: &AllocId) -> Vec<Pid> {
        self.live(|it| (it.alloc == *alloc).then_some(it.pid)).into_iter().flatten().collect()
    }

    pub fn instruct(&self, pid: Pid, instruction: &RunInstruction) {
        let ledger = &mut *self.0.lock();
        let process = &mut ledger.processes[pid];
        let (delay, signal) = match instruction {
            RunInstruction::Run => return,
            RunInstruction::Stop(_) => (fastrand::choice([0, 100, 1500, 60_000]).unwrap(), 15),
            RunInstruction::Kill => (0, 9),
        };
        let has_reason = process.may_be_stopped || ledger.drained.contains(&process.machine.number);
        if process.slot.0 == STEADY && !has_reason {
            violated(Check::WantedTaskIsLeftAlone, format!("{process} is told to stop"));
        }
        process.exit_by(now() + Duration::from_millis(delay), Exit::Signal(signal));
    }

    /// Ends the processes whose time has come.
    pub fn advance(&self) {
        let (ledger, now) = (&mut *self.0.lock(), now());
        for process in &mut ledger.processes {
            if let Some((_, exit)) = process.planned_exit.take_if(|(at, _)| *at <= now)
                && process.is_live()
            {
                trace(format_args!("  {process} ends with {exit:?}"));
                if exit == Exit::Code(0) {
                    ledger.finished.insert(process.pid, now + TIME_TO_CATCH_UP);
                }
                process.exit.send_replace(Some(TaskUpdate::Exited(exit)));
            }
        }
        ledger.out_of_touch.retain(|_, until| *until > now);
    }

    pub fn check(&self) {
        let ledger = &mut *self.0.lock();
        ledger.check_one_process_for_each_slot();
        for (pid, file) in ledger.sticky_data.values_mut().filter(|(pid, it)| !has_row(it, *pid)) {
            let writer = &ledger.processes[*pid];
            let mut files = files_below(writer.machine.data_dir.path()).into_iter();
            *file = files.find(|it| it.ends_with(ROWS) && has_row(it, *pid)).unwrap_or_else(|| {
                violated(Check::StickyDataIsKept, format!("the data of {writer} is gone"))
            });
        }
    }

    pub fn live<T>(&self, view: impl Fn(&Process) -> T) -> Vec<T> {
        self.0.lock().processes.iter().filter(|it| it.is_live()).map(view).collect()
    }

    /// Counts the processes that a job and its launches have had.
    pub fn starts_of(&self, job: &str) -> usize {
        self.0.lock().processes.iter().filter(|it| it.slot.0.starts_with(job)).count()
    }

    pub fn crash_one_of(&self, job: &str) {
        let processes = &mut self.0.lock().processes;
        let live = processes.iter_mut().filter(|it| it.is_live() && it.slot.0 == job);
        if let Some(process) = fastrand::choice(live.collect::<Vec<_>>()) {
            process.exit_by(now(), Exit::Code(1));
        }
    }

    pub fn cut_power(&self, machine: usize) {
        let ledger = self.0.lock();
        let here = ledger.processes.iter().filter(|it| it.machine.number == machine);
        for process in here.filter(|it| it.is_live()) {
            process.exit.send_replace(Some(TaskUpdate::Vanished));
        }
    }

    pub fn note_drain(&self, machine: usize) {
        self.0.lock().drained.insert(machine);
    }

    /// A repair gives the machine's allocations up, so they are ended and replaced.
    pub fn note_repair(&self, machine: usize) {
        let processes = &mut self.0.lock().processes;
        let here = processes.iter_mut().filter(|it| it.machine.number == machine);
        here.for_each(|it| it.may_be_stopped = true);
    }

    /// The servers may give this machine up: stop its tasks, and run them elsewhere meanwhile.
    pub fn note_out_of_touch(&self, machine: usize) {
        let ledger = &mut *self.0.lock();
        ledger.out_of_touch.insert(machine, now() + TIME_TO_CATCH_UP);
        for process in ledger.processes.iter_mut().filter(|it| it.machine.number == machine) {
            (process.may_be_stopped, process.may_hide_volume) = (true, true);
            ledger.finished.retain(|pid, known_by| *pid != process.pid || *known_by <= now());
        }
    }

    /// Nobody can learn anything now, so those who have yet to catch up get their time anew.
    pub fn note_no_quorum(&self) {
        let ledger = &mut *self.0.lock();
        let times = ledger.out_of_touch.values_mut().chain(ledger.finished.values_mut());
        times.filter(|time| **time > now()).for_each(|time| *time = now() + TIME_TO_CATCH_UP);
    }

    /// The servers forget what has happened since `saved_at`, so they may stop any task.
    pub fn note_restore(&self, saved_at: Duration) {
        let ledger = &mut *self.0.lock();
        ledger.finished.retain(|_, known_by| *known_by <= saved_at);
        ledger.is_volume_forgotten |= ledger.writers.is_none_or(|(first, _)| saved_at < first);
        ledger.processes.iter_mut().for_each(|it| it.may_be_stopped = true);
    }
}
