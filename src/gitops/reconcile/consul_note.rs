//! Warns the user when the agent itself answers what a job asks of Consul.

use super::ClusterReader;
use crate::gitops::plan::Plan;
use crate::model::Job;

const NOTE: &str = "no Consul is configured, so Consul services go into the built-in catalogue, \
    `service` and `services` answer from it, and `key` reads the variables under consul/";

fn uses_consul(job: &Job) -> bool {
    job.task_groups.iter().any(|group| {
        let mut templates = group.tasks.iter().flat_map(|task| &task.templates);
        group.all_services().any(|service| service.provider() == "consul")
            || templates.any(|it| crate::spec::template::reads_consul(it.data(), it.delimiters()))
    })
}

/// Adds the warning once, however many of the submitted jobs use Consul.
pub async fn add_to(plan: &mut Plan, reader: &dyn ClusterReader) {
    let is_due = plan
        .unblocked()
        .filter(|it| it.submits())
        .filter_map(|it| it.spec.as_ref())
        .any(uses_consul);
    if is_due && reader.emulates_consul().await {
        plan.warnings.push(NOTE.to_owned());
    }
}
