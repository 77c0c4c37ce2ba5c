//! Warns the user when the agent itself answers what a job asks of Consul.

use super::reader::ClusterReader;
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

/// Gives the warning once, however many of the submitted jobs use Consul.
pub async fn consul_note(reader: &dyn ClusterReader, plan: &Plan) -> Option<&'static str> {
    let submitted = plan.unblocked().filter(|step| step.submits());
    let is_due = submitted.filter_map(|step| step.job()?.spec.as_deref()).any(uses_consul);
    (is_due && reader.emulates_consul().await).then_some(NOTE)
}
