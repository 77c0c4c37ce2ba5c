//! The faults that change a machine's files behind its agent's back. No cluster survives them in
//! any number, so each begins on a whole cluster, and lasts until the cluster is whole again.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use super::disk::files_below;
use super::operator::Call;
use super::report::{Check, now, trace, violated};
use super::workload::{self, DB};
use super::world::World;

/// How long the damaged machine gets to do harm before the cluster is expected to recover.
const EXPOSURE: Duration = Duration::from_secs(5);
pub const ALLOC_RECORD: &str = "state.jsonl";
pub const OTHER_FILES: [&str; 7] = [
    "member.json",
    "member.key",
    "cluster.key",
    "id.json",
    "assignment.json",
    "state.commits",
    ".sticky.json",
];

impl World {
    fn begin_on_a_whole_cluster(&mut self) {
        self.outlast_faults();
        self.wait_until_whole();
    }

    /// Replaces a file of a machine whose agent does not run.
    fn damage(&mut self, machine: usize, file: PathBuf, bytes: &[u8]) {
        trace(format_args!("{} is replaced", file.display()));
        let host = &mut self.hosts[machine];
        host.backups.push((file.clone(), fs::read(&file).unwrap()));
        fs::write(file, bytes).unwrap();
        host.machine.disk.write_back(host.machine.data_dir.path());
    }

    /// Does one of the things that a refusal to start tells the operator to do.
    pub fn mend_files(&mut self, number: usize) {
        let host = &mut self.hosts[number];
        let (machine, backups) = (host.machine.clone(), std::mem::take(&mut host.backups));
        if !backups[0].0.ends_with(ALLOC_RECORD) || fastrand::bool() {
            trace("the operator puts the files back");
            backups.into_iter().for_each(|(file, bytes)| fs::write(file, bytes).unwrap());
            return machine.disk.write_back(machine.data_dir.path());
        }
        trace("the operator repairs the node");
        self.tasks.note_repair(number);
        let repair = async { crate::agent::repair(&machine.data_dir) };
        if let Err(error) = self.new_process(number).run_command(repair) {
            violated(Check::ReachesDeclaredState, format!("the repair fails: {error}"));
        }
    }

    /// Starts the damaged machine, and only later any other that is down.
    fn expose_and_recover(&mut self, machine: usize) {
        self.start_agent(machine);
        self.run_for(EXPOSURE);
        (0..self.hosts.len()).for_each(|it| self.start_agent(it));
        self.check_variables(&[0]);
        self.wait_until_whole();
        self.hosts[machine].backups.clear();
    }

    /// `contents` is given the file as it was before the last acknowledged write. Of three servers,
    /// only one other has that write, and it may be down when the damaged one returns.
    pub fn replace_state_file(&mut self, machine: usize, contents: fn(Vec<u8>) -> Vec<u8>) {
        self.begin_on_a_whole_cluster();
        let mut others = self.servers();
        let victim = others.remove(machine % others.len());
        fastrand::shuffle(&mut others);
        let file = self.hosts[victim].machine.data_dir.state_file();
        let older = fs::read(&file).unwrap();
        let is_at_the_worst_time = fastrand::u8(..4) > 0;
        let behind = others.pop().filter(|_| is_at_the_worst_time);
        behind.into_iter().for_each(|it| self.kill_agent(it));
        self.insist_at(|_| victim, |world| world.registers.lasting_write());
        self.kill_agent(victim);
        self.damage(victim, file, &contents(older));
        if let Some(behind) = behind {
            self.kill_agent(others[0]);
            self.start_agent(behind);
        }
        self.expose_and_recover(victim);
    }

    /// Empties every file of this name.
    pub fn empty_files(&mut self, machine: usize, name: &str) {
        self.begin_on_a_whole_cluster();
        self.kill_agent(machine);
        let files = files_below(self.hosts[machine].machine.data_dir.path());
        for file in files.into_iter().filter(|it| it.ends_with(name)) {
            self.damage(machine, file, b"");
        }
        self.expose_and_recover(machine);
    }

    /// Saves a snapshot, changes `db`, and restores the snapshot after `age`.
    pub fn restore_snapshot(&mut self, age: Duration) {
        self.begin_on_a_whole_cluster();
        self.insist(|world| world.registers.lasting_write());
        let (saved_at, kept) = (now(), self.registers.keys());
        let file = self.root.join("snapshot.json");
        let save = {
            let file = file.clone();
            move |_: &Self| {
                let file = file.clone();
                Call::get("/v1/trueup/cluster/snapshot")
                    .on_reply(move |reply| fs::write(file, &reply.bytes).unwrap())
            }
        };
        self.insist(save);
        let edit = workload::db(self.last_version, "serve");
        self.send(Call::register(&edit));
        self.declared.insert(DB, edit);
        self.run_for(age);

        self.servers().into_iter().for_each(|it| self.kill_agent(it));
        let data_dir = self.hosts[0].machine.data_dir.clone();
        let restore = crate::agent::recover(&data_dir, Some(&file), false);
        if let Err(error) = self.new_process(0).run_command(restore) {
            violated(Check::ReachesDeclaredState, format!("the restore fails: {error}"));
        }
        trace("the snapshot is restored");
        self.registers.note_restore(&kept);
        self.tasks.note_restore(saved_at);
        self.observer.rewind();
        let locked_out = self.servers().split_off(1);
        locked_out.iter().for_each(|server| self.tasks.note_out_of_touch(*server));
        self.start_agent(0);
        locked_out.into_iter().for_each(|server| self.join(server));
        self.expose_and_recover(0);
    }
}
