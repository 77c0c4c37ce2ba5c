//! A job as a target returns it, without the side effects that Nomad's storage has on every job.

use serde::Deserialize;
use serde_json::Value;

use crate::model::{Job, Scaling};

#[derive(Deserialize)]
#[serde(from = "Job")]
pub struct StoredJob(pub Job);

impl From<Job> for StoredJob {
    fn from(mut job: Job) -> Self {
        // Nomad returns a mostly empty `update` block for the job, even for a batch job. The real
        // settings are in the groups.
        job.update = None;
        for group in &mut job.task_groups {
            group.scaling.as_deref_mut().into_iter().for_each(normalize_scaling);
            for task in &mut group.tasks {
                task.scaling_policies.iter_mut().for_each(normalize_scaling);
                task.config.values_mut().for_each(restore_whole_numbers);
            }
            for connect in group.services.iter_mut().filter_map(|service| service.connect.as_mut())
            {
                let mut value = serde_json::json!(connect);
                restore_whole_numbers(&mut value);
                *connect = serde_json::from_value(value).unwrap_or_else(|_| connect.clone());
            }
        }
        Self(job)
    }
}

fn normalize_scaling(scaling: &mut Scaling) {
    (scaling.id, scaling.namespace, scaling.target) = Default::default();
    (scaling.create_index, scaling.modify_index) = (0, 0);
    scaling.policy.values_mut().for_each(restore_whole_numbers);
}

/// In settings that it does not read itself, Nomad turns `80` into `80.0`.
fn restore_whole_numbers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(restore_whole_numbers),
        Value::Object(fields) => fields.values_mut().for_each(restore_whole_numbers),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|&it| it == (it as i64) as f64) {
                *number = (whole as i64).into();
            }
        }
        _ => {}
    }
}
