//! Judges a history against the reconciler's eleven invariants. It imports nothing from the
//! reconciler: it knows only the commits, the true state of the cluster, and what each run wrote
//! and said.

mod claims;
mod findings;
mod guards;
mod ledger;
mod progress;
mod requests;
mod rollbacks;
mod writes;

use std::collections::BTreeMap;

pub use findings::{Check, Findings, Violation};

use self::ledger::{Ledger, Refused, Run};
use self::writes::WriteCheck;
use super::names::Key;
use super::observation::{Ending, Fact, Progress, Reason, Revision, RunId, Verdict, Write};
use super::repository::CommitId;
use super::spec::{SECRET_MARK, Spec};
use super::step::{Command, Mishap, Verb};
use super::trace;

#[derive(Clone, Default)]
pub struct Checker {
    pub findings: Findings,
    ledger: Ledger,
    running: BTreeMap<RunId, Run>,
    /// The runs that have ended since there last was none.
    ended: Vec<(Run, Ending)>,
    refused: Option<Refused>,
    runs_begun: RunId,
}

/// What is compared between a watcher and one-shot runs: each active spec, and each record.
pub type Summary = (BTreeMap<Key, Spec>, Vec<String>);

impl Checker {
    pub fn go_back_to(&mut self, earlier: Self) {
        *self = Self {
            findings: std::mem::take(&mut self.findings),
            runs_begun: self.runs_begun,
            ..earlier
        };
    }

    pub fn fact(&self, key: Key) -> Option<Fact> {
        self.ledger.facts.get(&key).copied()
    }

    pub fn jobs(&self) -> impl Iterator<Item = Key> {
        self.ledger.facts.keys().copied().filter(|key| key.is_job())
    }

    pub fn is_owned(&self, key: Key) -> bool {
        self.ledger.holder(key).is_some()
    }

    pub fn summary(&self) -> Summary {
        let active = self.ledger.facts.iter().filter(|(key, it)| !it.is_stopped && !key.is_batch());
        let has_run = self.ledger.events.iter().filter_map(|(key, it)| {
            Some((*key, it.last_batch_run.filter(|run| run.index > 0)?.spec))
        });
        let owned = self.ledger.claims.iter().filter(|(_, claim)| claim.holder().is_some());
        (
            active.map(|(key, fact)| (*key, fact.spec)).chain(has_run).collect(),
            owned.map(|(key, it)| format!("{key:?} of {:?} {}", it.owner, it.phase)).collect(),
        )
    }

    /// The secrets of a job's own source that its task has.
    pub fn secrets_of(&self, job: Key, spec: Spec) -> String {
        let owner = self.ledger.holder(job);
        let variables =
            spec.reads(job).filter(|it| !it.is_volume() && self.ledger.holder(*it) == owner);
        let values = variables.filter_map(|it| Some(self.fact(it)?.spec.value(it.name)));
        Vec::from_iter(values.chain(spec.sensitive_value()).filter(|_| owner.is_some()))
            .join(" and ")
    }

    pub fn observe(&mut self, key: Key, fact: Option<Fact>) {
        if self.fact(key) == fact {
            return;
        }
        trace::line(|| match fact {
            Some(it) if it.is_stopped => format!("      {key:?} is stopped"),
            Some(it) => format!("      {key:?} is {:?} #{}, {:?}", it.spec, it.index, it.progress),
            None => format!("      {key:?} is gone"),
        });
        self.running.values_mut().for_each(|run| run.see(key, fact.as_ref()));
        let Some(fact) = fact else {
            // What nobody owns and is no longer there stands in nobody's way.
            self.refused.iter_mut().for_each(|it| it.lift(key, |why| why == Reason::NoOwner));
            self.ledger.facts.remove(&key);
            self.ledger.forget_sensitive_values(key);
            return;
        };
        self.ledger.facts.insert(key, fact);
        let events = self.ledger.events_mut(key);
        match fact.progress {
            Progress::Good if key.is_batch() => drop(events.succeeded.insert(fact.spec)),
            Progress::Good => {
                self.refused.iter_mut().for_each(|it| it.lift(key, |why| why == Reason::Held))
            }
            Progress::Failed { .. } => drop(events.failed.insert(fact.spec)),
            Progress::NotStarted | Progress::Up => {}
        }
        if let Some(run) = events.last_batch_run.as_mut().filter(|run| run.index == fact.index) {
            run.has_started |= !matches!(
                fact.progress,
                Progress::NotStarted | Progress::Failed { has_started: false }
            );
        }
    }

    pub fn disturb(&mut self) {
        self.running.values_mut().for_each(|run| run.is_disturbed = true);
    }

    pub fn edited_from_outside(&mut self, key: Key) {
        self.disturb();
        self.running.values_mut().for_each(|run| _ = run.edited_from_outside.insert(key));
        self.ledger.events_mut(key).is_unsettled = true;
        self.refused.take_if(|it| it.ending.refusal == Some(Reason::MassRemoval));
        self.refused.iter_mut().for_each(|it| it.lift(key, |_| true));
    }

    pub fn set_outage(&mut self, has_outage: bool) {
        self.ledger.has_outage = has_outage;
        self.running.values_mut().for_each(|run| run.saw_outage |= has_outage);
    }

    /// The command's checkout must name a commit.
    pub fn begin(&mut self, command: &Command, revision: Revision) -> RunId {
        let mut run = Run {
            command: command.clone(),
            readings: Vec::new(),
            before: self.ledger.clone(),
            is_raced: false,
            is_overruled: false,
            is_disturbed: false,
            had_mishap: false,
            saw_outage: self.ledger.has_outage,
            seen: Default::default(),
            seen_idle: Default::default(),
            has_owned: Default::default(),
            edited_from_outside: Default::default(),
            makes_way: Vec::new(),
            has_written: false,
            has_changed: false,
            submitted: Default::default(),
            stopped_last: Vec::new(),
            stopped_early: Vec::new(),
            changed: Default::default(),
            in_events: Default::default(),
            told: Default::default(),
        };
        self.ledger.facts.iter().for_each(|(key, fact)| run.see(*key, Some(fact)));
        let claimed = self.ledger.claims.keys().copied();
        run.has_owned
            .extend(claimed.clone().filter(|key| self.ledger.holder(*key) == Some(command.owner)));
        run.seen_idle.extend(claimed.filter(|key| !self.ledger.facts.contains_key(key)));
        for other in self.running.values_mut() {
            run.is_raced |= !other.command.verb.only_reads();
            run.is_overruled |= other.may_go_back();
            other.is_raced |= !command.verb.only_reads();
            other.is_overruled |= run.may_go_back();
        }
        self.refused.take_if(|refused| !refused.outlasts(&run));
        self.ledger.begin(&run);
        self.runs_begun += 1;
        self.running.insert(self.runs_begun, run);
        self.read(self.runs_begun, revision);
        self.runs_begun
    }

    /// The run has read the source.
    pub fn read(&mut self, id: RunId, revision: Revision) {
        let run = self.running.get_mut(&id).unwrap();
        if let Some(earlier) = run.readings.last() {
            guards::check_commit_order(&self.ledger, run, earlier, None, &mut self.findings);
        }
        self.ledger.note_holds(run, &revision);
        let reading = self.ledger.read(run, revision);
        run.readings.push(reading);
    }

    pub fn planned(&mut self, id: RunId, makes_way: Vec<Key>) {
        self.running.get_mut(&id).unwrap().makes_way = makes_way;
    }

    pub fn befall(&mut self, id: RunId, mishap: Mishap) {
        self.running
            .get_mut(&id)
            .into_iter()
            .for_each(|it| it.had_mishap |= mishap != Mishap::Stall);
    }

    pub fn output(&mut self, id: RunId, text: &str) {
        self.check_text(Check::NoSecretInOutput, id, text);
    }

    pub fn stored(&mut self, id: RunId, text: &str) {
        self.check_text(Check::NoSecretInRecords, id, text);
    }

    fn check_text(&mut self, check: Check, id: RunId, text: &str) {
        let Some(run) = self.running.get(&id) else { return };
        let mut quoted = text.match_indices(SECRET_MARK).map(|(at, _)| &text[at..]);
        self.findings
            .require(check, !quoted.any(|it| run.can_know(&self.ledger, it)), || text.to_owned());
    }

    /// The write has been applied at `index`, and the checker has not seen its effect yet.
    pub fn write(&mut self, id: RunId, write: &Write, index: u64) {
        if let Write::Events(keys) = write {
            return self.running.get_mut(&id).unwrap().in_events.extend(keys);
        }
        let Self { findings, ledger, running, refused, .. } = self;
        let run = &running[&id];
        let verb = run.command.verb;
        if verb.only_reads() {
            findings.require(Check::WritesOnlyWhatIsAsked, false, || format!("{verb:?} writes"));
        }
        if let Write::Record(key, None) = write
            && key.holds_data()
            && !run.is_raced
            && !run.is_disturbed
        {
            findings.require(
                Check::VolumeKeepsItsOwner,
                !ledger.facts.contains_key(key) || !run.before.claims.contains_key(key),
                || format!("{key:?} is left without a record"),
            );
        }
        rollbacks::check_write(ledger, run, write, findings);
        if verb.is_pass() || matches!(verb, Verb::Destroy(_) | Verb::RollbackSource) {
            writes::check_ownership(ledger, run, write, findings);
        }
        if verb.is_pass() {
            refused.iter().for_each(|refused| refused.check_write(run, write, findings));
            // A watcher's write may come from any revision that it has been given.
            let mut by_reading = run.readings.iter().rev().map(|reading| {
                let mut check = WriteCheck { ledger, run, reading, findings: Findings::default() };
                guards::check_guards(ledger, run, reading, Some(write), &mut check.findings);
                match *write {
                    Write::Put(key, spec) => check.check(key, Some(spec)),
                    Write::Remove(key) => check.check(key, None),
                    _ => {}
                }
                check.findings
            });
            let newest = by_reading.next().unwrap();
            let earlier = newest
                .violation
                .as_ref()
                .and_then(|_| by_reading.find(|it| it.violation.is_none()));
            findings.add(earlier.unwrap_or(newest));
        }
        ledger.index = index;
        ledger.note_write(run, write);
        self.note_in_runs(id, write, index);
    }

    fn note_in_runs(&mut self, id: RunId, write: &Write, index: u64) {
        let run = self.running.get_mut(&id).unwrap();
        run.has_written = true;
        run.has_changed |= matches!(write, Write::Put(..) | Write::Remove(_));
        if let Write::Put(key, _) | Write::Remove(key) = write {
            run.changed.insert(*key);
        }
        match *write {
            Write::Put(key, _) if key.is_job() => drop(run.submitted.insert(key, index)),
            Write::Remove(key) if !key.is_job() || run.seen_idle.contains(&key) => {}
            Write::Remove(key) if run.makes_way.contains(&key) => run.stopped_early.push(key),
            Write::Remove(key) => run.stopped_last.push(key),
            Write::Record(key, _) => {
                let holders = self
                    .running
                    .values_mut()
                    .filter(|it| self.ledger.holder(key) == Some(it.owner()));
                holders.for_each(|run| _ = run.has_owned.insert(key));
            }
            _ => {}
        }
    }

    /// A watcher has set a commit's status.
    pub fn marked(&mut self, id: RunId, commit: CommitId, ending: &Ending) {
        let run = &self.running[&id];
        let reading = run.readings.iter().rfind(|it| it.revision.commit.id == commit).unwrap();
        if ending.verdict == Verdict::Succeeded {
            claims::check_verdict(&self.ledger, run, reading, ending, &mut self.findings);
        }
    }

    /// A watcher has told that a job has turned unhealthy, or has recovered.
    pub fn told(&mut self, id: RunId, job: Key, is_trouble: bool) {
        claims::check_notification(
            &self.ledger,
            self.running.get_mut(&id).unwrap(),
            job,
            is_trouble,
            &mut self.findings,
        );
    }

    pub fn end(&mut self, id: RunId, ending: &Ending) {
        let run = self.running.remove(&id).unwrap();
        let Self { findings, ledger, refused, .. } = self;
        if run.command.verb.is_pass() && ending.verdict != Verdict::Silent {
            let reading = &run.readings[0];
            guards::check_guards(ledger, &run, reading, None, findings);
            refused.iter().for_each(|refused| refused.check_ending(&run, ending, findings));
            claims::check_verdict(ledger, &run, reading, ending, findings);
            if ending.refusal.is_some() && run.is_alone() {
                findings.require(Check::RefusedPlanWritesNothing, !run.has_written, || {
                    format!("it was refused as {:?}", ending.refusal)
                });
            }
            if run.is_calm() {
                progress::check_progress(ledger, &run, ending, findings);
                writes::check_ending(&run, findings);
            }
            if run.command.file.is_none() || refused.is_none() {
                *refused = Refused::of(&run, ending).or(refused.take());
            }
        } else if run.command.verb == Verb::Status && run.is_alone() && run.command.jitter.is_none()
        {
            claims::check_status(ledger, &run, ending, findings);
        }
        rollbacks::check_ending(ledger, &run, ending, findings);
        claims::check_events(&run, findings);
        ledger.end(&run, ending);
        ledger.note_end_of_holds(&run, ending);
        self.ended.push((run, ending.clone()));
        if self.running.is_empty() {
            progress::check_race(ledger, &std::mem::take(&mut self.ended), findings);
        }
    }
}
