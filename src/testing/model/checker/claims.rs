//! Checks what a run says against what is true: its exit code, its commit status, and `status`.

use super::findings::{Check, Findings};
use super::ledger::{Ledger, Reading, Run, Seen};
use crate::testing::model::names::Key;
use crate::testing::model::observation::{Ending, Progress, StatusRow, StepResult, Verdict};
use crate::testing::model::step::{Flag, Verb};
use crate::testing::model::tree::Wanted;

/// Whether the run may say that this is as the source asks.
fn is_right(ledger: &Ledger, run: &Run, wanted: &Wanted) -> bool {
    let is_unchanged = !wanted.key.is_batch() && !run.submitted.contains_key(&wanted.key);
    // A watcher does not wait with its commit status for the record of a run that is over.
    let is_only_unrecorded = run.is_watcher()
        && wanted.key.is_batch()
        && ledger.holder(wanted.key).is_none()
        && ledger.active(wanted.key).is_none();
    (run.has_owned.contains(&wanted.key) || is_only_unrecorded)
        && (run.has_seen_ready(ledger, wanted)
            || is_unchanged && run.has_seen(wanted.key, wanted.spec, Seen::Up))
}

pub fn check_verdict(
    ledger: &Ledger,
    run: &Run,
    reading: &Reading,
    ending: &Ending,
    findings: &mut Findings,
) {
    let check = match ending.verdict {
        Verdict::Succeeded => Check::SuccessIsTrue,
        Verdict::Open => Check::ExitZeroIsTrue,
        _ => return,
    };
    let is_left_open = |key| match ending.result(key) {
        _ if ending.verdict == Verdict::Succeeded => false,
        Some(StepResult::Detached) => run.command.has(Flag::Detach),
        Some(StepResult::Blocked(..) | StepResult::Skipped) => !run.submitted.contains_key(&key),
        Some(StepResult::Done | StepResult::Failed) | None => false,
    };

    for wanted in reading.revision.wanted.iter().filter(|it| run.covers(it.key)) {
        let key = wanted.key;
        findings.require(check, is_right(ledger, run, wanted) || is_left_open(key), || {
            format!("{key:?} should be {:?}, and is {:?}", wanted.spec, ledger.facts.get(&key))
        });
    }
    let is_to_go = |key: &&_| !ledger.may_be_kept(run.owner(), &reading.revision, **key);
    for key in reading.going.iter().filter(is_to_go).filter(|_| run.is_alone()) {
        let is_gone = ledger.active(*key).is_none() || ledger.holder(*key) != Some(run.owner());
        findings
            .require(check, is_gone || is_left_open(*key), || format!("{key:?} is still there"));
    }
}

pub fn check_status(ledger: &Ledger, run: &Run, ending: &Ending, findings: &mut Findings) {
    for &StatusRow { key, is_in_sync, has_drifted, is_healthy, is_down, revision } in &ending.status
    {
        let fact = ledger.active(key);
        if let Some(fact) =
            fact.filter(|it| matches!(it.progress, Progress::Failed { .. }) && !it.is_running)
        {
            findings.require(Check::DownIsTrue, is_down, || format!("{key:?} is {fact:?}"));
        }
        // While an earlier version still runs, the checker does not know its spec.
        let serving = fact.filter(|it| it.progress == Progress::Good);
        if let Some((commit, fact)) = revision.zip(serving) {
            let has_it = ledger.sources.iter().any(|it| {
                it.asked.get(&commit).is_some_and(|asked| asked.contains(&(key.name, fact.spec)))
            });
            findings.require(Check::RevisionIsTrue, has_it, || {
                format!("{key:?} is {fact:?}, which commit {commit} does not have")
            });
        }
        if is_healthy {
            let is_up = fact.is_some_and(|it| matches!(it.progress, Progress::Up | Progress::Good));
            findings.require(Check::HealthyIsTrue, is_up, || format!("{key:?} is {fact:?}"));
        }
        let asked =
            ledger.holder(key).map(|owner| ledger.request(owner, key).specs).unwrap_or_default();
        if is_in_sync {
            let is_met =
                |spec| fact.is_some_and(|it| it.spec == spec) || ledger.has_succeeded(key, spec);
            findings.require(
                Check::InSyncIsTrue,
                asked.iter().flatten().copied().any(is_met),
                || format!("{key:?} is {fact:?}, and {asked:?} was asked for"),
            );
        }
        let wanted = run.readings[0].revision.get(key).map(|it| it.spec);
        let is_comparable = ledger.holder(key) == Some(run.owner())
            && wanted.is_some()
            && asked.iter().eq([&wanted])
            && (is_in_sync || has_drifted && !ending.planned_changes.contains(&key));
        if is_comparable {
            let planned = &ending.planned_drift;
            findings.require(
                Check::StatusAndPlanAgree,
                planned.contains(&key) == has_drifted,
                || format!("{key:?} has drifted: {has_drifted}; the plan has {planned:?}"),
            );
        }
    }
}

pub fn check_notification(
    ledger: &Ledger,
    run: &mut Run,
    job: Key,
    is_trouble: bool,
    findings: &mut Findings,
) {
    let fact = ledger.active(job);
    let is_good = fact.map_or(job.is_batch(), |it| it.progress == Progress::Good);
    let is_true =
        if is_trouble { fact.is_none_or(|it| it.progress != Progress::Good) } else { is_good };
    findings.require(Check::NotificationIsTrue, is_true, || {
        format!("trouble is {is_trouble} for {job:?}, which is {fact:?}")
    });
    let before = run.told.insert(job, is_trouble);
    findings.require(Check::NotifiedOnce, before != Some(is_trouble), || {
        format!("{job:?} is told of twice")
    });
}

pub fn check_events(run: &Run, findings: &mut Findings) {
    let is_logged = run.command.verb.is_pass()
        || matches!(run.command.verb, Verb::Destroy(_) | Verb::RollbackSource);
    for key in run.changed.iter().filter(|_| is_logged && run.is_calm()) {
        findings.require(Check::DeployIsInEvents, run.in_events.contains(key), || {
            format!("no event names {key:?}")
        });
    }
}
