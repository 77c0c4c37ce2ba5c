//! Finds the running jobs that a variable's new value reaches, and has the pass see them through it.

use super::intent::Intent;
use super::needs;
use super::observed::Observed;
use super::order::Graph;
use super::step::{Action, Change, Reaction, Reader, Step};
use crate::api::JobStub;
use crate::model::{ChangeMode, Job, JobKey, ResourceKey, ResourceKind, Template};
use crate::spec::template::reads_consul;

/// It comes after the guards, so that no job is waited for because of a variable that is not written.
pub fn link(graph: &mut Graph, intent: &Intent, observed: &Observed) {
    for nth in
        graph.positions_where(|step| step.key.kind == ResourceKind::Variable && step.submits())
    {
        let Step { key: variable, blocked_by, .. } = graph.steps[nth].clone();
        let running = observed
            .jobs
            .iter()
            .filter(|(job, stub)| !stub.kind.is_batch() && observed.is_active(job));
        let readers = Vec::from_iter(
            running.filter_map(|(job, stub)| reader(job, stub, &variable, intent, observed)),
        );
        for Reader { job, .. } in readers.iter().filter(|_| blocked_by.is_none()) {
            let Some(own) = graph.position(&job.into()) else { continue };
            let step = &mut graph.steps[own];
            let is_suspended = step.job_record().is_some_and(|it| it.operator.suspended);
            // Only the embedded agent says when its tasks have the new value.
            let is_followed = observed.jobs[job].reads_variables.contains(&variable.name);
            if is_followed && step.hash.is_some() && step.blocked_by.is_none() && !is_suspended {
                if step.action == Action::UpdateRecord {
                    step.action = Action::Verify;
                }
                graph.add_edge(own, nth);
            }
        }
        if let Change::Variable(change) = &mut graph.steps[nth].change {
            change.readers = readers;
        }
    }
}

fn reader(
    key: &JobKey,
    stub: &JobStub,
    variable: &ResourceKey,
    intent: &Intent,
    observed: &Observed,
) -> Option<Reader> {
    let is_reported =
        key.namespace == variable.namespace && stub.reads_variables.contains(&variable.name);
    let stored = observed.details.get(key).map(|it| &it.job);
    let Some(job) = stored.or(intent.jobs.get(key).map(|it| &*it.job)) else {
        return is_reported.then(|| Reader {
            job: key.clone(),
            reaction: Reaction::Unknown,
            max_parallel: None,
        });
    };
    // A path that is computed, or is in a template's file, shows only in what the tasks report.
    let reads = |it: &Template| {
        let is_consul_key =
            variable.name.starts_with("consul/") && reads_consul(it.data(), it.delimiters());
        let is_named = key.namespace == variable.namespace && needs::template_names(it, variable);
        is_named || is_reported && (needs::may_read_any(it) || is_consul_key)
    };
    // Most jobs read nothing of it, and only a reader is worth a copy with its defaults filled in.
    let tasks = job.task_groups.iter().flat_map(|group| &group.tasks);
    tasks.flat_map(|task| &task.templates).find(|it| reads(it))?;
    let mut job = job.clone();
    job.canonicalize();
    let (reaction, max_parallel) = reactions(&job, reads).max_by_key(|(reaction, _)| *reaction)?;
    Some(Reader { job: key.clone(), reaction, max_parallel: max_parallel.filter(|_| is_reported) })
}

/// For each template that is read, what it does, and how many allocations of its group do so at once.
fn reactions(
    job: &Job,
    reads: impl Fn(&Template) -> bool + Copy,
) -> impl Iterator<Item = (Reaction, Option<u32>)> {
    job.task_groups.iter().filter(|group| group.count() > 0).flat_map(move |group| {
        let is_paced = |limit: &u32| job.kind().is_system() || *limit < group.count();
        let max_parallel = group.update().map(|it| it.max_parallel).filter(is_paced);
        let running =
            group.tasks.iter().filter(|task| task.lifecycle.as_ref().is_none_or(|it| it.sidecar));
        let templates = running.flat_map(|task| &task.templates);
        templates.filter(move |it| it.once != Some(true) && reads(it)).map(move |it| {
            match it.change_mode() {
                ChangeMode::Restart => (Reaction::Restart, max_parallel),
                ChangeMode::Signal | ChangeMode::Script => (Reaction::Reload, max_parallel),
                _ => (Reaction::Rewrite, None),
            }
        })
    })
}
