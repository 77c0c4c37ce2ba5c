//! A plan for a terminal or a log.

use console::{Style, style};

use super::lines::{self, Line, Mark};
use super::shown;
use crate::cli::output::inert;
use crate::plan::{Plan, Secrets};

pub fn text(plan: &Plan, secrets: &Secrets) -> String {
    let plan = &shown::for_a_log(plan, secrets);
    let mut out = String::new();
    for step in lines::in_reading_order(plan) {
        let mark = Mark::of(step);
        let title =
            format!("{} {} {}", mark.symbol(), lines::verb(step), inert(&step.job.to_string()));
        let place = [&*step.record.file, lines::origin(step)].join(", ");
        let place = format!("({})", inert(place.trim_end_matches(", ")));
        out += &format!("{} {}\n", color(mark).bold().apply_to(title), style(place).dim());
        let alerts =
            lines::alerts(step).into_iter().map(|text| Line { mark: Mark::Alert, depth: 0, text });
        let effects =
            lines::effects(step).into_iter().map(|text| Line { mark: Mark::None, depth: 0, text });
        for Line { mark, depth, text } in alerts.chain(effects).chain(lines::fields(step)) {
            let line = format!("{} {}", mark.symbol(), inert(&text));
            out += &format!("  {}{}\n", "  ".repeat(depth), color(mark).apply_to(line));
        }
        out.push('\n');
    }
    out + &format!("{}.\n", style(lines::headline(plan)).bold())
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
