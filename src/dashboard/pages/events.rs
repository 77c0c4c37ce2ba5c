//! The timeline, newest first.

use maud::{Markup, html};

use super::frame::Page;
use super::params::Params;
use super::parts::{self, Paging, Tone, ago, badge, notice, table};
use crate::api::{EventKind, LoggedEvent};
use crate::dashboard::read::cluster::Cluster;
use crate::dashboard::read::events::History;
use crate::dashboard::site::Site;
use crate::gitops::text::timestamp;
use crate::model::{DEFAULT_NAMESPACE, JobKey};

pub fn events(site: &Site, params: &Params) -> Page {
    let (mut page, cluster) = (Page::new("/events", "Events"), site.cluster().value);
    let cluster = cluster.as_deref();
    let job = cluster.and_then(|it| it.find(&params.namespace, &params.id));
    let named = || {
        JobKey::new(
            Some(&*params.namespace).filter(|it| !it.is_empty()).unwrap_or(DEFAULT_NAMESPACE),
            &params.id,
        )
    };
    let key = (!params.id.is_empty()).then(|| job.map_or_else(named, |it| it.key()));
    let body = html! {
        div.heading {
            h1 { "Events" @if key.is_some() { " of " @if let Some(job) = job { (parts::job_link(job)) } @else { (params.id) } } }
            div.buttons { @if key.is_some() { a.button href="/events" { "All events" } } }
        }
        (page.show(&site.history(), "the events", |_, history| list(site, cluster, params, key.as_ref(), history)))
    };
    page.with(body)
}

fn list(
    site: &Site,
    cluster: Option<&Cluster>,
    params: &Params,
    job: Option<&JobKey>,
    history: &History,
) -> Markup {
    let (search, redactor) = (params.search(), &site.target.redactor);
    let words =
        |it: &LoggedEvent| [it.subject(), it.message.to_string()].map(|it| redactor.redact(it));
    let wanted = Vec::from_iter(history.events.iter().filter(|it| {
        (params.kind.is_empty() || it.kind.as_str() == params.kind)
            && job.is_none_or(|job| {
                it.job().is_some_and(|own| {
                    own == *job
                        || own.namespace == job.namespace && own.id == *redactor.redact(&job.id)
                })
            })
            && search.finds(|| words(it).map(|it| it.to_string()).join(" "))
    }));
    let paging = Paging::new(params, wanted.len());
    let more = html! {
        (parts::hidden(&[("id", &params.id), ("namespace", &params.namespace)]))
        (parts::select("kind", "All kinds", &params.kind, EventKind::ALL.into_iter().map(|it| it.as_str())))
    };
    let row = |it: &LoggedEvent| {
        let ([subject, message], job) =
            (words(it), it.job().and_then(|key| cluster?.find(&key.namespace, &key.id)));
        html! {
            tr {
                td.number.when { (timestamp(it.time).replace('T', " ").trim_end_matches('Z')) " " span.dim { (ago(it.time)) } }
                td { @if it.is_bad() { (badge(Tone::Bad, it.kind.as_str())) } @else { span.tag { (it.kind.as_str()) } } }
                th scope="row" { @if let Some(job) = job { (parts::job_link(job)) } @else { (subject) } }
                td.text { (parts::sentence(&message)) }
                td.link { @if let Some(job) = job.filter(|_| it.is_bad()) { a href=(Params { alloc: allocation_in(&it.message).to_owned(), ..Params::of_job(job) }.at("/logs")) { "Logs" } } }
            }
        }
    };
    html! {
        @if let Some(why) = &history.gap { (notice(Tone::Warn, html! { "Some events are not shown: " (why) })) }
        section #events .card aria-label="Events" {
            (parts::filter_form("/events", params, "Search the events", more))
            @if wanted.is_empty() {
                p.empty { @if history.events.is_empty() { "Nothing has happened yet." } @else { "No event matches." } }
            } @else {
                (table("events", &["Time (UTC)", "Kind", "About", "What happened", ""], html! { @for it in &wanted[paging.range.clone()] { (row(it)) } }))
                (paging.links(params, "/events"))
            }
        }
    }
}

/// An event names its allocation only in its message. The result is empty if it names none.
fn allocation_in(message: &str) -> &str {
    let id = message.rsplit_once("allocation ").and_then(|it| it.1.get(..8));
    id.filter(|it| it.chars().all(|it| it.is_ascii_hexdigit())).unwrap_or_default()
}
