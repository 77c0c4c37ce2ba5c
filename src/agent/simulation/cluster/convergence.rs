//! What must hold once the faults have ended. The operator does only what the manual leaves to one:
//! enables drained nodes, submits what the cluster has not taken, and retries a failed rollout.

use std::collections::BTreeSet;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use super::operator::Call;
use super::report::{Check, now, trace, violated};
use super::workload::{PERIOD_SECONDS, PERIODIC, STEADY, STORES, WEB};
use super::world::{PATIENCE, World};

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// This is longer than a node's heartbeats, scans and sweeps are apart.
const QUIET_TIME: Duration = Duration::from_secs(11);

fn version_of(job: &Value) -> &str {
    job["TaskGroups"][0]["Tasks"][0]["Env"]["VERSION"].as_str().unwrap_or_default()
}

impl World {
    pub fn check_recovery(&mut self) {
        self.wait_until_whole();
        self.check_variables(&self.servers());
        for node in self.hosts.iter().map(|it| it.node.clone()).collect::<Vec<_>>() {
            if self.insist(|_| Call::get(format!("/v1/node/{node}")))["SchedulingEligibility"]
                != "eligible"
            {
                self.insist(|_| Call::enable(&node));
            }
        }
        if self.declared.contains_key(PERIODIC) {
            self.check_periodic_job_launches();
            self.declared.remove(PERIODIC);
        }
        if STORES.iter().any(|it| self.declared.contains_key(it)) {
            self.insist(|_| Call::put_volume());
        }
        for job in [WEB, PERIODIC, STORES[0], STORES[1]] {
            if !self.declared.contains_key(job) {
                self.insist(|_| Call::new(Method::DELETE, format!("/v1/job/{job}"), Value::Null));
            }
        }
        self.reach_declared_state();
        self.check_settles();
        self.expect(|world| world.find_difference());
        self.tasks.check();
    }

    pub fn check_variables(&mut self, servers: &[usize]) {
        for key in self.registers.keys() {
            for &server in servers {
                self.insist_at(|_| server, |world| world.registers.read(key.clone()));
            }
        }
        self.registers.check();
    }

    /// Polls until `problem` finds none, and fails with the last one if that takes too long.
    fn expect(&mut self, problem: impl Fn(&mut Self) -> Option<(Check, String)>) {
        let began = now();
        while let Some((check, detail)) = problem(self) {
            if now() > began + PATIENCE {
                violated(check, detail);
            }
            self.run_for(POLL_INTERVAL);
        }
    }

    pub fn reach_declared_state(&mut self) {
        self.expect(|world| {
            let was_submitted = world.submit_what_is_missing();
            let changing = (Check::ReachesDeclaredState, "rollouts keep failing".to_owned());
            was_submitted.then_some(changing).or_else(|| world.find_difference())
        });
    }

    /// Returns whether anything was submitted.
    fn submit_what_is_missing(&mut self) -> bool {
        let mut was_submitted = false;
        for (name, job) in self.declared.clone() {
            let live = self.insist(|_| Call::get(format!("/v1/job/{name}")));
            let rollout = self.insist(|_| Call::get(format!("/v1/job/{name}/deployment")));
            let has_failed =
                rollout["Status"] == "failed" && rollout["JobVersion"] == live["Version"];
            if version_of(&live) != version_of(job.json()) || live["Stop"] == true || has_failed {
                trace(format_args!("the operator submits {name}"));
                self.insist(|_| Call::post("/v1/jobs", json!({"Job": job.json(), "Force": true})));
                was_submitted = true;
            }
        }
        was_submitted
    }

    /// Compares the processes with the declared jobs, and with what the cluster reports.
    fn find_difference(&mut self) -> Option<(Check, String)> {
        let allocs = self.insist(|_| Call::get("/v1/allocations"));
        let with_status = |status: &str| -> BTreeSet<_> {
            let found = allocs.as_array().unwrap().iter().filter(|it| it["ClientStatus"] == status);
            found.map(|it| it["ID"].as_str().unwrap().to_owned()).collect()
        };
        let live = BTreeSet::from_iter(self.tasks.live(|it| it.alloc.to_string()));
        if let Some(alloc) = with_status("running").symmetric_difference(&live).next() {
            let detail = match live.contains(alloc) {
                true => format!("{alloc} runs, and is not reported as running"),
                false => format!("{alloc} is reported as running, and has no process"),
            };
            return Some((Check::ReportedRunningRuns, detail));
        }
        let mut wanted = Vec::new();
        for (&name, job) in &self.declared {
            let count = job.json()["TaskGroups"][0]["Count"].as_u64().unwrap_or(0) as usize;
            let indexes = 0..if name == STEADY { self.hosts.len() } else { count };
            let version = version_of(job.json());
            wanted.extend(indexes.map(|index| ((name.to_owned(), index), version.to_owned())));
        }
        let mut running = self.tasks.live(|it| (it.slot.clone(), it.version.clone()));
        running.sort();
        let pending = with_status("pending");
        (running != wanted || !pending.is_empty()).then(|| {
            let detail = format!("{running:?} run instead of {wanted:?}, and {pending:?} wait");
            (Check::ReachesDeclaredState, detail)
        })
    }

    fn check_periodic_job_launches(&mut self) {
        self.submit_what_is_missing();
        let before = self.tasks.starts_of(PERIODIC);
        self.expect(|world| {
            let detail = format!("a job that is due every {PERIOD_SECONDS} s is not launched");
            (world.tasks.starts_of(PERIODIC) == before)
                .then_some((Check::ReachesDeclaredState, detail))
        });
    }

    fn check_settles(&mut self) {
        let syncs = |world: &Self| {
            world.hosts.iter().map(|it| it.machine.disk.database_syncs()).sum::<u64>()
        };
        let (began, mut last_write) = (now(), (now(), syncs(self)));
        while now() < last_write.0 + QUIET_TIME {
            if now() > began + PATIENCE {
                violated(Check::SettlesAndWritesNothing, "the servers keep writing");
            }
            self.advance();
            if syncs(self) != last_write.1 {
                last_write = (now(), syncs(self));
            }
        }
    }
}
