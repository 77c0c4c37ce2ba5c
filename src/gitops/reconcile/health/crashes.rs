//! Decides for how long a crash counts against a task. A task in a crash loop runs for part of the
//! time, so that it runs now proves nothing.

use crate::gitops::reconcile::assess::JobView;
use crate::model::{
    Allocation, Crash, Nanos, TaskEventKind, TaskGroup, TaskPhase, TaskState, Time,
};

const SETTLES_AFTER_ONE: Nanos = Nanos::from_secs(5);
const SETTLES_AFTER_SEVERAL: Nanos = Nanos::from_secs(10);
/// A task that has run for this long starts with a clean record.
const LONGEST_LOOP: Nanos = Nanos::from_mins(10);
/// A task that is rescheduled instead of restarted has one crash in each allocation.
const ALLOCATIONS_LOOKED_AT: usize = 4;

pub struct RecentCrash<'a> {
    /// The allocation in which it crashed, which may have been replaced since.
    pub alloc: &'a Allocation,
    pub task: &'a str,
    pub crash: Crash<'a>,
    pub is_loop: bool,
    /// It is `None` until the task has started again.
    pub settles_at: Option<Time>,
}

impl RecentCrash<'_> {
    /// As in "task web: Exited with code 1".
    pub fn cause(&self) -> String {
        format!("task {}: {}", self.task, self.crash.cause.display_message)
    }
}

/// The latest crash in the allocation's slot, unless its task has proved itself since.
pub fn recent_crash<'a>(
    view: &'a JobView,
    alloc: &'a Allocation,
    group: &'a TaskGroup,
    now: Time,
) -> Option<RecentCrash<'a>> {
    let before = |later: &&Allocation| {
        let id = Some(&later.previous_allocation).filter(|it| !it.is_empty())?;
        view.allocations.iter().find(|it| it.id == *id && it.job_version == alloc.job_version)
    };
    let line =
        Vec::from_iter(std::iter::successors(Some(alloc), before).take(ALLOCATIONS_LOOKED_AT));
    let of_task = |name: &'a str| {
        let in_alloc = |&it: &&'a Allocation| {
            let crashes = it.task_states.get(name).map(|task| task.crashes()).unwrap_or_default();
            crashes.into_iter().rev().map(move |crash| (it, crash))
        };
        let crashes = Vec::from_iter(line.iter().flat_map(in_alloc));
        let &(crashed_in, crash) = crashes.first()?;
        let follows_another = |pair: &&[(_, Crash)]| pair[0].1.ran_for < LONGEST_LOOP;
        let longest_run =
            crashes.windows(2).take_while(follows_another).map(|pair| pair[0].1.ran_for).max();
        let least = group.update().map_or(Nanos::ZERO, |it| it.min_healthy_time);
        let needed = least.max(match longest_run {
            Some(run) => Nanos(2 * run.0).clamp(SETTLES_AFTER_SEVERAL, LONGEST_LOOP),
            None => SETTLES_AFTER_ONE,
        });
        let task = alloc.task_states.get(name);
        // A restart that somebody has asked for since does not start the time again.
        let first_start = |task: &TaskState| {
            let starts = task.events.iter().filter(|it| it.kind == TaskEventKind::Started);
            starts.map(|it| it.time).find(|at| *at > crash.cause.time)
        };
        let has_settled_before_move = |pair: &[&Allocation]| {
            let task = pair[1].task_states.get(name)?;
            let moved = pair[0].create_time;
            let ended = task.finished_at.map_or(moved, |at| at.min(moved));
            Some(first_start(task)? + needed <= ended)
        };
        let started = task.and_then(first_start);
        let health = &alloc.deployment_status;
        // Its rollout has watched this very run for `min_healthy_time`.
        let is_proven =
            started.is_some() && health.healthy == Some(true) && health.timestamp >= started;
        let has_finished = task.is_some_and(|it| it.state == TaskPhase::Dead && !it.failed);
        let settles_at = started.map(|at| at + needed);
        let is_over = has_finished
            || line.windows(2).any(|pair| has_settled_before_move(pair) == Some(true))
            || (is_proven && longest_run.is_none())
            || settles_at.is_some_and(|at| at <= now);
        (!is_over).then_some(RecentCrash {
            alloc: crashed_in,
            task: name,
            crash,
            is_loop: longest_run.is_some(),
            settles_at,
        })
    };
    group.tasks.iter().filter_map(|task| of_task(&task.name)).max_by_key(|it| it.crash.cause.time)
}
