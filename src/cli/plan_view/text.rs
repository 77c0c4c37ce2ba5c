//! Renders a plan as text for a terminal or a log.

use console::{Style, style};

use super::lines::{self, Line, Mark};
use super::variables;
use crate::cli::output::inert;
use crate::gitops::plan::{Action, Plan};
use crate::gitops::redact;
use crate::model::Secrets;

pub fn text(plan: &Plan, secrets: &Secrets) -> String {
    let plan = &redact::for_a_log(plan, secrets);
    let mut out = String::new();
    let alert = |text| Line { mark: Mark::Alert, depth: 0, text };
    for step in lines::in_reading_order(plan) {
        let place = [&*step.record.file, lines::origin(step)].join(", ");
        let effects =
            lines::effects(step).into_iter().map(|text| Line { mark: Mark::None, depth: 0, text });
        let body =
            lines::alerts(step).into_iter().map(alert).chain(effects).chain(lines::fields(step));
        out += &entry(
            step.action,
            &format!("{} {}", lines::verb(step), step.job),
            place.trim_end_matches(", "),
            body,
        );
    }
    for change in lines::variable_changes(plan) {
        let blocked = lines::blocked(change.blocked_by.as_ref(), &change.name());
        let body = blocked.map(alert).into_iter().chain(variables::keys(change));
        out += &entry(
            change.action,
            &format!("{} {}", variables::verb(change), change.name()),
            &change.record.file,
            body,
        );
    }
    out + &format!("{}.\n", style(lines::headline(plan)).bold())
}

fn entry(action: Action, title: &str, place: &str, body: impl Iterator<Item = Line>) -> String {
    let mark = Mark::of(action);
    let title = color(mark).bold().apply_to(format!("{} {}", mark.symbol(), inert(title)));
    let mut out = format!("{title} {}\n", style(format!("({})", inert(place))).dim());
    for Line { mark, depth, text } in body {
        let line = format!("{} {}", mark.symbol(), inert(&text));
        out += &format!("  {}{}\n", "  ".repeat(depth), color(mark).apply_to(line));
    }
    out + "\n"
}

fn color(mark: Mark) -> Style {
    match mark {
        Mark::None => Style::new(),
        Mark::Added => Style::new().green(),
        Mark::Removed => Style::new().red(),
        Mark::Changed => Style::new().yellow(),
        Mark::Alert => Style::new().magenta().bold(),
    }
}
