//! Rules for `update`, `migrate`, `restart` and `reschedule`.

use super::checker::Checker;
use crate::model::{
    DelayFunction, Job, JobKind, MigrateStrategy, Nanos, ReschedulePolicy, ResolvedReschedule,
    RestartMode, RestartPolicy, TaskGroup, UpdateStrategy,
};
use crate::spec::jobspec::SpecPath;

const SHORTEST_DELAY: Nanos = Nanos::from_secs(5);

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
    let full = it.resolve();
    c.one_of(
        it.health_check.as_deref().unwrap_or_default(),
        &["checks", "task_states", "manual"],
        at,
        "health_check",
    );
    c.not_negative(it.max_parallel, at, "max_parallel");
    c.not_negative(it.canary, at, "canary");
    c.require(
        full.canary > 0 || !full.auto_promote,
        at,
        "auto_promote",
        "needs a `canary` of 1 or more",
    );
    c.require(full.stagger > Nanos::ZERO, at, "stagger", "must be more than zero");
    let (least, healthy, progress) =
        (full.min_healthy_time, full.healthy_deadline, full.progress_deadline);
    c.not_negative(Some(least.0), at, "min_healthy_time");
    c.require(
        least < healthy,
        at,
        "min_healthy_time",
        format_args!("({least}) must be less than `healthy_deadline` ({healthy})"),
    );

    let rule = format_args!("({healthy}) must be less than `progress_deadline` ({progress})");
    c.require(progress == Nanos::ZERO || healthy < progress, at, "healthy_deadline", rule);
}

fn migrate(c: &mut Checker, it: &MigrateStrategy, at: &SpecPath) {
    let (full, health_check) = (it.resolve(), it.health_check.as_deref().unwrap_or_default());
    c.not_negative(it.max_parallel, at, "max_parallel");
    if full.max_parallel > 0 || !health_check.is_empty() {
        c.one_of(health_check, &["checks", "task_states"], at, "health_check");
    }
    let (least, healthy) = (full.min_healthy_time, full.healthy_deadline);
    c.not_negative(Some(least.0), at, "min_healthy_time");
    c.require(
        least <= healthy,
        at,
        "min_healthy_time",
        format_args!("({least}) cannot be longer than `healthy_deadline` ({healthy})"),
    );
}

pub fn restart(c: &mut Checker, it: &RestartPolicy, at: &SpecPath) {
    let full = it.resolve();
    let (attempts, delay, interval) = (full.attempts, full.delay, full.interval);
    c.one_of(it.mode.as_deref().unwrap_or_default(), &["fail", "delay"], at, "mode");
    c.require(
        it.attempts != Some(0) || full.mode == RestartMode::Fail,
        at,
        "attempts",
        "of 0 needs mode = \"fail\"",
    );
    c.require(
        interval >= SHORTEST_DELAY,
        at,
        "interval",
        format_args!("must be at least {SHORTEST_DELAY}"),
    );
    let fits = delay.0.saturating_mul(attempts.into()) <= interval.0;
    c.require(
        fits,
        at,
        "interval",
        format_args!("({interval}) is too short for {attempts} attempts with a delay of {delay}"),
    );
}

fn reschedule(c: &mut Checker, it: &ReschedulePolicy, at: &SpecPath) {
    let full = it.resolve();
    if full.attempts == 0 && !full.unlimited {
        return;
    }
    let function = it.delay_function.as_deref().unwrap_or_default();
    c.one_of(function, &["constant", "exponential", "fibonacci"], at, "delay_function");
    c.require(
        full.delay >= SHORTEST_DELAY,
        at,
        "delay",
        format_args!("must be at least {SHORTEST_DELAY}"),
    );
    let has_ceiling =
        full.delay_function == DelayFunction::Constant || full.max_delay >= full.delay;
    c.require(
        has_ceiling,
        at,
        "max_delay",
        format_args!("({}) must be at least `delay` ({})", full.max_delay, full.delay),
    );
    if full.unlimited {
        return c.require(
            full.attempts == 0,
            at,
            "attempts",
            "contradicts `unlimited`; set unlimited = false or attempts = 0",
        );
    }
    let needed = shortest_interval(&full).max(Nanos::from_secs(15));
    let rule =
        format_args!("must be at least {needed} for {} attempts with these delays", full.attempts);
    c.require(full.interval >= needed, at, "interval", rule);
}

/// The least interval that Nomad accepts for the attempts.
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
