//! What a pass must leave alone: what was refused before, a mass removal, protected jobs, the work
//! of later commits, and batch jobs that have run. Each check is made at every write and again at
//! the run's end, so it counts also when nothing is written.

use super::findings::{Check, Findings};
use super::ledger::{Ledger, Reading, Refused, Run};
use crate::testing::model::names::Key;
use crate::testing::model::observation::{Ending, Reason, Verdict, Write};
use crate::testing::model::step::Flag;
use crate::testing::model::tree::Wanted;

/// Whether no reading of the rules lets this run go ahead.
fn is_mass_removal(run: &Run, reading: &Reading) -> bool {
    let (before, revision) = (&run.before, &reading.revision);
    let is_renamed = |key: Key| revision.wanted.iter().any(|it| it.moved_from == Some(key));
    let removed =
        reading.newly_going.iter().filter(|it| before.active(**it).is_some() && !is_renamed(**it));
    let (jobs, variables): (Vec<Key>, Vec<Key>) =
        removed.filter(|key| key.is_job() || key.is_variable()).partition(|key| key.is_job());
    let is_owned = |key: Key| {
        key.is_job() && before.claims.get(&key).is_some_and(|it| it.owner == run.owner())
    };
    let mut names = revision.wanted.iter().flat_map(|it| it.moved_from.into_iter().chain([it.key]));
    let one_remains = names.any(is_owned) || revision.tree.files.iter().any(|it| it.is_excluded);
    let limit = revision.tree.max_prune;
    !run.command.has(Flag::ForcePrune)
        && (jobs.len() > limit || variables.len() > limit || !jobs.is_empty() && !one_remains)
}

/// The jobs that must not be stopped, each with the check that says so.
fn kept(
    ledger: &Ledger,
    run: &Run,
    Reading { revision, going, .. }: &Reading,
) -> Vec<(Key, Check)> {
    let source = run.before.source(run.owner());
    let is_elsewhere = !source.may_be_new
        && !source.namespaces.contains(&revision.namespace)
        && !run.command.has(Flag::ForcePrune)
        && !run.is_raced;
    let reason = |key: Key| {
        let request = ledger.request(run.owner(), key);
        let file = revision.tree.file(key.name);
        let was_protected = run.before.request(run.owner(), key).is_protected;
        if request.is_protected && was_protected
            || key.is_job() && revision.tree.protected.contains(&key.name)
        {
            Some(Check::ProtectedJobIsKept)
        } else if revision.tree.has_unread_folder {
            Some(Check::UnreadFolderStopsNothing)
        } else if file.is_some_and(|it| it.is_excluded && request.files.iter().eq([&it.number])) {
            Some(Check::ExcludedJobIsKept)
        } else {
            let follows = |it: &Wanted| it.key.name == key.name && !it.names_its_namespace;
            let is_left_behind = source.namespaces.iter().eq([&key.namespace])
                && revision.wanted.iter().any(follows);
            (is_elsewhere && is_left_behind).then_some(Check::OtherNamespaceStopsNothing)
        }
    };
    going.iter().filter_map(|key| Some((*key, reason(*key)?))).collect()
}

/// Whether a task of this batch spec has started, and nobody has asked for it again.
fn has_run(ledger: &Ledger, job: &Wanted) -> bool {
    ledger.happened(job.key, |events| {
        !events.may_run_again
            && events.last_batch_run.is_some_and(|it| it.spec == job.spec && it.has_started)
    })
}

/// `write` is `None` at the run's end, and when a watcher is about to read the source again.
pub fn check_commit_order(
    ledger: &Ledger,
    run: &Run,
    reading: &Reading,
    write: Option<&Write>,
    findings: &mut Findings,
) {
    let (own, before) = (reading.revision.commit, run.before.source(run.owner()));
    let is_guarded = !run.may_go_back() && !run.is_overruled;
    let is_known = !before.may_be_new && !before.applied.is_empty();
    if is_guarded && is_known && before.applied.iter().all(|it| run.lacks(own, *it)) {
        findings.require(Check::OlderCommitChangesNothing, write.is_none(), || {
            format!("commit {} makes {write:?} after {:?}", own.id, before.applied)
        });
    }
    let source = if run.is_watcher() { ledger.source(run.owner()) } else { before };
    let last_writes = source.requests.iter().filter_map(|(key, it)| Some((*key, it.last_write?)));
    for (key, last) in last_writes.filter(|it| run.lacks(own, it.1.commit)) {
        let check = match () {
            () if is_guarded && !last.is_overruled => Check::LaterWorkIsNotUndone,
            () if run.is_watcher() && last.announced > reading.index => {
                Check::WatcherReadsAgainFirst
            }
            () => continue,
        };
        let undoes = match write {
            Some(Write::Put(written, spec)) => *written == key && last.spec != Some(*spec),
            Some(Write::Remove(written)) => *written == key && last.spec.is_some(),
            _ => false,
        };
        findings.require(check, !undoes, || {
            format!("commit {} undoes what commit {} did to {key:?}", own.id, last.commit.id)
        });
    }
}

/// `write` is `None` at the run's end.
pub fn check_guards(
    ledger: &Ledger,
    run: &Run,
    reading: &Reading,
    write: Option<&Write>,
    findings: &mut Findings,
) {
    if !run.is_raced
        && !run.is_disturbed
        && run.readings.len() == 1
        && is_mass_removal(run, reading)
    {
        findings.require(Check::MassRemovalIsRefused, write.is_none(), || {
            format!("{write:?}, although {:?} would go", reading.newly_going)
        });
    }
    let (removed, put) = match write {
        Some(Write::Remove(key)) => (Some(*key), None),
        Some(Write::Put(key, _)) => (None, Some(*key)),
        Some(_) => return,
        None => (None, None),
    };
    // A run that has lost a race takes back what it wrote too late.
    let is_taking_back = run.is_raced
        && put.or(removed).is_some_and(|key| {
            let written = if let Some(Write::Put(_, spec)) = write { Some(*spec) } else { None };
            reading.revision.get(key).map(|it| it.spec) != written
        });
    if !is_taking_back {
        check_commit_order(ledger, run, reading, write, findings);
    }
    for job in reading.revision.wanted.iter().filter(|it| has_run(ledger, it)) {
        // At the end, a job that this very run has started is no case of the rule.
        if write.is_some() && put == Some(job.key)
            || write.is_none() && !run.submitted.contains_key(&job.key)
        {
            findings.require(Check::BatchRunsOnce, write.is_none(), || {
                format!("{:?} runs {:?} again", job.key, job.spec)
            });
        }
    }
    for (key, check) in kept(ledger, run, reading) {
        findings.require(check, removed != Some(key), || format!("{key:?} is removed"));
    }
    for (key, _) in run.before.events.iter().filter(|(_, events)| events.is_suspended) {
        if ledger.happened(*key, |it| it.is_suspended) && ledger.holder(*key) == Some(run.owner()) {
            let is_left_alone = removed.or(put) != Some(*key);
            findings
                .require(Check::SuspendedJobIsLeftAlone, is_left_alone, || format!("{write:?}"));
        }
    }
}

fn is_refusal(reason: Reason) -> bool {
    use Reason::{Held, MassRemoval, NoOwner, OlderCommit, OtherNamespace, OtherOwner, RolledBack};
    matches!(
        reason,
        NoOwner | OtherOwner | Held | RolledBack | MassRemoval | OlderCommit | OtherNamespace
    )
}

impl Refused {
    pub fn of(run: &Run, ending: &Ending) -> Option<Self> {
        let is_refused = ending.blocked().any(|(_, reason, _)| is_refusal(reason));
        (is_refused && run.is_calm())
            .then(|| Self { command: run.command.as_typed(), ending: ending.clone() })
    }

    /// Only the same command, or one file of the same commit, leaves a refusal standing.
    pub fn outlasts(&self, run: &Run) -> bool {
        let (own, other) = (&self.command, &run.command);
        let is_one_file = other.verb.is_pass()
            && own.file.is_none()
            && other.file.is_some()
            && other.flags.is_empty()
            && (own.owner, own.checkout, own.namespace)
                == (other.owner, other.checkout, other.namespace);
        other.verb.only_reads() || is_one_file || other.as_typed() == *own
    }

    /// Drops the refusal of one job or variable.
    pub fn lift(&mut self, key: Key, is_lifted: impl Fn(Reason) -> bool) {
        let reason = self.ending.blocked().find(|it| it.0 == key).map(|it| it.1);
        if reason.is_some_and(is_lifted) {
            self.ending.results.retain(|it| it.0 != key);
        }
    }

    fn keys(&self) -> impl Iterator<Item = (Key, Reason)> {
        self.ending.blocked().filter(|it| is_refusal(it.1)).map(|it| (it.0, it.1))
    }

    pub fn check_write(&self, run: &Run, write: &Write, findings: &mut Findings) {
        let (Write::Put(key, _) | Write::Remove(key)) = write else { return };
        if run.command.as_typed() == self.command {
            let earlier = self.keys().find(|it| it.0 == *key);
            findings.require(Check::RefusedAgain, earlier.is_none(), || {
                format!("{write:?}, which was refused as {earlier:?}")
            });
        }
    }

    pub fn check_ending(&self, run: &Run, ending: &Ending, findings: &mut Findings) {
        if run.command.as_typed() == self.command && run.is_calm() && self.ending.refusal.is_none()
        {
            for (key, reason) in self.keys() {
                let is_refused =
                    ending.blocked().any(|it| it.0 == key) && ending.verdict == Verdict::Failed;
                findings.require(Check::RefusedAgain, is_refused, || {
                    format!(
                        "{key:?} was refused as {reason:?}, and is now {:?}",
                        ending.result(key)
                    )
                });
            }
        }
    }
}
