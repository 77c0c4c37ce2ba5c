//! Checks that a pass does all that it can. Something is troubled if there may be any cause to
//! leave it, and everything else must end up as the source asks.

use super::findings::{Check, Findings};
use super::ledger::{Ledger, Reading, Run, dependencies};
use crate::testing::model::names::Key;
use crate::testing::model::names::Name;
use crate::testing::model::observation::{Ending, Reason, Verdict};
use crate::testing::model::spec::Flaw;
use crate::testing::model::step::Flag;
use crate::testing::model::tree::Wanted;

#[derive(Clone, Copy)]
struct Trouble<'a> {
    ledger: &'a Ledger,
    run: &'a Run,
    reading: &'a Reading,
    /// A job that is to go is assumed to make way.
    trusts_removals: bool,
}

impl Trouble<'_> {
    fn is_foreign(&self, key: Key) -> bool {
        let Run { before, command, .. } = self.run;
        match (before.holder(key), before.facts.get(&key)) {
            (Some(owner), _) => owner != command.owner && !command.has(Flag::AdoptFrom),
            (None, Some(fact)) => {
                !(fact.is_stopped && before.claims.contains_key(&key) || command.has(Flag::Adopt))
            }
            (None, None) => false,
        }
    }

    /// Whether another job has or wants what this one needs, and will not give it up.
    fn has_rival(&self, job: &Wanted) -> bool {
        let Self { ledger, run, reading, .. } = *self;
        let (needs, revision) = (job.spec.needs, &reading.revision);
        let is_leaving = |key: &Key| {
            reading.going.contains(key)
                && (self.trusts_removals || !Self { trusts_removals: true, ..*self }.may_stay(*key))
        };
        let mut holders =
            [ledger, &run.before].into_iter().flat_map(|it| &it.facts).filter(|(_, fact)| {
                fact.holds == needs || fact.spec.needs == needs && !fact.is_stopped
            });
        needs.is_some()
            && (revision.wanted.iter().any(|it| it.key != job.key && it.spec.needs == needs)
                || holders.any(|(key, fact)| {
                    // Its next version waits for a node and takes what is freed, while the old one
                    // must run on.
                    let is_queued = fact.is_running && fact.holds != needs;
                    *key != job.key && (is_queued || !is_leaving(key))
                }))
    }

    fn has_own(&self, wanted: &Wanted) -> bool {
        let Self { ledger, run, .. } = *self;
        let (key, before) = (wanted.key, &run.before);
        let is_unsettled = |key| before.happened(key, |it| it.is_unsettled);
        let is_different = before.active(key).is_none_or(|it| it.spec != wanted.spec);
        let may_be_held = |key| {
            ledger.happened(key, |it| it.was_rolled_back || it.failed.contains(&wanted.spec))
                || key.is_batch() && is_unsettled(key)
        };
        wanted.spec.flaw.is_some()
            || ledger.source(run.owner()).may_be_rolled_back
            || key.is_job() && run.saw_outage
            || self.is_foreign(key)
            || self.has_rival(wanted)
            || wanted
                .moved_from
                .into_iter()
                .chain([key])
                .any(|job| ledger.happened(job, |it| it.may_be_suspended))
            || may_be_held(key)
            || wanted.moved_from.is_some_and(|old| {
                old.is_batch() && may_be_held(old) || ledger.happened(old, |it| it.was_rolled_back)
            })
            || run.command.verb.is_unattended() && !wanted.self_heal && is_unsettled(key)
            || key.is_variable()
                && key.name != Name::Flags
                && run.command.has(Flag::NoKey)
                && (is_different || is_unsettled(key))
    }

    fn has_any(&self, wanted: &Wanted) -> bool {
        let revision = &self.reading.revision;
        dependencies(revision, wanted).into_iter().chain([wanted]).any(|job| {
            let mut variables = job
                .spec
                .reads(job.key)
                .chain(job.spec.needs_objects(job.key))
                .filter_map(|it| revision.get(it));
            self.has_own(job) || variables.any(|it| self.has_own(it))
        })
    }

    /// Whether something that the source no longer has may have to stay for now.
    fn may_stay(&self, key: Key) -> bool {
        let Self { ledger, run, reading, .. } = *self;
        let (request, revision) = (ledger.request(run.owner(), key), &reading.revision);
        let may_be_awaited = |it: &&Wanted| {
            !key.is_job()
                || request.may_wait_for.contains(&it.key)
                || it.moved_from == Some(key)
                || it.key.name == key.name
                || it.spec.needs.is_some()
                    && run.before.facts.get(&key).is_some_and(|old| old.holds == it.spec.needs)
                || request.files.contains(&it.file)
                || run.before.active(it.key).is_none_or(|fact| fact.spec != it.spec)
                    && request.came_before.contains(&it.key)
        };
        let may_be_needed_by = |other: &Key| {
            *other != key
                && other.is_job()
                && (!key.is_job() || request.came_before.contains(other))
                && ledger.active(*other).is_some()
        };
        // A revision that the target rejects is not trusted to remove anything.
        let is_rejected = revision.wanted.iter().any(|it| it.spec.flaw == Some(Flaw::Rejected));
        is_rejected
            || ledger.may_be_kept(run.owner(), revision, key)
            || revision.wanted.iter().filter(may_be_awaited).any(|it| self.has_any(it))
            || reading.going.iter().any(may_be_needed_by)
    }
}

fn is_frozen(run: &Run) -> bool {
    !run.command.ignores_windows() && run.readings[0].revision.tree.is_frozen
}

pub fn check_progress(ledger: &Ledger, run: &Run, ending: &Ending, findings: &mut Findings) {
    let reading = &run.readings[0];
    if let Some(reason) = ending.refusal {
        let (source, revision) = (run.before.source(run.owner()), &reading.revision);
        let has_cause = match reason {
            Reason::MassRemoval => !reading.going.is_empty() && !run.command.has(Flag::ForcePrune),
            Reason::OlderCommit => {
                !run.may_go_back() && source.applied.iter().any(|it| !revision.commit.contains(*it))
            }
            // Without a record of the source, a namesake in the other namespace is the cause.
            Reason::OtherNamespace => {
                source.namespaces.iter().any(|it| *it != revision.namespace)
                    || (source.may_be_new
                        && reading.going.iter().any(|it| it.namespace != revision.namespace))
            }
            _ => false,
        };
        return findings
            .require(Check::RefusesWholeOnlyWithCause, has_cause, || format!("{reason:?}"));
    }
    findings.require(
        Check::TroubleStaysContained,
        ending.verdict != Verdict::Error
            || run.command.flags.iter().any(|it| matches!(it, Flag::Retry(_)))
            || run.command.file.is_some(),
        || "the whole pass ended with an error".to_owned(),
    );
    if run.command.file.is_some()
        || is_frozen(run)
        || ending.verdict == Verdict::Error
        || run.may_be_refused_silently()
    {
        return;
    }
    let trouble = Trouble { ledger, run, reading, trusts_removals: false };
    let (troubled, others): (Vec<_>, Vec<_>) =
        reading.revision.wanted.iter().partition(|it| trouble.has_any(it));
    let check = if troubled.is_empty() {
        Check::UntroubledIsDeployed
    } else {
        Check::TroubleStaysContained
    };
    for wanted in others {
        let (key, fact) = (wanted.key, ledger.active(wanted.key));
        let is_submitted = fact.is_some_and(|it| it.spec == wanted.spec);
        let is_deployed = match run.command.has(Flag::Detach) {
            true => is_submitted || ledger.has_succeeded(key, wanted.spec),
            false => run.has_seen_ready(ledger, wanted) && (is_submitted || key.is_batch()),
        };
        findings.require(check, is_deployed && ledger.holder(key) == Some(run.owner()), || {
            format!(
                "{key:?} should be {:?}, is {fact:?}, and ended as {:?}",
                wanted.spec,
                ending.result(key)
            )
        });
    }
    for key in reading.going.iter().filter(|key| !trouble.may_stay(**key)) {
        let is_gone = ledger.active(*key).is_none() || ledger.holder(*key) != Some(run.owner());
        findings.require(Check::UntroubledIsRemoved, is_gone, || {
            format!("{key:?} is still there, and ended as {:?}", ending.result(*key))
        });
    }
}

/// Checks the cluster after runs of one source have raced, and none of them has had a mishap.
pub fn check_race(ledger: &Ledger, runs: &[(Run, Ending)], findings: &mut Findings) {
    let is_plain = |(run, _): &(Run, Ending)| {
        let flags_are_plain = run.command.flags.iter().all(|it| *it == Flag::ForcePrune);
        run.command.verb.is_pass()
            && !run.is_watcher()
            && run.command.file.is_none()
            && flags_are_plain
            && run.is_raced
            && !run.is_disturbed
            && !run.had_mishap
            && !is_frozen(run)
            && (run.owner(), run.command.namespace)
                == (runs[0].0.owner(), runs[0].0.command.namespace)
    };
    if !runs.iter().all(is_plain) {
        return;
    }
    let commit = |run: &Run| run.readings[0].revision.commit;
    let is_newest =
        |it: &&(Run, Ending)| runs.iter().all(|other| commit(&it.0).contains(commit(&other.0)));
    let Some((run, _)) = runs.iter().filter(is_newest).find(|it| it.1.refusal.is_none()) else {
        return;
    };
    let trouble = Trouble { ledger, run, reading: &run.readings[0], trusts_removals: false };
    let revision = &trouble.reading.revision;
    if revision.wanted.iter().any(|it| trouble.has_any(it)) || revision.wanted.is_empty() {
        return;
    }
    for wanted in revision.wanted.iter() {
        let (key, fact) = (wanted.key, ledger.active(wanted.key));
        let is_applied =
            fact.is_some_and(|it| it.spec == wanted.spec) || ledger.has_succeeded(key, wanted.spec);
        findings.require(Check::NewestCommitWins, is_applied, || {
            format!("{key:?} should be {:?}, and is {fact:?}", wanted.spec)
        });
    }
    let older = runs.iter().flat_map(|it| it.0.readings[0].revision.wanted.iter().map(|it| it.key));
    for key in older.filter(|key| revision.get(*key).is_none() && !trouble.may_stay(*key)) {
        let was_foreign = runs.iter().any(|it| {
            it.0.before.facts.contains_key(&key) && it.0.before.holder(key) != Some(run.owner())
        });
        let is_gone = ledger.active(key).is_none() || was_foreign;
        findings.require(Check::NewestCommitWins, is_gone, || format!("{key:?} is still there"));
    }
}
