//! Tracks how a watcher is doing, for its health route and for Prometheus.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::gitops::plan::{Action, Plan};
use crate::gitops::reconcile::RolloutResult;
use crate::gitops::status::JobStatus;
use crate::gitops::sync::SyncState;
use crate::model::{JobKey, Time};

const OUTCOMES: [&str; 5] = ["done", "failed", "unplaced", "timed_out", "other"];

#[derive(Default)]
pub struct Metrics {
    own: Mutex<MetricValues>,
    /// Those of the sources that this one lists, by folder.
    members: Mutex<BTreeMap<String, Arc<Self>>>,
}

#[derive(Clone, Default)]
pub(super) struct MetricValues {
    /// This watcher holds the lock.
    pub is_acting: bool,
    pub is_stale: bool,
    pub reaches_target: bool,
    pub source_read_at: Option<Time>,
    pub failed_reads: u64,
    compared_at: Option<Time>,
    jobs: Option<JobCounts>,
    each_job: BTreeMap<JobKey, JobValues>,
    steps: Family<[(&'static str, &'static str); 1], Counter>,
}

#[derive(Clone)]
struct JobValues {
    namespace: String,
    id: String,
    health: &'static str,
    sync: SyncState,
    is_down: bool,
}

#[derive(Clone, Copy)]
struct JobCounts {
    wanted: usize,
    out_of_sync: usize,
    /// A guard or a hold blocks these.
    refused: usize,
}

impl MetricValues {
    pub fn record_comparison(&mut self, succeeded: bool) {
        self.reaches_target = succeeded;
        self.compared_at = succeeded.then(Time::now).or(self.compared_at);
    }

    pub fn record_plan(&mut self, wanted: usize, plan: &Plan) {
        let open = || {
            plan.steps.iter().filter(|step| !step.is_bookkeeping() && step.action != Action::Verify)
        };
        self.jobs = Some(JobCounts {
            wanted,
            out_of_sync: open().count(),
            refused: open().filter(|step| step.is_refused()).count(),
        });
    }

    /// With `only`, the values of every other job stay.
    pub fn record_jobs(&mut self, jobs: &[JobStatus], only: Option<&BTreeSet<JobKey>>) {
        let values = |job: &JobStatus| JobValues {
            namespace: job.subject.namespace.to_string(),
            id: job.subject.label.to_string(),
            health: job.health.as_str(),
            sync: job.sync,
            is_down: job.is_down,
        };
        match only {
            Some(keys) => keys.iter().for_each(|key| drop(self.each_job.remove(key))),
            None => self.each_job.clear(),
        }
        self.each_job.extend(jobs.iter().map(|job| (job.key(), values(job))));
    }

    /// Prometheus gives the label `job` to what it scrapes, so ours is `job_id`.
    fn register_jobs(&self, registry: &mut Registry) {
        let [unhealthy, in_sync, status] =
            [(); 3].map(|()| Family::<Vec<(&str, String)>, Gauge>::default());
        for job in self.each_job.values().filter(|_| self.is_acting) {
            let mut labels = vec![("namespace", job.namespace.clone()), ("job_id", job.id.clone())];
            unhealthy.get_or_create(&labels).set(job.is_down.into());
            in_sync.get_or_create(&labels).set((job.sync == SyncState::InSync).into());
            labels.extend([
                ("health", job.health.to_owned()),
                ("sync", job.sync.as_str().to_owned()),
            ]);
            status.get_or_create(&labels).set(1);
        }
        registry.register(
            "job_unhealthy",
            "Whether the job should be working, and is not",
            unhealthy,
        );
        registry.register("job_in_sync", "Whether the job is as its source says", in_sync);
        registry.register(
            "job_status",
            "The job's health and sync state, in the words of `trueup status`",
            status,
        );
    }

    pub fn record_result(&mut self, result: &RolloutResult) {
        let outcome = match result {
            RolloutResult::Done(_) => "done",
            RolloutResult::Failed(_) | RolloutResult::Error(_) => "failed",
            RolloutResult::Unplaced(_) => "unplaced",
            RolloutResult::TimedOut(_) => "timed_out",
            _ => "other",
        };
        self.steps.get_or_create(&[("outcome", outcome)]).inc();
    }
}

impl Metrics {
    pub(super) fn update(&self, change: impl FnOnce(&mut MetricValues)) {
        change(&mut self.own.lock());
    }

    pub(super) fn reaches_target(&self) -> bool {
        self.own.lock().reaches_target
    }

    pub(super) fn of_member(&self, folder: &str) -> Arc<Self> {
        let new = || {
            // The copies of a family share their counters.
            let own =
                MetricValues { steps: self.own.lock().steps.clone(), ..MetricValues::default() };
            Arc::new(Self { own: own.into(), members: Mutex::default() })
        };
        self.members.lock().entry(folder.to_owned()).or_insert_with(new).clone()
    }

    pub(super) fn keep_members(&self, folders: &BTreeSet<String>) {
        self.members.lock().retain(|folder, _| folders.contains(folder));
    }

    /// Counts are added up, and of states and times the worst counts.
    fn total(&self) -> MetricValues {
        let mut total = self.own.lock().clone();
        for it in self.members.lock().values().map(|it| it.own.lock().clone()) {
            total.is_stale |= it.is_stale;
            total.reaches_target &= it.reaches_target || it.source_read_at.is_none();
            total.source_read_at =
                total.source_read_at.min(it.source_read_at.or(total.source_read_at));
            total.compared_at = total.compared_at.into_iter().chain(it.compared_at).min();
            total.failed_reads += it.failed_reads;
            if it.is_acting {
                total.is_acting = true;
                total.each_job.extend(it.each_job);
                total.jobs = total.jobs.into_iter().chain(it.jobs).reduce(|a, b| JobCounts {
                    wanted: a.wanted + b.wanted,
                    out_of_sync: a.out_of_sync + b.out_of_sync,
                    refused: a.refused + b.refused,
                });
            }
        }
        total
    }

    /// Anybody who can connect may read this, so it names no cause. The causes are in the log.
    pub fn health(&self) -> Result<&'static str, &'static str> {
        match self.total() {
            MetricValues { is_stale: true, .. } => Err("the source cannot be used"),
            MetricValues { source_read_at: None, .. } => Err("the source has not been read yet"),
            MetricValues { reaches_target: false, .. } => Err("the target cannot be used"),
            MetricValues { is_acting: true, .. } => Ok("watching"),
            _ => Ok("standing by"),
        }
    }

    /// Encodes the metrics in Prometheus's text format. A gauge whose value is unknown is left out,
    /// so the registry is built anew for each scrape.
    pub(super) fn encode(&self) -> String {
        let it = self.total();
        let seconds = |time: Option<Time>| time.map(|time| time.to_timestamp().as_second() as u64);
        let jobs = it.jobs.filter(|_| it.is_acting);
        let gauges = [
            ("acting", "Whether this watcher has the lock", Some(it.is_acting.into())),
            ("source_stale", "Whether the source cannot be used", Some(it.is_stale.into())),
            (
                "source_read_timestamp_seconds",
                "When a good revision was last read",
                seconds(it.source_read_at),
            ),
            ("target_up", "Whether the target answers", Some(it.reaches_target.into())),
            (
                "compared_timestamp_seconds",
                "When the cluster was last compared",
                seconds(it.compared_at),
            ),
            ("jobs", "Jobs in the revision that is in force", jobs.map(|it| it.wanted as u64)),
            (
                "jobs_out_of_sync",
                "Jobs and variables that differ from it, or are rolling",
                jobs.map(|it| it.out_of_sync as u64),
            ),
            (
                "jobs_refused",
                "Jobs and variables that a guard or a hold keeps back",
                jobs.map(|it| it.refused as u64),
            ),
        ];
        // The library ends each help text with a full stop, and each counter's name with `_total`.
        let mut registry = Registry::with_prefix("trueup_watch");
        for (name, help, value) in gauges {
            if let Some(value) = value {
                registry.register(name, help, ConstGauge::<u64>::new(value));
            }
        }
        let failed_reads = ConstCounter::new(it.failed_reads);
        registry.register("source_failures", "Reads that gave no good revision", failed_reads);
        // An outcome that has not occurred yet is published as zero.
        for outcome in OUTCOMES {
            it.steps.get_or_create_owned(&[("outcome", outcome)]);
        }
        registry.register("steps", "Steps that have ended", it.steps.clone());
        it.register_jobs(&mut registry);
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_text::encode(&mut text, &registry);
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_end_in_total_and_unknown_gauges_are_left_out() {
        let metrics = Metrics::default();
        metrics.update(|it| it.record_result(&RolloutResult::Done(Default::default())));
        let text = metrics.encode();
        for line in [
            "# HELP trueup_watch_acting Whether this watcher has the lock.",
            "trueup_watch_acting 0",
            "# TYPE trueup_watch_source_failures_total counter",
            "trueup_watch_source_failures_total 0",
            "trueup_watch_steps_total{outcome=\"done\"} 1",
            "trueup_watch_steps_total{outcome=\"timed_out\"} 0",
        ] {
            assert!(text.lines().any(|it| it == line), "{line} is not in {text}");
        }
        assert!(!text.contains("trueup_watch_jobs") && !text.contains("timestamp"), "{text}");
    }
}
