//! A rollout while it lasts: what it waits for, how far it is, and its deadline.

use bytesize::ByteSize;
use maud::{Markup, html};

use crate::dashboard::pages::parts::card;
use crate::dashboard::read::cluster::Cluster;
use crate::dashboard::site::Site;
use crate::gitops::reconcile::Amount;
use crate::gitops::status::JobStatus;
use crate::gitops::text::{rough_duration, timestamp};
use crate::model::{GroupRollout, Time};

pub fn section(site: &Site, cluster: &Cluster, job: &JobStatus) -> Markup {
    let pull = job
        .reading
        .facts
        .view
        .pull_progress(&cluster.pulls)
        .map(|it| it.redacted(&site.target.redactor));
    let rollout = job.active_rollout();
    if rollout.is_none() && pull.is_none() {
        return html! {};
    }
    let content = html! {
        div.bars {
            @if let Some((Some(Amount::Bytes { done, total }), doing)) = pull.map(|it| (it.amount, it.doing)) {
                label #pull {
                    span { (doing) }
                    progress value=[total.map(|_| done)] max=[total] {}
                    span.number { (ByteSize(done)) @if let Some(total) = total { " of " (ByteSize(total)) } }
                }
            }
            @for (name, it) in rollout.iter().flat_map(|it| &it.task_groups) { (group(name, it)) }
        }
    };
    card(
        "rollout",
        &rollout
            .map_or("Starting".to_owned(), |it| format!("Rollout of version {}", it.job_version)),
        content,
    )
}

fn group(name: &str, group: &GroupRollout) -> Markup {
    let (wanted, what) = match group.awaits_promotion() {
        true => (group.desired_canaries, "canaries healthy"),
        false => (group.desired_total, "healthy"),
    };
    let (healthy, now) = (group.healthy_allocs.min(wanted), Time::now());
    html! {
        label id={ "group:" (name) } {
            span { "group " (name) }
            progress value=(healthy) max=(wanted.max(1)) {}
            span.number {
                (healthy) " of " (wanted) " " (what)
                @if group.unhealthy_allocs > 0 { ", " (group.unhealthy_allocs) " unhealthy" }
                @if let Some(at) = group.require_progress_by.filter(|it| *it > now && healthy < wanted) {
                    span.dim title=(timestamp(at)) { "; fails in " (rough_duration(at - now)) " without progress" }
                }
            }
        }
    }
}
