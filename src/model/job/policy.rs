//! How a group is updated, restarted, rescheduled and migrated.
//!
//! Each block has a form as written, whose gaps `or` fills from another, and a resolved form
//! without gaps. `defaults` is the one place that states Nomad's defaults.

use serde::{Deserialize, Serialize};

use super::{JobKind, amount};
use crate::model::Nanos;

/// Defines `or` for a block whose fields are all optional. Leaving a field out does not compile.
macro_rules! inheritable {
    ($block:ident: $($field:ident),*) => {
        impl $block {
            pub(super) fn or(&self, outer: &Self) -> Self {
                Self { $($field: self.$field.as_ref().or(outer.$field.as_ref()).cloned()),* }
            }
        }
    };
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct UpdateStrategy {
    pub stagger: Option<Nanos>,
    pub max_parallel: Option<i64>,
    pub health_check: Option<String>,
    pub min_healthy_time: Option<Nanos>,
    pub healthy_deadline: Option<Nanos>,
    pub progress_deadline: Option<Nanos>,
    pub canary: Option<i64>,
    pub auto_revert: Option<bool>,
    pub auto_promote: Option<bool>,
}

inheritable!(UpdateStrategy: stagger, max_parallel, health_check, min_healthy_time,
    healthy_deadline, progress_deadline, canary, auto_revert, auto_promote);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResolvedUpdate {
    pub stagger: Nanos,
    pub max_parallel: u32,
    pub health_check: HealthSource,
    pub min_healthy_time: Nanos,
    pub healthy_deadline: Nanos,
    /// Zero means that the first unhealthy allocation fails the deployment.
    pub progress_deadline: Nanos,
    pub canary: u32,
    pub auto_revert: bool,
    pub auto_promote: bool,
}

/// What decides that an allocation is healthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HealthSource {
    Checks,
    TaskStates,
    Manual,
}

impl HealthSource {
    fn named(name: Option<&str>) -> Self {
        match name {
            Some("task_states") => Self::TaskStates,
            Some("manual") => Self::Manual,
            _ => Self::Checks,
        }
    }
}

impl UpdateStrategy {
    pub(super) fn defaults() -> Self {
        Self {
            stagger: Some(Nanos::from_secs(30)),
            max_parallel: Some(1),
            health_check: Some("checks".into()),
            min_healthy_time: Some(Nanos::from_secs(10)),
            healthy_deadline: Some(Nanos::from_mins(5)),
            progress_deadline: Some(Nanos::from_mins(10)),
            canary: Some(0),
            auto_revert: Some(false),
            auto_promote: Some(false),
        }
    }

    pub fn resolve(&self) -> ResolvedUpdate {
        let full = self.or(&Self::defaults());
        ResolvedUpdate {
            stagger: full.stagger.unwrap_or_default(),
            max_parallel: full.max_parallel.map_or(0, amount),
            health_check: HealthSource::named(full.health_check.as_deref()),
            min_healthy_time: full.min_healthy_time.unwrap_or_default(),
            healthy_deadline: full.healthy_deadline.unwrap_or_default(),
            progress_deadline: full.progress_deadline.unwrap_or_default(),
            canary: full.canary.map_or(0, amount),
            auto_revert: full.auto_revert.unwrap_or_default(),
            auto_promote: full.auto_promote.unwrap_or_default(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct RestartPolicy {
    pub interval: Option<Nanos>,
    pub attempts: Option<i64>,
    pub delay: Option<Nanos>,
    pub mode: Option<String>,
    pub render_templates: Option<bool>,
}

inheritable!(RestartPolicy: interval, attempts, delay, mode, render_templates);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResolvedRestart {
    pub interval: Nanos,
    pub attempts: u32,
    pub delay: Nanos,
    pub mode: RestartMode,
    pub render_templates: bool,
}

/// What happens once the attempts of an interval are used up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestartMode {
    Fail,
    Delay,
}

impl RestartPolicy {
    pub(super) fn defaults(kind: JobKind) -> Self {
        let (attempts, interval) =
            if kind.is_batch() { (3, Nanos::from_hours(24)) } else { (2, Nanos::from_mins(30)) };
        Self {
            interval: Some(interval),
            attempts: Some(attempts),
            delay: Some(Nanos::from_secs(15)),
            mode: Some("fail".into()),
            render_templates: Some(false),
        }
    }

    pub fn resolve(&self) -> ResolvedRestart {
        let full = self.or(&Self::defaults(JobKind::Service));
        ResolvedRestart {
            interval: full.interval.unwrap_or_default(),
            attempts: full.attempts.map_or(0, amount),
            delay: full.delay.unwrap_or_default(),
            mode: match full.mode.as_deref() {
                Some("delay") => RestartMode::Delay,
                _ => RestartMode::Fail,
            },
            render_templates: full.render_templates.unwrap_or_default(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ReschedulePolicy {
    pub attempts: Option<i64>,
    pub interval: Option<Nanos>,
    pub delay: Option<Nanos>,
    pub delay_function: Option<String>,
    pub max_delay: Option<Nanos>,
    pub unlimited: Option<bool>,
}

inheritable!(ReschedulePolicy: attempts, interval, delay, delay_function, max_delay, unlimited);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResolvedReschedule {
    pub attempts: u32,
    pub interval: Nanos,
    pub delay: Nanos,
    pub delay_function: DelayFunction,
    pub max_delay: Nanos,
    pub unlimited: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DelayFunction {
    Constant,
    Exponential,
    Fibonacci,
}

impl ReschedulePolicy {
    pub(super) fn defaults(kind: JobKind) -> Option<Self> {
        let (attempts, interval, delay, function, max_delay) = match kind {
            JobKind::Service => (0, Nanos::ZERO, 30, "exponential", Nanos::from_hours(1)),
            JobKind::Batch => (1, Nanos::from_hours(24), 5, "constant", Nanos::ZERO),
            JobKind::System | JobKind::Sysbatch => return None,
        };
        Some(Self {
            attempts: Some(attempts),
            interval: Some(interval),
            delay: Some(Nanos::from_secs(delay)),
            delay_function: Some(function.into()),
            max_delay: Some(max_delay),
            unlimited: Some(kind == JobKind::Service),
        })
    }

    pub fn resolve(&self) -> ResolvedReschedule {
        ResolvedReschedule {
            attempts: self.attempts.map_or(0, amount),
            interval: self.interval.unwrap_or_default(),
            delay: self.delay.unwrap_or_default(),
            delay_function: match self.delay_function.as_deref() {
                Some("exponential") => DelayFunction::Exponential,
                Some("fibonacci") => DelayFunction::Fibonacci,
                _ => DelayFunction::Constant,
            },
            max_delay: self.max_delay.unwrap_or_default(),
            unlimited: self.unlimited.unwrap_or_default(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct MigrateStrategy {
    pub max_parallel: Option<i64>,
    pub health_check: Option<String>,
    pub min_healthy_time: Option<Nanos>,
    pub healthy_deadline: Option<Nanos>,
}

inheritable!(MigrateStrategy: max_parallel, health_check, min_healthy_time, healthy_deadline);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResolvedMigrate {
    pub max_parallel: u32,
    pub health_check: HealthSource,
    pub min_healthy_time: Nanos,
    pub healthy_deadline: Nanos,
}

impl MigrateStrategy {
    pub(super) fn defaults() -> Self {
        let UpdateStrategy {
            max_parallel, health_check, min_healthy_time, healthy_deadline, ..
        } = UpdateStrategy::defaults();
        Self { max_parallel, health_check, min_healthy_time, healthy_deadline }
    }

    pub fn resolve(&self) -> ResolvedMigrate {
        let full = self.or(&Self::defaults());
        ResolvedMigrate {
            max_parallel: full.max_parallel.map_or(0, amount),
            health_check: HealthSource::named(full.health_check.as_deref()),
            min_healthy_time: full.min_healthy_time.unwrap_or_default(),
            healthy_deadline: full.healthy_deadline.unwrap_or_default(),
        }
    }
}
