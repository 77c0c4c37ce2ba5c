//! A plan for a pull request. The user's text appears only as code, where nothing is markup and
//! nobody is mentioned.

use super::lines::{self, Mark};
use crate::cli::output::{count, inert};
use crate::model::short_id;
use crate::plan::{Action, Cause, Fit, Plan, Step};

/// Room for the headline and the note on what was left out.
pub const LEAST_BYTES: usize = 1000;
const NOTE_BYTES: usize = 200;
const LONGEST_TITLE_CHARS: usize = 60;

/// Keeps the summary before any detail, and cuts only between jobs.
pub fn markdown(plan: &Plan, max_bytes: usize) -> String {
    let steps = lines::in_reading_order(plan);
    let owner: String = plan.owner.chars().take(LONGEST_TITLE_CHARS).collect();
    let revision = plan
        .commit
        .as_ref()
        .map(|it| format!(" at {}", code(short_id(&it.id))))
        .unwrap_or_default();
    let mut page = Page { text: String::new(), room: max_bytes.saturating_sub(NOTE_BYTES) };
    page.text =
        format!("### trueup: {}{revision}\n\n**{}.**\n", code(&owner), lines::headline(plan));

    let header =
        "\n| Job | Action | Allocations | Fits | From | File |\n|---|---|---|---|---|---|\n";
    let alerts = |step: &&Step| {
        let items = lines::alerts(step)
            .into_iter()
            .map(|alert| format!("- {}: {}\n", name(step), code(&alert)));
        Some(items.collect::<String>()).filter(|items| !items.is_empty())
    };
    let warnings = plan.warnings.iter().map(|warning| format!("- {}\n", code(warning)));
    let left_out = [
        (page.add(header, steps.iter().map(|step| row(step)), true), "row"),
        (
            page.add(
                "\n**Needs attention**\n\n",
                steps.iter().filter_map(alerts).chain(warnings),
                false,
            ),
            "warning",
        ),
        (page.add("", steps.iter().filter_map(|step| detail(step)), false), "diff"),
    ];
    let parts: Vec<_> =
        left_out.iter().filter(|it| it.0 > 0).map(|(number, noun)| count(*number, noun)).collect();
    if !parts.is_empty() {
        page.text += &format!(
            "\n_Left out to fit {max_bytes} bytes: {}. `trueup plan` shows all._\n",
            parts.join(", ")
        );
    }
    page.text
}

struct Page {
    text: String,
    room: usize,
}

impl Page {
    /// Adds the items that fit, and says how many did not. With `in_order`, none after the first
    /// that does not.
    fn add(
        &mut self,
        mut heading: &str,
        items: impl Iterator<Item = String>,
        in_order: bool,
    ) -> usize {
        let mut left_out = 0;
        for item in items {
            if (in_order && left_out > 0)
                || self.text.len() + heading.len() + item.len() > self.room
            {
                left_out += 1;
            } else {
                self.text.extend([std::mem::take(&mut heading), &item]);
            }
        }
        left_out
    }
}

fn name(step: &Step) -> String {
    code(&step.job.to_string())
}

fn row(step: &Step) -> String {
    let verb = lines::verb(step);
    let action = match (&step.hindrance, step.action) {
        (Some(_), _) => format!("~~{verb}~~ held back"),
        (None, Action::Remove) => format!("**{verb}**"),
        _ => verb.to_owned(),
    };
    let effects: Vec<_> =
        step.effects.iter().map(lines::effect).filter(|words| !words.is_empty()).collect();
    let fits = match step.fit {
        Fit::NotAsked => "",
        Fit::Fits => "yes",
        Fit::Lacking(_) => "**no**",
    };
    let cause = match step.cause {
        Cause::Source => "git",
        Cause::Drift => "**drift**",
        Cause::Retry => "retry",
    };
    format!(
        "| {} | {action} | {} | {fits} | {cause} | {} |\n",
        name(step),
        effects.join("; "),
        code(&step.record.file)
    )
}

fn detail(step: &Step) -> Option<String> {
    let line = |line: lines::Line| {
        // `!` is the only other mark that diff highlighting knows.
        let symbol = if line.mark == Mark::Changed { '!' } else { line.mark.symbol() };
        format!("{symbol} {}{}\n", "  ".repeat(line.depth), inert(&line.text))
    };
    let body: String = lines::fields(step).into_iter().map(line).collect();
    let longest_run = body.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    let summary =
        format!("<summary>{} {}</summary>", lines::verb(step), html_code(&step.job.to_string()));
    (!body.is_empty())
        .then(|| format!("\n<details>{summary}\n\n{fence}diff\n{body}{fence}\n\n</details>\n"))
}

/// Backticks keep the source readable; what they cannot hold in a table goes as HTML.
fn code(text: &str) -> String {
    match inert(text) {
        plain if !plain.trim().is_empty() && !plain.contains(['`', '|', '\\', '<']) => {
            format!("`{plain}`")
        }
        _ => html_code(text),
    }
}

fn html_code(text: &str) -> String {
    let escape = |c: char| match c.is_ascii_punctuation() && !"-./,".contains(c) {
        true => format!("&#{};", u32::from(c)),
        false => c.to_string(),
    };
    format!("<code>{}</code>", inert(text).chars().map(escape).collect::<String>())
}
