//! Values that must not be shown, and finding them in text.

mod names;
mod shapes;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::{Bound, Range};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use names::is_secret_name;
pub use shapes::Prose;

use super::Job;

pub const MASK: &str = "(sensitive)";

/// A shorter value counts only as a word of its own, or it would mask parts of ordinary ones.
const SHORTEST_ANYWHERE: usize = 4;
/// A shorter value under a secret-like name is hidden there, and not looked for elsewhere.
const SHORTEST_FOLLOWED: usize = 6;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Secrets {
    /// From sensitive variables, and computed from them.
    declared: Values,
    /// Found under secret-like names.
    named: Values,
    /// From `NOMAD_VAR_*`, and computed from it. Only [`Secrets::of_the_public`] hides them.
    supplied: Values,
}

impl std::fmt::Debug for Secrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(MASK)
    }
}

impl Secrets {
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        Self { declared: Values::new(values), ..Self::default() }
    }

    pub fn with_supplied(self, values: impl IntoIterator<Item = String>) -> Self {
        Self { supplied: Values::new(values), ..self }
    }

    pub fn extend(&mut self, more: &Self) {
        self.declared.0.extend(more.declared.0.iter().cloned());
        self.named.0.extend(more.named.0.iter().cloned());
        self.supplied.0.extend(more.supplied.0.iter().cloned());
    }

    /// Adds what a job has under secret-like names, so that it is hidden in a task's log too.
    pub fn learn_from(&mut self, job: &Job) {
        let (mut found, mut public) = (Vec::new(), vec![job.id.as_str()]);
        let mut pairs = Vec::from_iter(&job.meta);
        for group in &job.task_groups {
            public.push(&group.name);
            pairs.extend(&group.meta);
            for task in &group.tasks {
                public.extend([task.name.as_str(), &task.driver]);
                public.extend(task.config.get("image").and_then(Value::as_str));
                pairs.extend(task.env.iter().chain(&task.meta));
                task.templates.iter().for_each(|it| named_in_text("", it.data(), &mut found));
                task.config.iter().for_each(|(name, it)| named_in(name, it, &mut found));
            }
        }
        pairs.into_iter().for_each(|(name, text)| named_in_text(name, text, &mut found));
        // With `POSTGRES_PASSWORD = "postgres"`, masking the job's name would give it away.
        found.retain(|value| !public.iter().any(|name| name.contains(value.as_str())));
        self.named.0.extend(Values::new(found).0);
    }

    /// For values that are no part of a job, and that a task may print all the same.
    pub fn hide_in_messages(&mut self, values: impl IntoIterator<Item = String>) {
        self.named.0.extend(Values::new(values.into_iter().filter(|it| is_worth_following(it))).0);
    }

    /// With more values that were found under secret-like names.
    pub fn with_named(&self, values: &[&str]) -> Cow<'_, Self> {
        let values = values.iter().filter(|it| is_worth_following(it)).map(ToString::to_string);
        let (more, mut all) = (Values::new(values).0, Cow::Borrowed(self));
        if !more.is_subset(&self.named.0) {
            all.to_mut().named.0.extend(more);
        }
        all
    }

    /// What to hide besides, where anybody may read. Its text has been through `self` already.
    pub fn of_the_public(&self) -> Self {
        let remains = self.supplied.0.iter().map(|value| self.scrub_as(value, Prose::No));
        let remains = remains.filter(|it| it != MASK).collect::<Vec<_>>();
        Self::new(self.supplied.0.iter().cloned().chain(remains))
    }

    pub fn has_declared(&self) -> bool {
        !self.declared.0.is_empty()
    }

    pub fn is_declared_in(&self, text: &str) -> bool {
        self.declared.places(text).next().is_some()
    }

    /// A message or a line of a log, without the secrets in it.
    pub fn scrub(&self, text: &str) -> String {
        self.scrub_as(text, Prose::Yes)
    }

    pub fn scrub_as(&self, text: &str, prose: Prose) -> String {
        mask_within(text, 0..text.len(), &self.places(text, prose))
    }

    /// Where the secrets in a text are: in order, and apart from each other.
    pub fn places(&self, text: &str, prose: Prose) -> Vec<Range<usize>> {
        let known = self.declared.places(text).chain(self.named.places(text));
        let mut all: Vec<_> = known.chain(shapes::places(text, prose)).collect();
        all.sort_by_key(|place| place.start);
        all.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        all
    }
}

impl<'a> FromIterator<&'a Secrets> for Secrets {
    fn from_iter<I: IntoIterator<Item = &'a Secrets>>(parts: I) -> Self {
        let mut all = Self::default();
        parts.into_iter().for_each(|part| all.extend(part));
        all
    }
}

/// The `part` of a text, with a mask for each of the ordered `places` that reaches into it.
pub fn mask_within(text: &str, part: Range<usize>, places: &[Range<usize>]) -> String {
    let (mut masked, mut at) = (String::new(), part.start);
    let first = places.partition_point(|place| place.end <= part.start);
    for place in places[first..].iter().take_while(|place| place.start < part.end) {
        masked.extend([&text[at..place.start.max(at)], MASK]);
        at = place.end.min(part.end);
    }
    masked + &text[at..part.end]
}

fn named_in(name: &str, value: &Value, found: &mut Vec<String>) {
    match value {
        Value::String(text) => named_in_text(name, text, found),
        Value::Array(items) => items.iter().for_each(|item| named_in(name, item, found)),
        Value::Object(map) => map.iter().for_each(|(name, item)| named_in(name, item, found)),
        _ => {}
    }
}

fn named_in_text(name: &str, text: &str, found: &mut Vec<String>) {
    let whole = is_secret_name(name).then_some(0..text.len());
    let values = shapes::places(text, Prose::No).into_iter().chain(whole).map(|it| &text[it]);
    found.extend(values.filter(|it| is_worth_following(it)).map(str::to_owned));
}

fn is_worth_following(value: &str) -> bool {
    value.len() >= SHORTEST_FOLLOWED && !shapes::is_reference(value)
}

/// Values in each of the spellings in which they get printed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Values(BTreeSet<String>);

impl Values {
    fn new(values: impl IntoIterator<Item = String>) -> Self {
        let mut all = BTreeSet::new();
        for value in values.into_iter().filter(|value| !value.trim().is_empty()) {
            // A log's tail has only some of a value's lines.
            let lines = value.lines().map(str::trim).filter(|it| it.len() >= SHORTEST_ANYWHERE);
            all.extend(lines.map(str::to_owned));
            for quoted in [format!("{value:?}"), Value::from(value.as_str()).to_string()] {
                all.insert(quoted[1..quoted.len() - 1].to_owned());
            }
            all.insert(value);
        }
        Self(all)
    }

    /// One look-up for each character, however many values there are.
    fn places<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> {
        let text = if self.0.is_empty() { "" } else { text };
        text.char_indices().filter_map(|(at, _)| {
            let end = at + self.longest_at_start_of(&text[at..])?;
            let counts = end - at >= SHORTEST_ANYWHERE || is_edge(text, at) && is_edge(text, end);
            counts.then_some(at..end)
        })
    }

    fn longest_at_start_of(&self, mut text: &str) -> Option<usize> {
        while !text.is_empty() {
            let up_to = (Bound::Unbounded, Bound::Included(text));
            let nearest = self.0.range::<str, _>(up_to).next_back()?;
            if text.starts_with(nearest) {
                return Some(nearest.len());
            }
            let shared = text.bytes().zip(nearest.bytes()).take_while(|(a, b)| a == b).count();
            text = &text[..text.floor_char_boundary(shared)];
        }
        None
    }
}

/// Whether a run of letters, or of digits, does not go on across this offset.
fn is_edge(text: &str, at: usize) -> bool {
    text[..at].chars().next_back().zip(text[at..].chars().next()).is_none_or(|(before, after)| {
        !(before.is_alphabetic() && after.is_alphabetic()
            || before.is_numeric() && after.is_numeric())
    })
}
