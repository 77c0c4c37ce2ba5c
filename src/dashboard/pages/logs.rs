//! The end of a task's stdout and stderr, as it is written.

use maud::{Markup, html};

use super::frame::Page;
use super::params::Params;
use super::parts::{self, Tone, notice};
use crate::dashboard::read::logs::{LogChoice, Logs, ShownLog};
use crate::dashboard::site::Site;
use crate::gitops::allocation_state::AllocationState;
use crate::gitops::masked_log::STREAMS;
use crate::gitops::plan::shell_quote;
use crate::gitops::status::JobStatus;
use crate::model::{Redacted, short_id};

const LINES_SHOWN: usize = 1000;
const ALLOCATIONS_OFFERED: usize = 100;

pub fn logs(site: &Site, params: &Params) -> Page {
    Page::new("/", format!("Logs of {}", params.id)).of_job(site, params, |page, _, job| {
        let choice = LogChoice { job: job.key(), alloc: params.alloc.clone(), task: params.task.clone() };
        let previous = Params { alloc: LogChoice::PREVIOUS.to_owned(), task: params.task.clone(), ..Params::of_job(job) };
        let latest = site.logs(choice);
        let has_previous = latest.value.iter().flat_map(|it| &it.allocations).any(|it| it.has_ended());
        html! {
            div.heading {
                h1 { "Logs of " (parts::job_link(job)) }
                (parts::health(job))
                div.buttons { @if has_previous { a.button href=(previous.at("/logs")) { "Previous allocation" } } }
            }
            @if let Some(why) = job.why.as_ref().filter(|_| job.is_down) { (notice(Tone::Bad, html! { (why) })) }
            (page.show(&latest, "its logs", |_, logs| html! {
                section #logs .card aria-label="Logs" {
                    (parts::filter_form("/logs", params, "Search the lines", choices(params, logs)))
                    @match &logs.shown {
                        Ok(shown) => (streams(job, params, shown)),
                        Err(why) => p.empty { "There is no log to show: " (why) "." },
                    }
                }
            }))
        }
    })
}

fn choices(params: &Params, logs: &Logs) -> Markup {
    let shown = logs.shown.as_ref().ok();
    let tasks = Vec::from_iter(
        shown.iter().flat_map(|it| &it.alloc.task_states).filter(|it| it.1.started_at.is_some()),
    );
    html! {
        (parts::hidden(&[("id", &params.id), ("namespace", &params.namespace)]))
        select #by-alloc name="alloc" aria-label="Allocation" {
            option value="" { "The failing or newest allocation" }
            option value=(LogChoice::PREVIOUS) selected[params.alloc == LogChoice::PREVIOUS] { "The one that ended last" }
            @for it in logs.allocations.iter().take(ALLOCATIONS_OFFERED) {
                option value=(short_id(&it.id)) selected[params.alloc == short_id(&it.id)] {
                    (short_id(&it.id)) " · " (it.slot_name()) " · version " (it.job_version) " · " (AllocationState::of(it).as_str())
                }
            }
        }
        @if tasks.len() > 1 {
            select #by-task name="task" aria-label="Task" {
                @for (name, _) in tasks { option value=(name) selected[shown.is_some_and(|it| it.task == *name)] { (name) } }
            }
        }
    }
}

fn streams(job: &JobStatus, params: &Params, ShownLog { alloc, task, log }: &ShownLog) -> Markup {
    let id = short_id(&alloc.id);
    let command =
        format!("trueup logs {} --alloc {id} --both", shell_quote(&job.subject.to_string()));
    html! {
        p.note #whose {
            "Task " strong { (task) } " in " span.commit { (id) } ", version " (alloc.job_version) ", on " (alloc.node_name) ". "
            span.dim { @if alloc.has_ended() { "It has ended." } @else { "New lines appear as they are written." } }
        }
        @if let Some(streams) = &log.streams {
            @for (name, lines) in STREAMS.into_iter().zip(streams).filter(|it| !it.1.is_empty()) { (stream(id, name, lines, params)) }
            @if streams.iter().all(Vec::is_empty) { p.empty { "It has written nothing." } }
            @if log.is_cut { p.note.dim { "This is only the end of the log. " code { (command) } " prints all of it." } }
        } @else {
            p.empty { "This log is not shown, because the task has secrets that are not known here, and so cannot be masked. " code { (command) } " prints it as it is." }
        }
    }
}

fn stream(alloc: &str, name: &str, lines: &[Redacted], params: &Params) -> Markup {
    let search = params.search();
    let found =
        Vec::from_iter(lines.iter().map(|it| &**it).filter(|it| search.finds(|| (*it).to_owned())));
    let shown = &found[found.len().saturating_sub(LINES_SHOWN)..];
    html! {
        h2.stream { (name) @if shown.len() < lines.len() { " " span.dim { (shown.len()) " of " (lines.len()) " lines" } } }
        pre.log id={ (name) ":" (alloc) } tabindex="0" role="region" aria-label=(name) { code { (shown.join("\n")) } }
    }
}
