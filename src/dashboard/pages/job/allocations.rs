//! A job's allocations. Those that have ended are folded away, so an old failure is not in the way.

use maud::{Markup, html};

use crate::dashboard::pages::params::Params;
use crate::dashboard::pages::parts::{Tone, ago, badge, card, table};
use crate::gitops::allocation_state::{AllocationState, allocation_reason};
use crate::gitops::status::JobStatus;
use crate::gitops::text::count;
use crate::model::{Allocation, TaskPhase, short_id};

const MAX_SHOWN: usize = 100;
const ENDED_SHOWN: usize = 10;

pub fn logs_of(job: &JobStatus, alloc: &str) -> String {
    Params { alloc: short_id(alloc).to_owned(), ..Params::of_job(job) }.at("/logs")
}

pub fn section(job: &JobStatus) -> Markup {
    let all = job.allocations_in_order();
    let (live, ended) = all.split_at(all.partition_point(|it| !it.has_ended()));
    let rows = |allocs: &[&Allocation], most: usize| {
        html! {
            (table("allocations", &["Allocation", "State", "Node", "Version", "Created", "Restarts", "Ports", "Why", "Logs"],
                html! { @for it in allocs.iter().take(most) { (row(job, it)) } }))
            @if allocs.len() > most { p.note { "And " (allocs.len() - most) " more." } }
        }
    };
    let content = html! {
        @if !live.is_empty() { (rows(live, MAX_SHOWN)) }
        @if live.is_empty() {
            (rows(ended, ENDED_SHOWN))
        } @else if !ended.is_empty() {
            details #ended { summary { (count(ended.len(), "ended allocation")) } (rows(ended, ENDED_SHOWN)) }
        }
    };
    html! { @if !all.is_empty() { (card("allocations", "Allocations", content)) } }
}

fn row(job: &JobStatus, alloc: &Allocation) -> Markup {
    let state = AllocationState::of(alloc);
    let fails_check = job.reading.facts.failing_checks.iter().find(|it| it.alloc == alloc.id);
    let idle = alloc
        .task_states
        .iter()
        .filter(|(_, it)| !alloc.has_ended() && it.state == TaskPhase::Pending && it.restarts > 0);
    let troubles = Vec::from_iter(
        fails_check
            .map(|_| "a check is not passing".to_owned())
            .into_iter()
            .chain(idle.map(|it| format!("task {} is waiting to restart", it.0))),
    );
    let why = Vec::from_iter(
        troubles.iter().cloned().chain([allocation_reason(alloc)]).filter(|it| !it.is_empty()),
    )
    .join("; ");
    let tone = match state {
        AllocationState::Running if !troubles.is_empty() => Tone::Warn,
        AllocationState::Running | AllocationState::Complete => Tone::Good,
        AllocationState::Pending | AllocationState::Canary | AllocationState::Stopping => {
            Tone::Busy
        }
        AllocationState::Stopped => Tone::Idle,
        AllocationState::Unhealthy | AllocationState::Failed | AllocationState::Lost => Tone::Bad,
    };
    html! {
        tr id={ "alloc:" (alloc.id) } {
            th scope="row" { (alloc.slot_name()) " " span.commit { (short_id(&alloc.id)) } }
            td { (badge(tone, state.as_str())) }
            td data-label="Node" { (alloc.node_name) }
            td.number data-label="Version" { (alloc.job_version) }
            td.number { (ago(alloc.create_time)) }
            td.number data-label="Restarts" { (alloc.restarts()) }
            td.commit { (alloc.ports_in_words()) }
            td.why { (why) }
            td.link { @if alloc.has_run() { a href=(logs_of(job, &alloc.id)) aria-label={ "Logs of " (short_id(&alloc.id)) } { "Logs" } } }
        }
    }
}
