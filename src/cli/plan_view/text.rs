//! Renders a plan as text for a terminal or a log.

use console::{Style, style};

use super::lines::{self, Line, Mark};
use crate::cli::output::inert;
use crate::gitops::plan::Action;
use crate::gitops::redact::ShownPlan;

pub fn text(plan: &ShownPlan) -> String {
    let mut out = String::new();
    let alert = |text| Line { mark: Mark::Alert, depth: 0, text };
    for step in lines::in_reading_order(plan) {
        let place = [&*step.file, lines::origin(step)].join(", ");
        let effects =
            lines::effects(step).into_iter().map(|text| Line { mark: Mark::None, depth: 0, text });
        let body =
            lines::alerts(step).into_iter().map(alert).chain(effects).chain(lines::details(step));
        out += &entry(
            step.action,
            &format!("{} {}", lines::verb(step), step.key),
            place.trim_end_matches(", "),
            body,
        );
    }
    out + &format!("{}.\n", style(lines::headline(plan)).bold())
}

/// With its source's name above it. A source that has nothing at all is left out.
pub fn text_among_others(plan: &ShownPlan) -> String {
    if plan.steps.is_empty() && plan.unchanged == 0 {
        return String::new();
    }
    format!(
        "{}\n\n{}\n",
        style(format!("Source {}", inert(&plan.owner))).bold().underlined(),
        text(plan)
    )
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
