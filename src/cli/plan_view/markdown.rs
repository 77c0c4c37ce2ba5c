//! Renders a plan as Markdown for a pull request, within a size limit.

use std::collections::BTreeMap;

use super::escape::{code, fenced, html_code};
use crate::cli::output::{count, inert};
use crate::gitops::plan::{Action, Cause, Fit, Plan, Risk, Step};
use crate::gitops::plan_text::{self, Mark};
use crate::gitops::redact::ShownPlan;
use crate::model::short_id;

/// The smallest size limit, which leaves room for the headline and the note on what was left out.
pub const MIN_BYTES: usize = 1000;
const NOTE_BYTES: usize = 170;
const MAX_TITLE_CHARS: usize = 60;
/// Rows and diffs beyond about a screenful are folded away, and names beyond it are only counted.
const MAX_VISIBLE: usize = 15;
const TABLE_HEADER: &str =
    "\n| Job | Action | Allocations | Fits | From | File |\n|---|---|---|---|---|---|\n";

fn title(owner: &str) -> String {
    format!("### trueup: {}", code(&String::from_iter(owner.chars().take(MAX_TITLE_CHARS))))
}

/// The comment for a plan that failed. It quotes no error, because that could hold a value which
/// only the log may show.
pub fn markdown_of_no_plan(owner: &str, exit_code: u8) -> String {
    format!(
        "{}\n\n**No plan could be made** (exit code {exit_code}). The pipeline's log says why.\n",
        title(owner)
    )
}

/// To fit `max_bytes`, this drops details before the summary, and cuts only between jobs.
pub fn markdown(plan: &ShownPlan, max_bytes: usize) -> String {
    let plan = &plan.for_the_public();
    let steps = plan_text::in_reading_order(plan);
    let at = plan.commit.as_ref().map(|it| format!(" at {}", code(short_id(&it.id))));
    let text = format!(
        "{}{}\n\n**{}.**\n",
        title(&plan.owner),
        at.unwrap_or_default(),
        plan_text::headline(plan)
    );
    let mut page = Page { text, room: max_bytes.saturating_sub(NOTE_BYTES) };

    // Each part leaves some room to the next, so that a flood of warnings hides no job.
    let mut left_out = Vec::new();
    let warnings = page.add(("\n", ""), attention(plan, &steps), page.left() / 2);
    left_out.push((warnings, "warning"));
    let mut visible = Vec::from_iter(steps.iter().map(|it| row(it)));
    let is_alone = visible.len() == 1;
    let folded = visible.split_off(visible.len().min(MAX_VISIBLE));
    let around = if folded.is_empty() {
        ("", "")
    } else {
        ("\n<details><summary>Diffs</summary>\n", "\n</details>\n")
    };
    let mut rows = page.add((TABLE_HEADER, ""), visible, page.left());
    let more = format!(
        "\n<details><summary>{}</summary>\n{TABLE_HEADER}",
        count(folded.len(), "more change")
    );
    let room = if rows == 0 { page.left() * 3 / 4 } else { 0 };
    rows += page.add((&more, "\n</details>\n"), folded, room);
    left_out.push((rows, "row"));
    let diffs = steps.iter().filter_map(|step| detail(step, is_alone));
    left_out.push((page.add(around, diffs, page.left()), "diff"));

    let parts = Vec::from_iter(left_out.iter().filter(|it| it.0 > 0).map(|it| count(it.0, it.1)));
    if !parts.is_empty() {
        let parts = parts.join(", ");
        page.text +=
            &format!("\n_Left out to fit the size limit: {parts}. `trueup plan` shows all._\n");
    }
    page.text
}

struct Page {
    text: String,
    room: usize,
}

impl Page {
    fn left(&self) -> usize {
        self.room.saturating_sub(self.text.len())
    }

    /// Adds the items that fit in `room` between an opening and a closing. Returns how many did not
    /// fit.
    fn add(
        &mut self,
        (open, close): (&str, &str),
        items: impl IntoIterator<Item = String>,
        room: usize,
    ) -> usize {
        let (mut body, mut left_out) = (String::new(), 0);
        for item in items {
            match open.len() + body.len() + item.len() + close.len() <= room {
                true => body += &item,
                false => left_out += 1,
            }
        }
        if !body.is_empty() {
            self.text.extend([open, &body, close]);
        }
        left_out
    }
}

fn name(step: &Step) -> String {
    code(&step.key.to_string())
}

/// Gives one line for each removal, block or risk, with the jobs that it concerns.
fn attention(plan: &Plan, steps: &[&Step]) -> Vec<String> {
    let mut jobs = BTreeMap::<(u8, String), Vec<String>>::new();
    let mut note =
        |rank, words: String, subject: String| jobs.entry((rank, words)).or_default().push(subject);
    for step in steps {
        match plan_text::blocked(step) {
            Some(why) => note(1, format!("**Held back** ({})", code(&why)), name(step)),
            None if step.action == Action::Remove => note(0, "**Removes**".into(), name(step)),
            None => {}
        }
        if plan_text::makes_way(step).is_some() {
            note(3, "**Downtime**, as it is stopped first to make way".into(), name(step));
        }
        if let Fit::Unplaceable(why) = plan_text::fit(step) {
            note(2, format!("**Does not fit** ({})", code(why)), name(step));
        }
        for risk in plan_text::risks(step) {
            let (rank, words, detail) = match risk {
                Risk::DeletesStickyData => (0, "**Sticky data is deleted**", None),
                Risk::LeavesStickyData { group } => {
                    (0, "**Sticky data is left behind**", Some(code(group)))
                }
                Risk::LeavesVolume { volume } => {
                    (0, "**Data is left behind** on a volume", Some(code(volume)))
                }
                Risk::Moves { from, leaves, .. } if leaves.is_empty() => (
                    4,
                    "**Moves** to another node",
                    Some(format!("from {}", code(&from.join(", ")))),
                ),
                Risk::Moves { leaves, .. } => (
                    0,
                    "**Data is left behind**, as it moves to another node",
                    Some(code(&leaves.join(", "))),
                ),
                Risk::Downtime { cure, .. } => (
                    3,
                    "**Downtime**, as nothing runs while it is replaced",
                    cure.map(|it| format!("to avoid that, {it}")),
                ),
                Risk::StaticPort { port, .. } => (
                    4,
                    "**Downtime**, as a static port must be freed first",
                    Some(format!("port {port}")),
                ),
                Risk::ChangesType => (3, "**Downtime**, as its type changes", None),
                Risk::NoHealthCheck { .. } => {
                    (5, "**No health check**, so running counts as healthy", None)
                }
                Risk::VolumeInAllocation { volume } => (
                    0,
                    "**Data is lost in a rollout**, as a volume is a folder of the allocation",
                    Some(code(volume)),
                ),
                Risk::ValueCutShort { variable } => (
                    2,
                    "**A value is cut short** at a `#` in an env template",
                    Some(code(variable)),
                ),
                Risk::ConstraintOnText { attribute } => {
                    (2, "**A constraint compares plain text**", Some(code(attribute)))
                }
                Risk::ReachesHost { by, .. } => (5, "**Reaches the host**", Some(by.to_string())),
                Risk::MutableTag { image } => {
                    (6, "**Mutable tag**, which can change without a commit", Some(code(image)))
                }
            };
            note(
                rank,
                words.into(),
                name(step) + &detail.map(|it| format!(" ({it})")).unwrap_or_default(),
            );
        }
    }
    let line = |((_, words), mut names): ((u8, String), Vec<String>)| {
        names.dedup();
        let more = names.split_off(names.len().min(MAX_VISIBLE)).len();
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        format!("- {words}: {}{more}\n", names.join(", "))
    };
    let warnings =
        plan.warnings.iter().map(|warning| format!("- **Warning**: {}\n", code(warning)));
    jobs.into_iter().map(line).chain(warnings).collect()
}

fn action(verb: &str, is_blocked: bool) -> String {
    match verb {
        _ if is_blocked => format!("~~{verb}~~ held back"),
        "remove" => format!("**{verb}**"),
        _ => verb.to_owned(),
    }
}

fn row(step: &Step) -> String {
    let action = action(plan_text::verb(step), step.blocked_by.is_some());
    let effects: Vec<_> = plan_text::group_effects(step)
        .iter()
        .map(plan_text::effect)
        .filter(|words| !words.is_empty())
        .collect();
    let fits = match plan_text::fit(step) {
        Fit::NotChecked => "",
        Fit::Fits => "yes",
        Fit::Unplaceable(_) => "**no**",
    };
    let cause = match step.cause {
        Cause::Source => "git",
        Cause::Drift => "**drift**",
        Cause::Retry => "retry",
    };
    let (name, effects, file) = (name(step), effects.join("; "), code(&step.file));
    format!("| {name} | {action} | {effects} | {fits} | {cause} | {file} |\n")
}

fn detail(step: &Step, is_alone: bool) -> Option<String> {
    let line = |line: plan_text::Line| {
        // `!` is the only other mark that diff highlighting knows.
        let symbol = if line.mark == Mark::Changed { '!' } else { line.mark.symbol() };
        format!("{symbol} {}{}\n", "  ".repeat(line.depth), inert(&line.text))
    };
    let body: String = plan_text::details(step).into_iter().map(line).collect();
    let open = if is_alone && body.lines().count() <= 2 * MAX_VISIBLE { " open" } else { "" };
    let summary = format!(
        "<summary>{} {}</summary>",
        plan_text::verb(step),
        html_code(&step.key.to_string())
    );
    (!body.is_empty())
        .then(|| format!("\n<details{open}>{summary}\n\n{}\n</details>\n", fenced("diff", &body)))
}
