//! How a watcher is doing, for its health route and for Prometheus.

use std::collections::BTreeMap;
use std::fmt::Write;

use parking_lot::Mutex;

use crate::gitops::plan::Plan;
use crate::gitops::reconcile::Verdict;
use crate::model::Time;

const OUTCOMES: [&str; 5] = ["done", "failed", "unplaced", "timed_out", "other"];

#[derive(Default)]
pub struct Vitals(Mutex<Figures>);

#[derive(Default)]
pub(super) struct Figures {
    pub is_acting: bool,
    pub is_stale: bool,
    pub reaches_target: bool,
    pub source_read_at: Option<Time>,
    pub failed_reads: u64,
    looked_at: Option<Time>,
    /// Wanted, out of sync, and refused by a guard.
    jobs: Option<[usize; 3]>,
    outcomes: BTreeMap<&'static str, u64>,
}

impl Figures {
    pub fn note_look(&mut self, succeeded: bool) {
        self.reaches_target = succeeded;
        self.looked_at = succeeded.then(Time::now).or(self.looked_at);
    }

    pub fn note_plan(&mut self, wanted: usize, plan: &Plan) {
        let open = || plan.steps.iter().filter(|step| !step.is_bookkeeping());
        self.jobs = Some([wanted, open().count(), open().filter(|step| step.is_refused()).count()]);
    }

    pub fn note_outcome(&mut self, verdict: &Verdict) {
        let outcome = match verdict {
            Verdict::Done(_) => "done",
            Verdict::Failed(_) | Verdict::Error(_) => "failed",
            Verdict::Unplaced(_) => "unplaced",
            Verdict::TimedOut(_) => "timed_out",
            _ => "other",
        };
        *self.outcomes.entry(outcome).or_default() += 1;
    }
}

impl Vitals {
    pub(super) fn update(&self, change: impl FnOnce(&mut Figures)) {
        change(&mut self.0.lock());
    }

    /// Whoever can connect may read this, so the causes stay in the log.
    pub fn health(&self) -> Result<&'static str, &'static str> {
        match &*self.0.lock() {
            Figures { is_stale: true, .. } => Err("the source cannot be used"),
            Figures { source_read_at: None, .. } => Err("the source has not been read yet"),
            Figures { reaches_target: false, .. } => Err("the target cannot be used"),
            Figures { is_acting: true, .. } => Ok("watching"),
            _ => Ok("standing by"),
        }
    }

    /// Prometheus's text format. What is not known is left out.
    pub fn metrics(&self) -> String {
        let it = self.0.lock();
        let seconds = |time: Option<Time>| time.map(|time| time.to_timestamp().as_second() as u64);
        let jobs = |nth: usize| it.jobs.filter(|_| it.is_acting).map(|jobs| jobs[nth] as u64);
        let mut text = String::new();
        let mut describe = |name: &str, help: &str, samples: &[(String, u64)]| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let name = format!("trueup_watch_{name}");
            let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
            text.extend(samples.iter().map(|(labels, value)| format!("{name}{labels} {value}\n")));
        };
        for (name, help, value) in [
            ("acting", "Whether this watcher has the lock.", Some(it.is_acting.into())),
            ("source_stale", "Whether the source cannot be used.", Some(it.is_stale.into())),
            (
                "source_read_timestamp_seconds",
                "When a good revision was last read.",
                seconds(it.source_read_at),
            ),
            ("source_failures_total", "Reads that gave no good revision.", Some(it.failed_reads)),
            ("target_up", "Whether the target answers.", Some(it.reaches_target.into())),
            (
                "compared_timestamp_seconds",
                "When the cluster was last compared.",
                seconds(it.looked_at),
            ),
            ("jobs", "Jobs in the revision that is in force.", jobs(0)),
            ("jobs_out_of_sync", "Jobs that differ from it, or are rolling.", jobs(1)),
            ("jobs_refused", "Jobs that a guard or a hold keeps back.", jobs(2)),
        ] {
            value.into_iter().for_each(|value| describe(name, help, &[(String::new(), value)]));
        }
        let count = |outcome| {
            (format!("{{outcome=\"{outcome}\"}}"), it.outcomes.get(outcome).copied().unwrap_or(0))
        };
        describe("steps_total", "Steps that have ended.", &OUTCOMES.map(count));
        text
    }
}
