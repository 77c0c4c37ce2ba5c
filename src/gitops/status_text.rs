//! The words for a job's status and for its allocations, which `status` and the dashboard share.

use super::status::JobStatus;
use super::text::rough_duration;
use crate::api::JobStub;
use crate::model::{Allocation, Time};

impl JobStatus {
    /// It is empty if nothing says what kind of job it is.
    pub fn kind(&self) -> &'static str {
        match &self.stub {
            Some(stub) if stub.periodic => "periodic",
            Some(stub) if stub.parameterized_job => "parameterized",
            Some(stub) => stub.kind.as_str(),
            None if self.record.as_ref().is_some_and(|it| it.attempt.runs_once) => "batch",
            None => "",
        }
    }

    pub fn running_in_words(&self) -> String {
        let running = self.stub.as_deref().map_or(0, JobStub::running);
        self.wanted_running().map_or(running.to_string(), |wanted| format!("{running}/{wanted}"))
    }

    /// When it was last launched, and when it is tried or launched next.
    pub fn timing(&self, now: Time) -> Vec<String> {
        let all = [
            self.next_attempt(now)
                .map(|at| format!("next attempt in {}", rough_duration(at - now))),
            self.last_launch().map(|at| format!("last launch {} ago", rough_duration(now - at))),
            self.next_launch(now).map(|at| format!("next launch in {}", rough_duration(at - now))),
        ];
        all.into_iter().flatten().collect()
    }

    /// Its reason, and then its timing.
    pub fn notes(&self, now: Time) -> String {
        Vec::from_iter(self.why.iter().map(ToString::to_string).chain(self.timing(now))).join("; ")
    }

    /// By group and slot. Those that have ended come last, and of those the latest first.
    pub fn allocations_in_order(&self) -> Vec<&Allocation> {
        let mut all = Vec::from_iter(self.reading.facts.allocations());
        all.sort_by_key(|it| {
            (it.has_ended(), it.has_ended().then_some(-it.modify_time.0), &it.task_group, it.slot())
        });
        all
    }
}

impl Allocation {
    pub fn slot_name(&self) -> String {
        format!("{}[{}]", self.task_group, self.slot())
    }

    pub fn restarts(&self) -> u64 {
        self.task_states.values().map(|task| task.restarts).sum()
    }

    pub fn ports_in_words(&self) -> String {
        let ports = self.allocated_resources.shared.ports.iter().filter(|_| !self.has_ended());
        Vec::from_iter(ports.map(|port| format!("{}={}:{}", port.label, port.host_ip, port.value)))
            .join(" ")
    }
}
