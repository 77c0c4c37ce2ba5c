//! Renders the plans of all the sources of a run as one output.

use serde_json::Value;

use super::escape::code;
use super::json::json;
use super::markdown::{MIN_BYTES, markdown, markdown_of_no_plan};
use super::text::{text, text_among_others};
use crate::cli::failures::Failures;
use crate::cli::output::count;
use crate::gitops::redact::ShownPlan;

/// Room for the line that says how many sources were left out.
const NOTE_BYTES: usize = 150;

pub struct Plans {
    /// The owner of the source that the user named.
    pub owner: String,
    pub plans: Vec<ShownPlan>,
    pub failures: Failures,
}

impl Plans {
    fn only(&self) -> Option<&ShownPlan> {
        self.plans.first().filter(|_| !self.failures.has_several_sources)
    }

    pub fn text(&self) -> String {
        self.only().map_or_else(|| self.plans.iter().map(text_among_others).collect(), text)
    }

    /// With several sources, each list has the entries of all, and each entry says whose it is.
    pub fn json(&self) -> Value {
        if let Some(only) = self.only() {
            return json(only);
        }
        let mut all = json(&ShownPlan::default());
        for (plan, own) in self.plans.iter().map(|it| (it, json(it))) {
            for (name, value) in own.as_object().into_iter().flatten() {
                match (&mut all[name], value) {
                    (Value::Array(list), Value::Array(items)) => {
                        list.extend(items.iter().cloned().map(|mut item| {
                            item.as_object_mut()
                                .map(|it| it.insert("owner".into(), serde_json::json!(plan.owner)));
                            item
                        }))
                    }
                    (total, _) if name == "unchanged" => {
                        *total = serde_json::json!(
                            total.as_u64().unwrap_or(0) + value.as_u64().unwrap_or(0)
                        )
                    }
                    (total, _) => *total = value.clone(),
                }
            }
        }
        let planned =
            self.plans.iter().map(|it| serde_json::json!({"owner": it.owner, "exit_code": 0}));
        let failed = self
            .failures
            .list
            .iter()
            .map(|(owner, exit)| serde_json::json!({"owner": owner, "exit_code": exit.code()}));
        (all["owner"], all["sources"]) =
            (serde_json::json!(self.owner), planned.chain(failed).collect());
        all
    }

    /// Failures come first, and sources without news are only named. What a short plan leaves of its share
    /// of the room goes to the longer ones.
    pub fn markdown(&self, max_bytes: usize) -> String {
        if let Some(only) = self.only() {
            return markdown(only, max_bytes);
        }
        let (changed, quiet): (Vec<_>, Vec<_>) = self
            .plans
            .iter()
            .partition(|it| it.changes().next().is_some() || !it.warnings.is_empty());
        let mut room = max_bytes.saturating_sub(NOTE_BYTES);
        let mut take = |part: String| {
            Some(part + "\n").filter(|it| it.len() <= room).inspect(|it| room -= it.len())
        };
        let mut parts = Vec::from_iter(
            self.failures
                .list
                .iter()
                .map(|(owner, exit)| take(markdown_of_no_plan(owner, exit.code()))),
        );
        let names =
            Vec::from_iter(quiet.iter().map(|it| code(&it.for_the_public().owner))).join(", ");
        let last = (!quiet.is_empty()).then(|| take(format!("**No changes** in {names}.\n")));
        let mut by_size =
            Vec::from_iter(changed.iter().map(|it| markdown(it, max_bytes).len()).zip(0..));
        by_size.sort_unstable();
        let mut sections = vec![None; changed.len()];
        for (done, (_, nth)) in by_size.into_iter().enumerate() {
            let share = (room / (changed.len() - done)).max(MIN_BYTES / 2);
            sections[nth] = Some(markdown(changed[nth], share.saturating_sub(1)) + "\n")
                .filter(|it| it.len() <= room)
                .inspect(|it| room -= it.len());
        }
        parts.extend(sections);
        let left_out = parts.iter().filter(|it| it.is_none()).count();
        let note = (left_out > 0).then(|| {
            format!(
                "_Left out to fit the size limit: {}. `trueup plan` shows all._\n",
                count(left_out, "source")
            )
        });
        parts.into_iter().chain([last.flatten(), note]).flatten().collect()
    }
}
