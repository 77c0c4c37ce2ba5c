//! Graphs of CPU and memory against their limits. A stretch without figures is shaded, and never drawn as zero.

use maud::{Markup, html};

use crate::dashboard::feed::Latest;
use crate::dashboard::pages::parts::card;
use crate::dashboard::read::usage::{JobUsage, Series};
use crate::gitops::text::rough_duration;
use crate::gitops::usage::CpuAndMemory;
use crate::model::{Nanos, Time};

const TASKS_SHOWN: usize = 24;
const SHORTEST_SPAN: Nanos = Nanos::from_secs(30);
const WIDTH: f64 = 300.0;
const HEIGHT: f64 = 60.0;
/// The room above the limit or the peak.
const HEADROOM: f64 = 1.08;

type Quantity = (&'static str, &'static str, fn(&CpuAndMemory) -> f64);
const QUANTITIES: [Quantity; 2] =
    [("CPU", "MHz", |it| it.mhz), ("Memory", "MiB", CpuAndMemory::mebibytes)];

pub fn section(latest: &Latest<JobUsage>) -> Markup {
    let Some((usage, total)) = latest.value.as_ref().and_then(|it| Some((it, it.total.as_ref()?)))
    else {
        return html! {};
    };
    let (first, last) = (total.points.front().map(|it| it.0), total.points.back().map(|it| it.0));
    let (Some(first), Some(last)) = (first, last) else { return html! {} };
    let span = (last - first).max(SHORTEST_SPAN);
    let figures = |series: &Series| {
        html! {
            @for it in QUANTITIES { (figure(series, it, last, span)) }
            @if let Err(why) = &series.now.used { p.dim.unknown { "Unknown, because " (why) "." } }
        }
    };
    let content = html! {
        div #total .usage.large { h3 { "The job" } (figures(total)) }
        @for ((task, slot, id), series) in usage.tasks.iter().take(TASKS_SHOWN) {
            div.usage id={ "usage:" (id) (task) } { h3 { (task) " " div.kind { (slot) " " (id) } } (figures(series)) }
        }
        p.note.dim {
            "The last " (rough_duration(span)) ", measured while this page is open. The dashed line is the limit."
            @if usage.tasks.len() > TASKS_SHOWN { " The job has " (usage.tasks.len() - TASKS_SHOWN) " more tasks, which its total includes." }
        }
    };
    card("usage", "CPU and memory", content)
}

fn figure(series: &Series, (name, unit, amount): Quantity, end: Time, span: Nanos) -> Markup {
    let limit = amount(&series.now.given);
    let points =
        Vec::from_iter(series.points.iter().map(|(at, it)| (*at, it.as_ref().map(amount))));
    let top = points.iter().filter_map(|it| it.1).fold(limit.max(1.0), f64::max) * HEADROOM;
    let x =
        |at: Time| WIDTH * (1.0 - (end - at).to_std().as_secs_f64() / span.to_std().as_secs_f64());
    let y = |value: f64| HEIGHT * (1.0 - value / top);
    let now = series.now.used.as_ref().ok().map(amount);
    let words = match now {
        Some(used) if used > 0.0 && used < 0.1 => "<0.1".to_owned(),
        Some(used) if used > 0.0 && used < 9.95 => format!("{used:.1}"),
        Some(used) => format!("{used:.0}"),
        None => "unknown".to_owned(),
    };
    let (mut drawn, mut left) = (Vec::new(), None);
    for run in points.chunk_by(|a, b| a.1.is_some() == b.1.is_some()) {
        let (from, to) = (left.unwrap_or(x(run[0].0) - 2.0), x(run[run.len() - 1].0));
        left = Some(to);
        let line = String::from_iter(
            run.iter().filter_map(|(at, it)| Some(format!("L{:.1} {:.1}", x(*at), y((*it)?)))),
        );
        drawn.push(match run[0].1.map(y) {
            Some(start) => html! {
                path.area d=(format!("M{from:.1} {HEIGHT}V{start:.1}{line}V{HEIGHT}z")) {}
                path.line d=(format!("M{from:.1} {start:.1}{line}")) {}
            },
            None => html! { path.gap d=(format!("M{from:.1} 0H{to:.1}V{HEIGHT}H{from:.1}z")) { title { "unknown" } } },
        });
    }
    html! {
        figure {
            figcaption { span.dim { (name) } span.number { b { (words) } @if limit > 0.0 { " of " (format!("{limit:.0}")) " " (unit) } } }
            svg.chart viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) preserveAspectRatio="none" aria-hidden="true" {
                @for it in drawn { (it) }
                @if limit > 0.0 { path.limit d=(format!("M0 {:.1}H{WIDTH}", y(limit))) {} }
            }
        }
    }
}
