//! The checks that are made at each write, against the state just before it.

use super::findings::{Check, Findings};
use super::ledger::{Ledger, Reading, Run, Seen, dependencies};
use crate::testing::model::names::Key;
use crate::testing::model::observation::Fact;
use crate::testing::model::observation::{Claim, Progress, Write};
use crate::testing::model::spec::Spec;
use crate::testing::model::step::Flag;
use crate::testing::model::tree::Wanted;

/// One run, at one revision.
pub struct WriteCheck<'a> {
    pub ledger: &'a Ledger,
    pub run: &'a Run,
    pub reading: &'a Reading,
    pub findings: Findings,
}

pub fn check_ownership(ledger: &Ledger, run: &Run, write: &Write, findings: &mut Findings) {
    match write {
        Write::Put(key, _) | Write::Remove(key) | Write::Rollout(key) => {
            findings.require(Check::WritesOnlyWhatItOwns, run.has_owned.contains(key), || {
                format!("{write:?}, which belongs to {:?}", ledger.holder(*key))
            });
        }
        Write::Record(key, claim) if !run.has_owned.contains(key) => {
            let may = may_change_claim(ledger, run, *key, claim.as_ref());
            findings.require(Check::ClaimsOnlyWhatItMay, may, || {
                format!(
                    "{write:?} over {:?} and {:?}",
                    ledger.claims.get(key),
                    ledger.facts.get(key)
                )
            });
        }
        Write::Record(..) | Write::SourceRecord | Write::Events(_) => {}
    }
}

fn may_change_claim(ledger: &Ledger, run: &Run, key: Key, new: Option<&Claim>) -> bool {
    let (old, fact) = (ledger.claims.get(&key), ledger.facts.get(&key));
    match (ledger.holder(key), new.and_then(Claim::holder)) {
        (Some(_), _) => run.command.has(Flag::AdoptFrom),
        (None, None) => old.is_none_or(|old| old.owner == run.owner()),
        (None, Some(_)) => {
            fact.is_none_or(|fact| fact.is_stopped && old.is_some())
                || run.command.has(Flag::Adopt)
                // The plan was made before an outsider took the name, or a rollback started the job.
                || run.is_raced && old.is_some() && run.before.active(key).is_none()
                || run.edited_from_outside.contains(&key)
        }
    }
}

impl WriteCheck<'_> {
    pub fn check(&mut self, key: Key, spec: Option<Spec>) {
        let (run, wanted) = (self.run, self.reading.revision.get(key));
        let is_asked = match wanted {
            Some(wanted) => spec == Some(wanted.spec) && run.covers(key),
            None => spec.is_none() && run.covers_removal(&self.reading.revision, key),
        };
        // A run that has lost a race takes back what it wrote too late.
        if run.is_raced && !is_asked {
            return;
        }
        self.findings.require(Check::WritesOnlyWhatIsAsked, is_asked, || {
            format!("{key:?} is set to {spec:?}, and the source asks for {wanted:?}")
        });
        let objects = spec.into_iter().flat_map(|it| it.needs_objects(key));
        for object in
            objects.filter(|it| run.covers(*it) && self.reading.revision.get(*it).is_some())
        {
            let check = match object {
                Key::SPACE => Check::WaitsForNamespace,
                Key::POOL => Check::WaitsForPool,
                _ => Check::WaitsForPolicy,
            };
            let has_existed = run.seen.keys().any(|it| it.0 == object);
            self.findings.require(check, has_existed, || format!("{key:?} is written first"));
        }
        match wanted {
            Some(wanted) if key.is_job() => self.check_submission(wanted),
            Some(_) => {}
            None if key.is_job() => self.check_stop(key),
            None if key == Key::SPACE => self.check_is_empty(key, Check::NamespaceOutlivesItsJobs),
            None if key == Key::POOL => self.check_is_empty(key, Check::PoolOutlivesItsJobs),
            None => self.check_deletion(key),
        }
    }

    fn check_submission(&mut self, job: &Wanted) {
        let Self { ledger, run, reading, findings } = self;
        let key = job.key;
        if run.is_alone() {
            findings.require(Check::RemovalsComeLast, run.stopped_last.is_empty(), || {
                format!("{key:?} is submitted after {:?} was stopped", run.stopped_last)
            });
        }
        for earlier in dependencies(&reading.revision, job) {
            let check = match job.after.contains(&earlier.key) {
                true => Check::WaitsForDependency,
                false => Check::WaitsForIndirectDependency,
            };
            findings.require(check, run.has_seen_ready(ledger, earlier), || {
                format!(
                    "{key:?} rolls, and {:?} is {:?}",
                    earlier.key,
                    ledger.facts.get(&earlier.key)
                )
            });
        }
        for variable in job.spec.reads(key).filter_map(|it| reading.revision.get(it)) {
            findings.require(Check::WaitsForVariable, run.has_seen_ready(ledger, variable), || {
                format!(
                    "{key:?} rolls, and {:?} is {:?}",
                    variable.key,
                    ledger.facts.get(&variable.key)
                )
            });
        }
    }

    fn check_stop(&mut self, key: Key) {
        let Self { ledger, run, reading, .. } = *self;
        let holds = [ledger, &run.before].into_iter().find_map(|it| it.facts.get(&key)?.holds);
        let is_needed =
            holds.is_some() && reading.revision.wanted.iter().any(|it| it.spec.needs == holds);
        if run.seen_idle.contains(&key) {
            return;
        }
        if run.makes_way.contains(&key) && run.is_alone() {
            return self.findings.require(Check::MakesWayOnlyIfNeeded, is_needed, || {
                format!("{key:?} makes way, and holds {holds:?}")
            });
        }
        // Only the first plan of a one-shot run is known.
        if is_needed && !run.is_alone() {
            return;
        }
        if run.is_calm() && !run.command.has(Flag::Detach) {
            for (job, index) in &run.submitted {
                let is_rolling = ledger
                    .facts
                    .get(job)
                    .is_some_and(|it| it.index == *index && it.progress == Progress::Up);
                self.findings.require(Check::RemovalsComeLast, !is_rolling, || {
                    format!("{key:?} is stopped while {job:?} rolls")
                });
            }
        }
        let request = ledger.request(run.owner(), key);
        let is_first = reading.newly_going.contains(&key) && !run.is_raced && !run.is_disturbed;
        let is_successor = |it: &&Wanted| {
            let is_implied = is_first && reading.creates.contains(&it.key)
                || request.successors.iter().flatten().any(|job| *job == it.key)
                || it.key.name == key.name
                || it.key.is_job() && request.files.iter().eq([&it.file]);
            // A run of one file stops a job only for the one that names it.
            it.moved_from == Some(key) || is_implied && run.command.file.is_none()
        };
        for successor in reading.revision.wanted.iter().filter(is_successor) {
            let job = successor.key;
            let is_ready = run.seen.iter().any(|((it, _), seen)| *it == job && *seen == Seen::Good)
                || ledger.happened(job, |it| !it.succeeded.is_empty());
            self.findings.require(Check::RemovalWaitsForSuccessor, is_ready, || {
                format!("{key:?} is stopped, and {job:?} is {:?}", ledger.facts.get(&job))
            });
        }
    }

    fn check_deletion(&mut self, variable: Key) {
        let Self { ledger, run, reading, findings } = self;
        for (job, fact) in run.before.facts.iter().filter(|_| !run.is_raced && !run.is_disturbed) {
            let reads = |spec: Spec| spec.reads(*job).any(|it| it == variable);
            let is_to_stop_reading = match reading.revision.get(*job) {
                Some(wanted) => !reads(wanted.spec),
                None => !ledger.may_be_kept(run.owner(), &reading.revision, *job),
            };
            let is_own =
                run.before.holder(*job) == Some(run.owner()) && ledger.claims.contains_key(job);
            if is_own && reads(fact.spec) && is_to_stop_reading {
                let still_reads =
                    ledger.active(*job).is_some_and(|it| it.is_running && reads(it.spec));
                findings.require(Check::VariableOutlivesItsReaders, !still_reads, || {
                    format!("{variable:?} is deleted while {job:?} reads it")
                });
            }
        }
    }

    fn check_is_empty(&mut self, object: Key, check: Check) {
        let is_left = |(key, fact): &(&Key, &Fact)| {
            fact.spec.needs_objects(**key).any(|it| it == object) && key.is_job() && fact.is_running
        };
        let left = self.ledger.facts.iter().find(is_left);
        if self.run.is_alone() {
            self.findings.require(check, left.is_none(), || format!("{left:?} is in it"));
        }
    }
}

/// Checks what shows only in all the writes of a calm run together.
pub fn check_ending(run: &Run, findings: &mut Findings) {
    let reading = &run.readings[0];
    for key in &run.stopped_early {
        let holds = run.before.facts.get(key).and_then(|fact| fact.holds);
        let mut needy = reading.revision.wanted.iter().filter(|it| it.spec.needs == holds);
        let was_used = needy.any(|it| run.has_seen(it.key, it.spec, Seen::Registered));
        findings.require(Check::MakesWayOnlyIfNeeded, was_used, || {
            format!("{key:?} made way for a job that was never submitted")
        });
    }
    for key in &reading.renamed_batch_jobs {
        let has_run = run.submitted.contains_key(key);
        findings.require(Check::RenamedBatchRunsOnce, !has_run, || format!("{key:?} runs again"));
    }
}
