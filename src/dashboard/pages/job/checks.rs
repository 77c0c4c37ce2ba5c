//! The checks of a job's running groups, and what the failing ones have answered.

use maud::{Markup, html};

use super::allocations::logs_of;
use crate::dashboard::pages::parts::{Tone, badge, card, table};
use crate::dashboard::read::job::JobDetails;
use crate::dashboard::site::Site;
use crate::gitops::status::JobStatus;
use crate::gitops::text::count;
use crate::model::{Allocation, ClientStatus, Service, ServiceCheck, TaskGroup, short_id};

const MAX_SHOWN: usize = 50;

pub fn section(site: &Site, job: &JobStatus, details: Option<&JobDetails>) -> Markup {
    let (facts, redactor) = (&job.reading.facts, &site.target.redactor);
    let groups = facts
        .view
        .job
        .iter()
        .flat_map(|it| &it.task_groups)
        .filter(|it| running(job, it).next().is_some());
    let services = groups.flat_map(|group| group.all_services().map(move |it| (group, it)));
    let checks =
        Vec::from_iter(services.flat_map(|(group, service)| {
            service.checks.iter().map(move |it| (group, service, it))
        }));
    let rows = html! {
        @for (group, service, check) in checks.iter().take(MAX_SHOWN) {
            tr {
                th scope="row" { (redactor.redact(&service.name)) " " span.kind { "group " (group.name) } }
                td { (state(site, job, group, service, check)) }
                td.text { (check.check_type) " " span.dim { "every " (check.interval) } }
            }
        }
    };
    let outputs = details
        .map_or(&[][..], |it| &it.checks)
        .iter()
        .filter(|_| !facts.failing_checks.is_empty());
    let content = html! {
        (table("checks", &["Service", "State", "Check"], rows))
        @for it in outputs {
            p.note { "In " a href=(logs_of(job, &it.alloc)) { (short_id(&it.alloc)) } ", " (it.summary) "." }
            @if !it.output.is_empty() { div.diff { @for line in &it.output { div { (line) } } } }
        }
    };
    html! { @if !checks.is_empty() { (card("checks", "Checks", content)) } }
}

fn running<'a>(job: &'a JobStatus, group: &'a TaskGroup) -> impl Iterator<Item = &'a Allocation> {
    let all = job.reading.facts.view.allocations.iter();
    all.filter(|it| {
        it.task_group == group.name && it.is_wanted() && it.client_status == ClientStatus::Running
    })
}

/// The target tells only which checks fail. So one is called passing only once its allocations have been healthy.
fn state(
    site: &Site,
    job: &JobStatus,
    group: &TaskGroup,
    service: &Service,
    check: &ServiceCheck,
) -> Markup {
    let facts = &job.reading.facts;
    let of_group = Vec::from_iter(
        facts.failing_checks.iter().filter(|it| running(job, group).any(|own| own.id == it.alloc)),
    );
    let is_named = |name: &str, own: &str| {
        name.is_empty() || name == own || own.is_empty() || own.contains("${")
    };
    let failing = of_group.iter().filter(|it| {
        is_named(&it.state.service, &service.name) && is_named(&it.state.check, &check.name)
    });
    let is_settled = running(job, group).all(|it| it.deployment_status.healthy == Some(true))
        || job.health.is_good();
    match failing.count() {
        _ if check.on_update == "ignore" => badge(Tone::Idle, "not counted"),
        0 if site.target.client.cannot_see_checks_of(group) || facts.unread_checks.is_some() => {
            badge(Tone::Idle, "unknown")
        }
        0 if is_settled => badge(Tone::Good, "passing"),
        0 => badge(Tone::Busy, "not settled yet"),
        number => badge(Tone::Bad, &format!("not passing in {}", count(number, "allocation"))),
    }
}
