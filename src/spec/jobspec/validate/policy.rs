//! Rules for `update`, `migrate`, `restart` and `reschedule`.

use super::checker::Checker;
use crate::model::{
    DelayFunction, Job, JobKind, MigrateStrategy, Nanos, ReschedulePolicy, ResolvedReschedule,
    RestartMode, RestartPolicy, TaskGroup, UpdateStrategy,
};
use crate::spec::jobspec::SpecPath;

const MIN_DELAY: Nanos = Nanos::from_secs(5);

pub fn check(c: &mut Checker, job: &Job, group: &TaskGroup, written: &TaskGroup, at: &SpecPath) {
    let kind = job.kind();
    let owner = |has_own: bool| if has_own { at.clone() } else { SpecPath::job() };
    let not_allowed = format_args!("is not allowed in a {kind} job");
    if let Some(it) = &group.update {
        let owner = owner(written.update.is_some());
        c.require(!kind.is_batch(), &owner, "update", not_allowed);
        update(c, it, &owner.attr("update"));
    }
    if let Some(it) = &group.migrate {
        let owner = owner(written.migrate.is_some());
        c.require(kind == JobKind::Service, &owner, "migrate", not_allowed);
        migrate(c, it, &owner.attr("migrate"));
    }
    if let Some(it) = &group.reschedule_policy {
        let owner = owner(written.reschedule_policy.is_some());
        if kind.is_system() {
            c.require(false, &owner, "reschedule", not_allowed);
        } else {
            reschedule(c, it, &owner.attr("reschedule"));
        }
    }
    if let Some(it) = &group.restart_policy {
        restart(c, it, &at.attr("restart"));
    }
}

fn update(c: &mut Checker, it: &UpdateStrategy, at: &SpecPath) {
    let resolved = it.resolve();
    c.one_of(
        it.health_check.as_deref().unwrap_or_default(),
        &["checks", "task_states", "manual"],
        at,
        "health_check",
    );
    c.not_negative(it.max_parallel, at, "max_parallel");
    c.not_negative(it.canary, at, "canary");
    c.require(
        resolved.canary > 0 || !resolved.auto_promote,
        at,
        "auto_promote",
        "needs a `canary` of 1 or more",
    );
    c.require(resolved.stagger > Nanos::ZERO, at, "stagger", "must be more than zero");
    let (min_healthy, healthy, progress) =
        (resolved.min_healthy_time, resolved.healthy_deadline, resolved.progress_deadline);
    c.not_negative(Some(min_healthy.0), at, "min_healthy_time");
    c.require(
        min_healthy < healthy,
        at,
        "min_healthy_time",
        format_args!("({min_healthy}) must be less than `healthy_deadline` ({healthy})"),
    );

    let rule = format_args!("({healthy}) must be less than `progress_deadline` ({progress})");
    c.require(progress == Nanos::ZERO || healthy < progress, at, "healthy_deadline", rule);
}

fn migrate(c: &mut Checker, it: &MigrateStrategy, at: &SpecPath) {
    let (resolved, health_check) = (it.resolve(), it.health_check.as_deref().unwrap_or_default());
    c.not_negative(it.max_parallel, at, "max_parallel");
    if resolved.max_parallel > 0 || !health_check.is_empty() {
        c.one_of(health_check, &["checks", "task_states"], at, "health_check");
    }
    let (min_healthy, healthy) = (resolved.min_healthy_time, resolved.healthy_deadline);
    c.not_negative(Some(min_healthy.0), at, "min_healthy_time");
    c.require(
        min_healthy <= healthy,
        at,
        "min_healthy_time",
        format_args!("({min_healthy}) cannot be longer than `healthy_deadline` ({healthy})"),
    );
}

pub fn restart(c: &mut Checker, it: &RestartPolicy, at: &SpecPath) {
    let resolved = it.resolve();
    let (attempts, delay, interval) = (resolved.attempts, resolved.delay, resolved.interval);
    c.one_of(it.mode.as_deref().unwrap_or_default(), &["fail", "delay"], at, "mode");
    c.require(
        it.attempts != Some(0) || resolved.mode == RestartMode::Fail,
        at,
        "attempts",
        "of 0 needs mode = \"fail\"",
    );
    c.require(interval >= MIN_DELAY, at, "interval", format_args!("must be at least {MIN_DELAY}"));
    let fits = delay.0.saturating_mul(attempts.into()) <= interval.0;
    c.require(
        fits,
        at,
        "interval",
        format_args!("({interval}) is too short for {attempts} attempts with a delay of {delay}"),
    );
}

fn reschedule(c: &mut Checker, it: &ReschedulePolicy, at: &SpecPath) {
    let resolved = it.resolve();
    if resolved.attempts == 0 && !resolved.unlimited {
        return;
    }
    let function = it.delay_function.as_deref().unwrap_or_default();
    c.one_of(function, &["constant", "exponential", "fibonacci"], at, "delay_function");
    c.require(
        resolved.delay >= MIN_DELAY,
        at,
        "delay",
        format_args!("must be at least {MIN_DELAY}"),
    );
    let has_ceiling =
        resolved.delay_function == DelayFunction::Constant || resolved.max_delay >= resolved.delay;
    c.require(
        has_ceiling,
        at,
        "max_delay",
        format_args!("({}) must be at least `delay` ({})", resolved.max_delay, resolved.delay),
    );
    if resolved.unlimited {
        return c.require(
            resolved.attempts == 0,
            at,
            "attempts",
            "contradicts `unlimited`; set unlimited = false or attempts = 0",
        );
    }
    let needed = shortest_interval(&resolved).max(Nanos::from_secs(15));
    let rule = format_args!(
        "must be at least {needed} for {} attempts with these delays",
        resolved.attempts
    );
    c.require(resolved.interval >= needed, at, "interval", rule);
}

/// Returns the shortest `interval` that Nomad accepts for these attempts and delays.
fn shortest_interval(it: &ResolvedReschedule) -> Nanos {
    let (delay, ceiling) = (it.delay.0, it.max_delay.0);
    let further = 1..it.attempts.min(10_000);
    Nanos(match it.delay_function {
        DelayFunction::Constant => delay.saturating_mul(it.attempts.into()),
        DelayFunction::Exponential if it.attempts == 1 => delay,
        DelayFunction::Exponential => {
            let last = further.fold(delay, |time, _| {
                time.saturating_add(if time.saturating_mul(2) > ceiling { ceiling } else { time })
            });
            last.saturating_add(1)
        }
        DelayFunction::Fibonacci => {
            let (mut before, mut time, mut is_capped) = (0, delay, false);
            for _ in further {
                let next = time.saturating_add(if is_capped { ceiling } else { before });
                (before, time) = (time, if is_capped { next } else { next.min(ceiling) });
                is_capped |= next > ceiling;
            }
            time
        }
    })
}
