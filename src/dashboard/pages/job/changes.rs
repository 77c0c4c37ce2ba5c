//! How a job differs from its source: the step that a plan has for it, or else what has drifted.

use maud::{Markup, html};

use crate::dashboard::pages::frame::Page;
use crate::dashboard::pages::parts::card;
use crate::dashboard::read::job::JobDetails;
use crate::dashboard::site::Site;
use crate::gitops::plan::Step;
use crate::gitops::plan_text::{self, Line, Mark};
use crate::gitops::status::JobStatus;
use crate::gitops::sync::SyncState;
use crate::model::{ResourceKey, short_id};

const MAX_LINES: usize = 500;

pub fn section(
    page: &mut Page,
    site: &Site,
    job: &JobStatus,
    details: Option<&JobDetails>,
) -> Markup {
    let Some(owner) = &job.owner else { return html! {} };
    let (plans, key) = (site.plans(), ResourceKey::from(&job.key()));
    let differs = job.sync != SyncState::InSync;
    page.is_loading |= differs && plans.is_loading();
    let plan = plans.value.as_ref().and_then(|it| it.by_owner.get(owner)).map(|it| &it.1);
    // A step that was planned for another version of the job is out of date.
    let index = job.stub.as_ref().map_or(0, |it| it.job_modify_index);
    let is_own = |step: &&Step| {
        step.seen_index == index
            && (step.key == key || step.key.to_string() == job.subject.to_string())
    };
    let step = plan.and_then(|plan| plan.changes().find(is_own)).filter(|_| !plans.is_stale());
    match (plan.zip(step), details.map(|it| &it.drift).filter(|it| !it.is_empty())) {
        (Some((plan, step)), _) => {
            let at = plan.commit.as_ref().map(|it| {
                format!(
                    " at {}{}",
                    short_id(&it.id),
                    if it.dirty { ", with uncommitted changes," } else { "" }
                )
            });
            let origin = Some(plan_text::origin(step)).filter(|it| !it.is_empty());
            let content = html! {
                p.note {
                    "A plan of the source" (at.unwrap_or_default()) " says: " strong { (plan_text::verb(step)) }
                    @if let Some(origin) = origin { " (" (origin) ")" } "."
                }
                (diff(&plan_text::body(step)))
            };
            card("diff", "Pending change", content)
        }
        (None, Some(drift)) if differs => {
            let note = html! { p.note { "From what the source last submitted, to what the cluster has now." } };
            card("diff", "Changed since it was applied", html! { (note) (diff(drift)) })
        }
        _ if job.sync == SyncState::Pending && plan.is_none() && !plans.is_loading() => {
            let content = html! {
                p.note {
                    @match plans.value.as_ref().and_then(|it| it.problem_of(owner)) {
                        Some(why) => { "No plan can be made: " (why) }
                        None => { "The change is in the source's files. Start the dashboard in their folder, or with " code { "--source" } ", to see it here." }
                    }
                }
            };
            card("diff", "Pending change", content)
        }
        _ => html! {},
    }
}

fn diff(lines: &[Line]) -> Markup {
    let class = |mark| match mark {
        Mark::None => "same",
        Mark::Added => "added",
        Mark::Removed => "removed",
        Mark::Changed => "changed",
        Mark::Alert => "alert",
    };
    html! {
        div.diff {
            @for it in lines.iter().take(MAX_LINES) {
                div.(class(it.mark)) { ("  ".repeat(it.depth)) (it.mark.symbol()) " " (it.text) }
            }
            @if lines.len() > MAX_LINES { div { "and " (lines.len() - MAX_LINES) " more lines, which `trueup plan` shows" } }
        }
    }
}
