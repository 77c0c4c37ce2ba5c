//! Plays a history: what each action does, and how each fault ends.

use std::path::Path;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use super::damage::{ALLOC_RECORD, OTHER_FILES};
use super::history::{Action, History, Step};
use super::operator::Call;
use super::report::trace;
use super::workload::{self, DB, PERIODIC, STEADY, STORES, WEB};
use super::world::{LONGEST_TICK, World};
use crate::agent::simulation::jobs::{JobBuilder, SECOND};
use crate::model::Nanos;

pub fn play(root: &Path, history: &History) {
    trace(format_args!("{} servers and {} workers", history.servers, history.workers));
    let mut world = World::new(root, history.servers, history.workers);
    world.declared.extend([(DB, workload::db(0, "serve")), (STEADY, workload::steady())]);
    world.reach_declared_state();
    world.has_clients = true;
    world.tick = fastrand::choice([LONGEST_TICK / 5, LONGEST_TICK / 2, LONGEST_TICK]).unwrap();
    for step in &history.steps {
        let (name, digest) = (&world.hosts[step.machine].machine.name, world.network.digest());
        trace(format_args!("{:?}, {name}, {:?} [{digest:016x}]", step.action, step.lasts));
        world.perform(*step);
        world.run_for(step.pause);
    }
    world.outlast_faults();
    trace("the faults have ended");
    (world.has_clients, world.tick) = (false, LONGEST_TICK);
    world.check_recovery();
    trace(format_args!("the end [{:016x}]", world.network.digest()));
}

impl World {
    fn perform(&mut self, Step { action, machine, lasts, .. }: Step) {
        self.last_version += 1;
        let (version, job) = (self.last_version, fastrand::choice([DB, DB, WEB]).unwrap());
        match action {
            Action::EditWeb => self.declare(WEB, workload::web(version, fastrand::u32(1..4))),
            Action::RemoveWeb => {
                self.declared.remove(WEB);
                let path = format!("/v1/job/{WEB}?purge={}", fastrand::bool());
                self.send(Call::new(Method::DELETE, path, Value::Null));
            }
            Action::EditDb => self.declare(DB, workload::db(version, "serve")),
            Action::BreakDb => self.send(Call::register(&workload::db(version, "crash"))),
            Action::RevertDb => {
                let request = json!({"JobID": DB, "JobVersion": fastrand::u8(..2)});
                self.send(Call::post(format!("/v1/job/{DB}/revert"), request));
            }
            Action::EditStore => {
                let [new, old] = if fastrand::bool() { STORES } else { [STORES[1], STORES[0]] };
                self.send(Call::put_volume());
                self.declare(new, workload::store(new, version));
                self.declared.remove(old);
                self.after(lasts, move |world| {
                    if !world.declared.contains_key(old) {
                        world.send(Call::new(Method::DELETE, format!("/v1/job/{old}"), Value::Null))
                    }
                });
            }
            Action::RunBatch => self.send(Call::register(&workload::batch(version))),
            Action::SchedulePeriodic => self.declare(PERIODIC, workload::periodic()),
            Action::SubmitAbsurdJob => self.send(Call::register(&workload::absurd(version))),
            Action::StopAlloc => {
                let live = self.tasks.live(|it| (it.slot.0 == job).then(|| it.alloc.clone()));
                if let Some(alloc) = live.into_iter().flatten().next() {
                    self.send(Call::post(format!("/v1/allocation/{alloc}/stop"), json!({})));
                }
            }
            Action::CrashTask => self.tasks.crash_one_of(job),
            Action::Drain => self.drain(machine, lasts),
            Action::CollectGarbage => self.send(Call::post("/v1/system/gc", json!({}))),
            Action::RestoreSnapshot => self.restore_snapshot(lasts),
            Action::Partition => self.partition(machine, lasts),
            Action::LoseMessages => {
                let loss = fastrand::choice([0.02, 0.1, 0.3]).unwrap();
                self.network.faults.send_modify(|it| it.loss = loss);
                self.after(lasts, |world| world.network.faults.send_modify(|it| it.loss = 0.0));
            }
            Action::StopAgent => {
                let host = &mut self.hosts[machine];
                if let Some(agent) = host.running.as_ref().and_then(|it| it.process.agent.get()) {
                    agent.stop.cancel();
                    host.is_stopping = true;
                }
            }
            Action::KillAgent => {
                self.kill_agent(machine);
                self.after(lasts, move |world| world.start_agent(machine));
            }
            Action::CutPower => self.cut_power_in_a_write(machine, lasts),
            Action::CutAllPower => {
                for machine in 0..self.hosts.len() {
                    self.cut_power(machine);
                    let lasts = lasts.mul_f64(fastrand::f64());
                    self.after(lasts, move |world| world.start_agent(machine));
                }
            }
            Action::FillDisk => {
                let disk = self.hosts[machine].machine.disk.clone();
                disk.set_full(true);
                self.after(lasts, move |_| disk.set_full(false));
            }
            Action::JumpClock => {
                let seconds = fastrand::choice([20, 600, 86_400, 400 * 86_400]).unwrap();
                let machine = self.hosts[machine].machine.clone();
                *machine.clock_error.lock() =
                    Nanos::from_secs(if fastrand::bool() { seconds } else { -seconds });
                trace(format_args!("its clock is off by {}", *machine.clock_error.lock()));
                self.after(lasts, move |_| *machine.clock_error.lock() = Nanos::ZERO);
            }
            Action::EmptyStateFile => self.replace_state_file(machine, |_| Vec::new()),
            Action::OutdateStateFile => self.replace_state_file(machine, |older| older),
            Action::EmptyAllocRecords => self.empty_files(machine, ALLOC_RECORD),
            Action::EmptyOtherFile => {
                self.empty_files(machine, fastrand::choice(OTHER_FILES).unwrap())
            }
        }
    }

    fn declare(&mut self, name: &'static str, job: JobBuilder) {
        self.send(Call::register(&job));
        self.declared.insert(name, job);
    }

    fn drain(&mut self, machine: usize, lasts: Duration) {
        self.tasks.note_drain(machine);
        let node = self.hosts[machine].node.clone();
        let deadline = fastrand::choice([-1, 2 * SECOND, 3600 * SECOND]).unwrap();
        let spec = json!({"Deadline": deadline, "IgnoreSystemJobs": fastrand::bool()});
        self.send(Call::post(format!("/v1/node/{node}/drain"), json!({"DrainSpec": spec})));
        self.after(lasts, move |world| world.send(Call::enable(&node)));
    }

    /// Cuts the machine off from some of the others, in one direction or both.
    fn partition(&mut self, machine: usize, lasts: Duration) {
        let (is_whole, directions) = (fastrand::bool(), fastrand::u8(..4));
        let others = (0..self.hosts.len()).filter(|it| *it != machine);
        let mut links = Vec::new();
        for other in others.filter(|_| is_whole || fastrand::bool()) {
            links.extend((directions != 0).then_some((machine, other)));
            links.extend((directions != 1).then_some((other, machine)));
        }
        trace(format_args!("nothing passes {links:?}"));
        self.network.faults.send_modify(|it| it.blocked.extend(&links));
        self.after(lasts, move |world| {
            world.network.faults.send_modify(|it| it.blocked.retain(|it| !links.contains(it)));
        });
    }

    /// The power fails in one of the machine's next syncs, or after a second without them.
    fn cut_power_in_a_write(&mut self, machine: usize, lasts: Duration) {
        let cut = self.hosts[machine].machine.clone();
        let booted_at = *cut.booted_at.lock();
        cut.disk.fail_after_syncs(fastrand::u32(..3));
        self.send(self.registers.lasting_write());
        self.after(Duration::from_secs(1), move |world| {
            cut.disk.set_detached(false);
            if *cut.booted_at.lock() == booted_at {
                world.cut_power(machine);
                world.after(lasts, move |world| world.start_agent(machine));
            }
        });
    }
}
