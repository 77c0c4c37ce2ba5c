//! The small things that several pages show. A state always has a shape and a word beside its colour.

use maud::{Markup, Render, html};

use super::params::Params;
use crate::gitops::reconcile::Health;
use crate::gitops::status::JobStatus;
use crate::gitops::sync::SyncState;
use crate::gitops::text::{rough_duration, timestamp};
use crate::model::{Time, short_id};

#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Good,
    Busy,
    Warn,
    Bad,
    Idle,
}

impl Tone {
    const ALL: [Self; 5] = [Self::Good, Self::Busy, Self::Warn, Self::Bad, Self::Idle];

    pub fn class(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Busy => "busy",
            Self::Warn => "warn",
            Self::Bad => "bad",
            Self::Idle => "idle",
        }
    }

    fn shape(self) -> &'static str {
        match self {
            Self::Good => "M8 1.75a6.25 6.25 0 1 0 .01 0M5.3 8.2l1.9 1.9 3.5-3.9",
            Self::Busy => "M14.25 8A6.25 6.25 0 1 1 12.1 3.3M12.6 .9v2.9H9.7",
            Self::Warn => "M8 2l6.5 11.6h-13zM8 6.6v3M8 11.5v.1",
            Self::Bad => {
                "M5.4 1.75h5.2l3.65 3.65v5.2l-3.65 3.65H5.4L1.75 10.6V5.4zM5.9 5.9l4.2 4.2M10.1 5.9l-4.2 4.2"
            }
            Self::Idle => "M8 1.75a6.25 6.25 0 1 0 .01 0M5.3 8h5.4",
        }
    }

    pub fn of_health(health: Health) -> Self {
        match health {
            _ if health.is_good() => Self::Good,
            _ if health.is_bad() => Self::Bad,
            Health::Progressing => Self::Busy,
            Health::Unknown => Self::Warn,
            _ => Self::Idle,
        }
    }

    pub fn of_job(job: &JobStatus) -> Self {
        if job.is_down { Self::Bad } else { Self::of_health(job.health) }
    }
}

pub fn icons() -> Markup {
    html! {
        svg.sprite aria-hidden="true" {
            @for it in Tone::ALL { symbol id={ "i-" (it.class()) } viewBox="0 0 16 16" { path d=(it.shape()) {} } }
        }
    }
}

pub fn icon(tone: Tone) -> Markup {
    html! { svg.icon aria-hidden="true" { use href={ "#i-" (tone.class()) } {} } }
}

pub fn badge(tone: Tone, word: &str) -> Markup {
    html! { span.badge.(tone.class()) { (icon(tone)) (word) } }
}

pub fn notice(tone: Tone, content: impl Render) -> Markup {
    html! { div.notice.(tone.class()) { (icon(tone)) div { (content) } } }
}

pub fn health(job: &JobStatus) -> Markup {
    badge(Tone::of_job(job), job.health.as_str())
}

pub fn sync(job: &JobStatus) -> Markup {
    let tone = match job.sync {
        SyncState::InSync => Tone::Good,
        SyncState::Pending | SyncState::Removing => Tone::Busy,
        SyncState::Unmanaged => Tone::Idle,
        _ => Tone::Warn,
    };
    badge(tone, job.sync.as_str())
}

/// A message for a terminal has its commands between backticks.
pub fn sentence(text: &str) -> Markup {
    let parts = Vec::from_iter(text.split('`'));
    html! {
        @if parts.len() % 2 == 0 { (text) } @else {
            @for (nth, it) in parts.iter().enumerate() { @if nth % 2 == 1 { code { (it) } } @else { (it) } }
        }
    }
}

pub fn ago(at: Time) -> Markup {
    html! { time datetime=(timestamp(at)) title=(timestamp(at)) { (rough_duration(Time::now() - at)) " ago" } }
}

pub fn job_link(job: &JobStatus) -> Markup {
    html! { a.name href=(Params::of_job(job).at("/job")) { (job.subject) } }
}

pub fn commit_link(id: &str, url: Option<String>) -> Markup {
    html! {
        @match url {
            Some(url) => a.commit href=(url) rel="noreferrer" { (short_id(id)) },
            None => span.commit { (short_id(id)) },
        }
    }
}

/// `search` says what the box searches. `more` has the form's other fields.
pub fn filter_form(path: &str, params: &Params, search: &str, more: Markup) -> Markup {
    html! {
        form #filter .filters action=(path) role="search" {
            input #q type="search" name="q" value=(params.q) placeholder=(search) aria-label=(search) aria-keyshortcuts="/" autocomplete="off";
            (more)
            button.without-script { "Filter" }
        }
    }
}

pub fn hidden(fields: &[(&str, &str)]) -> Markup {
    html! { @for (name, value) in fields.iter().filter(|it| !it.1.is_empty()) { input type="hidden" name=(name) value=(value); } }
}

/// The chosen value is offered even if it is not among the `values`.
pub fn select<'a>(
    name: &str,
    all: &str,
    chosen: &'a str,
    values: impl Iterator<Item = &'a str>,
) -> Markup {
    const MAX_OPTIONS: usize = 200;
    let mut values = Vec::from_iter(values.take(MAX_OPTIONS));
    if !chosen.is_empty() && !values.contains(&chosen) {
        values.push(chosen);
    }
    html! {
        @if values.len() > 1 || !chosen.is_empty() {
            select id={ "by-" (name) } name=(name) aria-label=(name) {
                option value="" { (all) }
                @for it in values { option value=(it) selected[it == chosen] { (it) } }
            }
        }
    }
}

/// One page of a long list, and the links to its neighbours.
pub struct Paging {
    pub range: std::ops::Range<usize>,
    page: usize,
    total: usize,
}

impl Paging {
    const ROWS: usize = 100;

    pub fn new(params: &Params, total: usize) -> Self {
        let page = params.page.min(total.saturating_sub(1) / Self::ROWS);
        Self { range: page * Self::ROWS..total.min((page + 1) * Self::ROWS), page, total }
    }

    pub fn links(&self, params: &Params, path: &str) -> Markup {
        let at = |page| Params { page, ..params.clone() }.at(path);
        html! {
            @if self.total > Self::ROWS {
                nav.paging aria-label="More rows" {
                    span { (self.range.start + 1) " to " (self.range.end) " of " (self.total) }
                    @if self.page > 0 { a.button rel="prev" href=(at(self.page - 1)) { "Previous" } }
                    @if self.range.end < self.total { a.button rel="next" href=(at(self.page + 1)) { "Next" } }
                }
            }
        }
    }
}

/// On a phone each row becomes a card, and a cell with `data-label` gets that before it.
pub fn table(class: &str, titles: &[&str], rows: Markup) -> Markup {
    html! {
        table.(class) {
            thead { tr { @for it in titles { th scope="col" { (it) } } } }
            tbody { (rows) }
        }
    }
}

pub fn card(id: &str, title: &str, content: Markup) -> Markup {
    html! { section.card id=(id) { h2 { (title) } (content) } }
}
