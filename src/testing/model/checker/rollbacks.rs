//! Checks a source's rollback: what it writes, what it claims, and that later passes leave it in place.

use super::findings::{Check, Findings};
use super::ledger::{Ledger, Run};
use crate::testing::model::names::Key;
use crate::testing::model::observation::{Ending, Revision, StepResult, Verdict, Write};
use crate::testing::model::step::{Flag, Verb};

impl Ledger {
    /// Whatever may end a hold ends it in the ledger, and a rollback may begin one on anything.
    pub fn note_holds(&mut self, run: &Run, revision: &Revision) {
        let (owner, verb) = (run.owner(), run.command.verb);
        let asked = revision.wanted.iter().map(|it| (it.key.name, it.spec));
        self.sources[owner as usize].asked.entry(revision.commit.id).or_default().extend(asked);
        if let Verb::Resume(job) = verb {
            self.sources
                .iter_mut()
                .for_each(|source| source.held.retain(|key, _| *key != job && key.is_job()));
        }
        let held = &mut self.sources[owner as usize].held;
        if verb.is_pass() {
            let is_same = |key: &Key, left| revision.get(*key).map(|it| it.spec) == left;
            // A job that moves on takes the place of one that it may have been renamed from.
            let is_replaced = |key: &Key| {
                let files = run.before.request(owner, *key).files;
                revision.wanted.iter().any(|it| {
                    it.key != *key
                        && (it.moved_from == Some(*key)
                            || it.key.name == key.name
                            || files.contains(&it.file))
                })
            };
            held.retain(|key, left| {
                key.is_job()
                    && is_same(key, *left)
                    && !is_replaced(key)
                    && !run.command.has(Flag::Retry(key.name))
            });
        } else if matches!(verb, Verb::RollbackSource | Verb::ResumeSource | Verb::Destroy(_)) {
            held.clear();
        }
        if verb != Verb::RollbackSource {
            return;
        }
        self.sources[owner as usize].may_be_rolled_back = true;
        for wanted in revision.wanted.iter() {
            let request = self.request_mut(owner, wanted.key);
            request.specs.insert(Some(wanted.spec));
            request.files.insert(wanted.file);

            let inherited = wanted.moved_from.and_then(|old| self.events.get(&old)).cloned();
            let events = self.events_mut(wanted.key);
            events.may_run_again |= run.command.has(Flag::Retry(wanted.key.name));
            events.succeeded.extend(inherited.into_iter().flat_map(|it| it.succeeded));
        }
        for (key, request) in &mut self.sources[owner as usize].requests {
            request.successors = Some(Vec::new());
            request.may_wait_for.extend(revision.wanted.iter().map(|it| it.key));
            request.may_be_protected |= revision.tree.protected.contains(&key.name);
            request.came_before.extend(revision.wanted.iter().map(|it| it.key));
        }
    }

    pub fn note_end_of_holds(&mut self, run: &Run, ending: &Ending) {
        let source = &mut self.sources[run.owner() as usize];
        match run.command.verb {
            Verb::ResumeSource if run.is_calm() => source.may_be_rolled_back = false,
            Verb::RollbackSource
                if run.is_calm()
                    && ending.verdict != Verdict::Error
                    && !run.before.source(run.owner()).may_be_rolled_back =>
            {
                for key in run.changed.iter().filter(|key| key.is_job()) {
                    let asked = run.before.request(run.owner(), *key).specs;
                    let was_settled = !run.before.happened(*key, |it| it.is_unsettled);
                    let target = run.readings[0].revision.get(*key).map(|it| it.spec);
                    if let ([left], true) = (&Vec::from_iter(asked)[..], was_settled)
                        && *left != target
                    {
                        source.held.insert(*key, *left);
                    }
                }
            }
            _ => {}
        }
    }
}

pub fn check_write(ledger: &Ledger, run: &Run, write: &Write, findings: &mut Findings) {
    let (key, spec) = match *write {
        Write::Put(key, spec) => (key, Some(spec)),
        Write::Remove(key) => (key, None),
        _ => return,
    };
    if run.command.verb.is_pass() && ledger.source(run.owner()).held.get(&key) == Some(&spec) {
        findings.require(Check::RollbackIsHeld, false, || format!("{write:?} undoes a rollback"));
    }
    if run.command.verb != Verb::RollbackSource || run.is_raced {
        return;
    }
    let wanted = run.readings[0].revision.get(key).map(|it| it.spec);
    findings.require(Check::WritesOnlyWhatIsAsked, wanted == spec, || {
        format!("{write:?}, and the commit has {wanted:?}")
    });
    let is_unasked = key.is_batch() && spec.is_some() && !run.command.has(Flag::Retry(key.name));
    findings.require(Check::RollbackRunsNoBatchJob, !is_unasked, || format!("{write:?}"));
    let is_protected = spec.is_none() && run.before.request(run.owner(), key).is_protected;
    findings.require(Check::ProtectedJobIsKept, !is_protected, || format!("{write:?}"));
}

pub fn check_ending(ledger: &Ledger, run: &Run, ending: &Ending, findings: &mut Findings) {
    if run.command.verb.is_pass() {
        // A write would have been found when it was made.
        ledger
            .source(run.owner())
            .held
            .keys()
            .for_each(|_| findings.require(Check::RollbackIsHeld, true, String::new));
    }
    if run.command.verb != Verb::RollbackSource
        || !run.is_calm()
        || !matches!(ending.verdict, Verdict::Succeeded | Verdict::Open)
    {
        return;
    }
    for wanted in run.readings[0].revision.wanted.iter().filter(|it| !it.key.is_batch()) {
        let is_back = ledger.active(wanted.key).is_some_and(|it| it.spec == wanted.spec);
        let is_left = ending.result(wanted.key).is_some_and(|it| *it != StepResult::Done);
        findings.require(Check::RollbackIsComplete, is_back || is_left, || {
            format!("{:?} is {:?}", wanted.key, ledger.facts.get(&wanted.key))
        });
    }
}
