//! Reads `update`, `restart`, `reschedule` and `migrate`.

use crate::model::{MigrateStrategy, ReschedulePolicy, RestartPolicy, UpdateStrategy};
use crate::spec::jobspec::Reader;

pub fn update(b: &mut Reader) -> UpdateStrategy {
    UpdateStrategy {
        stagger: b.get("stagger"),
        max_parallel: b.get("max_parallel"),
        health_check: b.get("health_check"),
        min_healthy_time: b.get("min_healthy_time"),
        healthy_deadline: b.get("healthy_deadline"),
        progress_deadline: b.get("progress_deadline"),
        canary: b.get("canary"),
        auto_revert: b.get("auto_revert"),
        auto_promote: b.get("auto_promote"),
    }
}

pub fn restart(b: &mut Reader) -> RestartPolicy {
    RestartPolicy {
        interval: b.get("interval"),
        attempts: b.get("attempts"),
        delay: b.get("delay"),
        mode: b.get("mode"),
        render_templates: b.get("render_templates"),
    }
}

pub fn reschedule(b: &mut Reader) -> ReschedulePolicy {
    ReschedulePolicy {
        attempts: b.get("attempts"),
        interval: b.get("interval"),
        delay: b.get("delay"),
        delay_function: b.get("delay_function"),
        max_delay: b.get("max_delay"),
        unlimited: b.get("unlimited"),
    }
}

pub fn migrate(b: &mut Reader) -> MigrateStrategy {
    MigrateStrategy {
        max_parallel: b.get("max_parallel"),
        health_check: b.get("health_check"),
        min_healthy_time: b.get("min_healthy_time"),
        healthy_deadline: b.get("healthy_deadline"),
    }
}
