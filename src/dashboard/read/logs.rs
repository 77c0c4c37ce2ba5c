//! Follows the end of one task's logs. The whole stretch is masked anew each time, so a secret that arrives in
//! two pieces is still found.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::cluster::FollowedJob;
use crate::dashboard::feed::Reader;
use crate::gitops::lookup::{self, LookupError};
use crate::gitops::masked_log::{self, MaskedLog};
use crate::gitops::reconcile::ReconcileError;
use crate::gitops::status::JobStatus;
use crate::model::{Allocation, JobKey, Redacted, Redactor};

const WHILE_IT_RUNS: Duration = Duration::from_millis(700);
const AFTER_ITS_END: Duration = Duration::from_secs(3);
/// How often the launches' allocations are listed, which takes the list of all.
const LAUNCHES_EVERY: Duration = Duration::from_secs(3);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogChoice {
    pub job: JobKey,
    /// The start of an ID, or [`LogChoice::PREVIOUS`]. If it is empty, the one that tells most is chosen.
    pub alloc: String,
    pub task: String,
}

impl LogChoice {
    pub const PREVIOUS: &str = "previous";
}

pub struct Logs {
    /// All that have run, newest first.
    pub allocations: Vec<Allocation>,
    /// The error says why there is no log to show.
    pub shown: Result<ShownLog, Redacted>,
}

pub struct ShownLog {
    pub alloc: Allocation,
    pub task: String,
    pub log: Arc<MaskedLog>,
}

/// An allocation, a task, and its streams.
type Texts = (String, String, [String; 2]);

pub struct LogReader {
    job: FollowedJob,
    choice: LogChoice,
    /// A task's inputs are masked in its own log, and need not be on every page.
    redactor: Redactor,
    of_launches: Option<(std::time::Instant, Vec<Allocation>)>,
    /// What was masked last, and the result.
    last: Option<(Texts, Arc<MaskedLog>)>,
    has_ended: bool,
}

impl LogReader {
    pub fn new(job: FollowedJob, choice: LogChoice) -> Self {
        Self {
            job,
            choice,
            redactor: Redactor::default(),
            of_launches: None,
            last: None,
            has_ended: false,
        }
    }

    async fn allocations(&mut self, status: &JobStatus) -> Result<Vec<Allocation>, ReconcileError> {
        let Some(stub) = status.stub.as_ref().filter(|it| it.periodic || it.parameterized_job)
        else {
            return Ok(status.reading.facts.view.allocations.clone());
        };
        let known = match self.of_launches.take().filter(|it| it.0.elapsed() < LAUNCHES_EVERY) {
            Some(known) => known,
            None => (
                std::time::Instant::now(),
                lookup::allocations_with_launches(&self.job.target.client, stub).await?,
            ),
        };
        Ok(self.of_launches.insert(known).1.clone())
    }

    fn choose(
        &self,
        status: &JobStatus,
        allocs: &[Allocation],
    ) -> Result<(Allocation, String), String> {
        let LogChoice { job, alloc, task } = &self.choice;
        let of_trouble = status.failed_allocation();
        let by_id = |id| {
            lookup::named_or_previous(job, allocs.to_vec(), id)
                .map_err(|it: LookupError| it.to_string())
        };
        let alloc = match &**alloc {
            "" => (allocs.iter().find(|it| Some(&it.id) == of_trouble))
                .or(allocs.iter().find(|it| it.is_live()))
                .or(allocs.first())
                .cloned()
                .ok_or("no task has started, or its logs have been collected")?,
            LogChoice::PREVIOUS => by_id(None)?,
            id => by_id(Some(id))?,
        };
        let started = || alloc.task_states.iter().filter(|it| it.1.started_at.is_some());
        let failing =
            started().find(|it| alloc.failing_task().is_some_and(|(name, _)| name == it.0));
        let chosen = started()
            .find(|it| it.0 == task)
            .or(failing)
            .or(started().find(|it| it.1.finished_at.is_none()));
        let task =
            chosen.or(started().next()).ok_or("no task of this allocation has started")?.0.clone();
        Ok((alloc, task))
    }

    async fn log(
        &mut self,
        status: &JobStatus,
        alloc: &Allocation,
        task: &str,
    ) -> Result<Arc<MaskedLog>, ReconcileError> {
        let target = &self.job.target;
        let read = (
            alloc.id.to_string(),
            task.to_owned(),
            masked_log::read(&target.client, alloc, task).await?,
        );
        // What could not be masked a moment ago may be maskable now.
        if let Some((_, log)) =
            self.last.as_ref().filter(|it| it.0 == read && it.1.streams.is_some())
        {
            return Ok(log.clone());
        }
        target.redactor.with_secrets(|known| self.redactor.learn(|own| own.extend(known)));
        let log =
            MaskedLog::of(&read.2, &target.client, alloc, status.record.as_deref(), &self.redactor)
                .await;
        Ok(self.last.insert((read, log.into())).1.clone())
    }
}

#[async_trait(?Send)]
impl Reader for LogReader {
    type Value = Logs;
    const KEPT: Duration = Duration::from_secs(5);

    async fn read(&mut self) -> Result<Logs, Redacted> {
        let status = self.job.status()?;
        let mut allocations =
            self.allocations(&status).await.map_err(|it| self.job.target.failure(it))?;
        allocations.retain(Allocation::has_run);
        allocations.sort_by(|a, b| (b.create_index, &a.name).cmp(&(a.create_index, &b.name)));
        let shown = match self.choose(&status, &allocations) {
            Ok((alloc, task)) => {
                self.has_ended = alloc.has_ended();
                let log = self.log(&status, &alloc, &task).await;
                // A node that is down must not keep anybody from choosing another allocation.
                log.map(|log| ShownLog { alloc, task, log })
                    .map_err(|it| self.job.target.failure(it))
            }
            Err(why) => Err(self.job.target.redactor.redact(why)),
        };
        Ok(Logs { allocations, shown })
    }

    fn interval(&self, _: Duration) -> Duration {
        if self.has_ended && !self.choice.alloc.is_empty() { AFTER_ITS_END } else { WHILE_IT_RUNS }
    }
}
