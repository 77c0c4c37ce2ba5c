//! Carries out a plan, and makes no choices. Steps run side by side unless one waits for another.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::Instant;

use super::{Event, Goal, Progress, Records, Report, Verdict, Waiter};
use crate::api::client::{Answer, ClientError};
use crate::api::record::{Commit, Record, Standing};
use crate::gitops::plan::{Action, Cause, Plan, Step};
use crate::model::JobKey;

/// How long another run may take between writing its record and submitting its job.
const RIVAL_LIMIT: std::time::Duration = std::time::Duration::from_secs(5);

/// Whether a step ended well, once it has ended.
type Ending = watch::Sender<Option<bool>>;

/// With `detach`, only steps that others come after are waited for.
pub async fn execute(plan: &Plan, waiter: &Waiter, detach: bool) -> Vec<Report> {
    let endings: BTreeMap<&JobKey, Ending> =
        plan.steps.iter().map(|step| (&step.job, Ending::new(None))).collect();
    let runs = plan.steps.iter().map(|step| async {
        let detach = detach && !plan.unhindered().any(|other| other.waits_for.contains(&step.job));
        let run = StepRun {
            step,
            waiter,
            records: Records(&waiter.client),
            commit: plan.commit.as_ref(),
            detach,
        };
        let obstacle = run.wait_for_its_turn(&endings).await;
        let started = Instant::now();
        let verdict = match obstacle {
            Some(verdict) => verdict,
            None => run.act().await.unwrap_or_else(|error| match error {
                ClientError::Conflict => Verdict::Superseded,
                error => Verdict::Error(error),
            }),
        };
        endings[&step.job].send_replace(Some(verdict.is_done()));
        let is_bookkeeping = step.is_bookkeeping() && verdict.is_done();
        let report = (!is_bookkeeping).then(|| Report {
            job: step.job.clone(),
            verdict,
            took: started.elapsed().into(),
        });
        report.inspect(|report| (waiter.events)(Event::Finished(report.clone())))
    });
    let jobs = async { join_all(runs).await.into_iter().flatten().collect() };
    super::variables::around(plan, &waiter.client, &waiter.events, jobs).await
}

struct StepRun<'a> {
    step: &'a Step,
    waiter: &'a Waiter,
    records: Records<'a>,
    commit: Option<&'a Commit>,
    detach: bool,
}

impl StepRun<'_> {
    /// Returns the verdict if its turn does not come.
    async fn wait_for_its_turn(&self, endings: &BTreeMap<&JobKey, Ending>) -> Option<Verdict> {
        if let Some(hindrance) = &self.step.hindrance {
            return Some(Verdict::Hindered(hindrance.clone()));
        }
        for (earlier, ending) in
            self.step.waits_for.iter().filter_map(|job| endings.get_key_value(job))
        {
            self.waiter.show(&self.step.job, Progress::new(format!("waiting for {earlier}")));
            // The earlier step has the deadline, and always ends.
            let ended_well = ending
                .subscribe()
                .wait_for(Option::is_some)
                .await
                .is_ok_and(|it| *it == Some(true));
            if !ended_well {
                return Some(Verdict::Skipped { after: (*earlier).clone() });
            }
        }
        self.waiter.reason_to_stop()
    }

    async fn act(&self) -> Answer<Verdict> {
        let Step { job, action, cause, .. } = self.step;
        let mut record = self.step.record.clone();
        if !self.step.is_bookkeeping() {
            let (job, revision) = (job.clone(), record.revision.clone());
            (self.waiter.events)(Event::Acting { job, action: *action, cause: *cause, revision });
        }
        let done = |what: &str| Ok(Verdict::Done(what.to_owned()));
        match action {
            Action::Note | Action::Adopt => {
                self.records.put(&mut record).await.and(done("adopted as it is"))
            }
            Action::Forget | Action::Release => {
                self.records.delete(&record).await.and(done("released, and left running"))
            }
            Action::Remove => self.remove(record).await,
            Action::Await => self.see_through(record).await,
            Action::Create | Action::Update | Action::Restate => {
                match self.submit(&mut record).await {
                    Ok(()) => self.see_through(record).await,
                    Err(ClientError::Conflict) if !self.detach => Ok(self.join_rival().await),
                    Err(error) => Err(error),
                }
            }
        }
    }

    /// The record goes first, so that a crash at any point leaves a job that has an owner.
    async fn submit(&self, record: &mut Record) -> Answer<()> {
        let Some(spec) = &self.step.spec else { return Ok(()) };
        self.records.put(record).await?;
        let stored = self
            .waiter
            .client
            .register(spec, self.step.seen_index, self.step.cause == Cause::Retry)
            .await;
        if let Err(ClientError::Conflict | ClientError::Rejected(_) | ClientError::Denied { .. }) =
            stored
        {
            self.withdraw(record).await?;
        }
        record.note_submission(&stored?, self.commit);
        let before = self.step.seen_record.as_ref();
        let stands = before.is_some_and(|it| {
            it.job_index == record.job_index && it.standing == Standing::Succeeded
        });
        record.standing = if stands { Standing::Succeeded } else { Standing::Rolling };
        self.records.put(record).await
    }

    /// A pipeline and a watcher often submit the same commit at the same moment. The slower one
    /// then waits for the other's rollout.
    async fn join_rival(&self) -> Verdict {
        let (job, ours) = (&self.step.job, &self.step.record);
        let is_alike = |it: &Record| it.owner == ours.owner && it.spec_hash == ours.spec_hash;
        let submitted = async {
            let mut changes = self.waiter.client.changes_anywhere(Record::PATH_PREFIX);
            loop {
                let theirs = self.records.get(job).await.ok()?.filter(is_alike)?;
                match theirs.standing {
                    Standing::Submitting => changes.next().await,
                    Standing::Rolling | Standing::Succeeded | Standing::Failed { .. } => {
                        return Some(theirs.job_index);
                    }
                    _ => return None,
                }
            }
        };
        match tokio::time::timeout(RIVAL_LIMIT, submitted).await {
            Ok(Some(index)) => self.waiter.until(job, Goal::Version(index)).await,
            _ => Verdict::Superseded,
        }
    }

    /// The job was not written, so the claim on it goes too.
    async fn withdraw(&self, claim: &Record) -> Answer<()> {
        match &self.step.seen_record {
            Some(before) => {
                self.records.put(&mut Record { index: claim.index, ..before.clone() }).await
            }
            None => self.records.delete(claim).await,
        }
    }

    async fn see_through(&self, record: Record) -> Answer<Verdict> {
        if record.standing == Standing::Succeeded {
            return Ok(Verdict::Done("unchanged".to_owned()));
        }
        if self.detach {
            return Ok(Verdict::Detached);
        }
        Ok(self.waiter.see_through(&self.step.job, record.job_index, Some(record)).await)
    }

    async fn remove(&self, mut record: Record) -> Answer<Verdict> {
        // Stopping has no compare-and-set. This write proves that the job is still ours, and the
        // read that it is still the version which the plan showed.
        self.records.put(&mut record).await?;
        match self.waiter.client.job(&record.job).await? {
            Some(job) if job.job_modify_index() != self.step.seen_index => {
                self.withdraw(&record).await?;
                return Ok(Verdict::Superseded);
            }
            Some(job) if !job.is_stopped() => self.waiter.client.stop(&record.job).await?,
            _ => {}
        }
        let verdict = match self.detach {
            true => Verdict::Detached,
            false => self.waiter.until(&record.job, Goal::Stopped).await,
        };
        if matches!(verdict, Verdict::Done(_) | Verdict::Detached) {
            self.waiter.conclude(Record { standing: Standing::Removed, ..record }).await;
        }
        Ok(verdict)
    }
}
