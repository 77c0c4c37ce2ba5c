//! Renders a plan as text for a terminal or a log.

use console::{Style, style};

use crate::cli::output::inert;
use crate::gitops::plan::Action;
use crate::gitops::plan_text::{self, Line, Mark};
use crate::gitops::redact::ShownPlan;

pub fn text(plan: &ShownPlan) -> String {
    let mut out = String::new();
    for step in plan_text::in_reading_order(plan) {
        let place = [&*step.file, plan_text::origin(step)].join(", ");
        out += &entry(
            step.action,
            &format!("{} {}", plan_text::verb(step), step.key),
            place.trim_end_matches(", "),
            plan_text::body(step).into_iter(),
        );
    }
    out + &format!("{}.\n", style(plan_text::headline(plan)).bold())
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
