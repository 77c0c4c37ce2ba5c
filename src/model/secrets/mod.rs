//! Values that must not be shown, and finding them in text.

mod commands;
mod mask;
mod names;
mod parts;
mod shapes;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::{Bound, Range};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use mask::{MASK, mask_within};
pub use names::is_secret_name;
pub use shapes::TextKind;

use super::Job;

/// A shorter secret is masked only as a whole word, or parts of ordinary words would be masked too.
const MIN_SUBSTRING_LEN: usize = 4;
/// A shorter value under a secret-like name is masked there, but not searched for in other text.
const MIN_SEARCHED_LEN: usize = 6;
/// A longer run of letters is hardly an ordinary word.
const MAX_WORD_LEN: usize = 12;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Secrets {
    /// The values of sensitive variables, and values computed from them.
    declared: Values,
    /// The values that were found under secret-like names.
    named: Values,
    /// The values of `NOMAD_VAR_*`, and values computed from them. They are masked only in public
    /// output; see [`Secrets::for_public_output`].
    supplied: Values,
    /// The values of `--var` and of var files from outside the source, and values computed from them.
    /// The run that has them shows them, but a run that lacks them must not learn them from the cluster.
    #[serde(default)]
    passed: Values,
    /// The names that only look secret.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    not_sensitive: BTreeSet<String>,
    /// The names of jobs and namespaces. A part of one is masked only if it is declared.
    #[serde(skip)]
    visible: BTreeSet<String>,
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

    pub fn with_passed(self, values: impl IntoIterator<Item = String>) -> Self {
        let long = values.into_iter().filter(|it| it.len() >= MIN_SUBSTRING_LEN);
        Self { passed: Values::new(long), ..self }
    }

    pub fn with_not_sensitive(self, names: &[String]) -> Self {
        Self { not_sensitive: names.iter().cloned().collect(), ..self }
    }

    pub fn is_secret_name(&self, name: &str) -> bool {
        is_secret_name(name) && !self.not_sensitive.contains(name.trim_start_matches('-'))
    }

    /// Whether a value that its name marks is masked in other text too. An ordinary word is not, unless the
    /// name is that of a password.
    pub fn is_searched_for(name: &str, value: &str) -> bool {
        let is_lower = |it: &str| it.bytes().all(|it| it.is_ascii_lowercase());
        let is_word = value.len() <= MAX_WORD_LEN
            && value.starts_with(|c: char| c.is_ascii_alphabetic())
            && is_lower(&value[1..]);
        is_worth_searching_for(value) && (!is_word || names::names_a_password(name))
    }

    /// The passed values, as if they were declared secret.
    pub fn passed(&self) -> Self {
        Self { declared: self.passed.clone(), ..Self::default() }
    }

    pub fn extend(&mut self, more: &Self) {
        self.declared.0.extend(more.declared.0.iter().cloned());
        self.named.0.extend(more.named.0.iter().cloned());
        self.supplied.0.extend(more.supplied.0.iter().cloned());
        self.passed.0.extend(more.passed.0.iter().cloned());
        self.not_sensitive.extend(more.not_sensitive.iter().cloned());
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
                for artifact in &task.artifacts {
                    pairs.extend(artifact.getter_options.iter().chain(&artifact.getter_headers));
                    self.named_in_text("", artifact.source(), &mut found);
                }
                task.templates.iter().for_each(|it| self.named_in_text("", it.data(), &mut found));
                task.config.iter().for_each(|(name, it)| self.named_in(name, it, &mut found));
                // A flag and its value are separate items there.
                let words = ["command", "args"].into_iter().filter_map(|it| task.config.get(it));
                let words = words
                    .flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
                let line = Vec::from_iter(words.filter_map(Value::as_str)).join(" ");
                let passwords =
                    commands::passwords(&line).into_iter().map(|it| line[it].to_owned());
                found.extend(
                    passwords
                        .filter(|it| !shapes::is_reference(it) && it.len() >= MIN_SUBSTRING_LEN),
                );
            }
        }
        pairs.into_iter().for_each(|(name, text)| self.named_in_text(name, text, &mut found));
        // With `POSTGRES_PASSWORD = "postgres"`, masking the job's name would give it away.
        found.retain(|value| !public.iter().any(|name| name.contains(value.as_str())));
        self.named.0.extend(Values::new(found).0);
    }

    fn named_in(&self, name: &str, value: &Value, found: &mut Vec<String>) {
        match value {
            Value::String(text) => self.named_in_text(name, text, found),
            Value::Array(items) => items.iter().for_each(|item| self.named_in(name, item, found)),
            Value::Object(map) => {
                map.iter().for_each(|(name, item)| self.named_in(name, item, found))
            }
            _ => {}
        }
    }

    fn named_in_text(&self, name: &str, text: &str, found: &mut Vec<String>) {
        let whole = self.is_secret_name(name).then_some((0..text.len(), Some(name)));
        let spans = shapes::spans(text, TextKind::Config, &|name| self.is_secret_name(name));
        let values = spans
            .into_iter()
            .chain(whole)
            .map(|(span, name)| (&text[span], name.unwrap_or("password")));
        found.extend(
            values
                .filter(|(value, name)| Self::is_searched_for(name, value))
                .map(|it| it.0.to_owned()),
        );
    }

    /// Adds values that are not in a job, but that a task may still print.
    pub fn hide_in_messages(&mut self, values: impl IntoIterator<Item = String>) {
        self.named
            .0
            .extend(Values::new(values.into_iter().filter(|it| is_worth_searching_for(it))).0);
    }

    /// Adds the items of a variable, and the texts within those that are JSON.
    pub fn hide_items<'a>(&mut self, items: impl IntoIterator<Item = (&'a String, &'a String)>) {
        for (name, text) in items {
            let mut open = vec![Value::from(text.as_str())];
            open.extend(serde_json::from_str::<Value>(text).ok());
            while let Some(value) = open.pop() {
                match value {
                    Value::String(text) if is_secret_name(name) => {
                        self.always_hide_in_messages([text])
                    }
                    Value::String(text) => self.hide_in_messages([text]),
                    Value::Array(items) => open.extend(items),
                    Value::Object(map) => open.extend(map.into_iter().map(|(_, item)| item)),
                    _ => {}
                }
            }
        }
    }

    /// Like `hide_in_messages`, for values that are known to be secret, however short they are.
    pub fn always_hide_in_messages(&mut self, values: impl IntoIterator<Item = String>) {
        self.named.0.extend(Values::new(values).0);
    }

    /// An encrypted file often holds a user or a database that is named like its job. Masking that
    /// would hide the job's name in every message, and so give the value away.
    pub fn keep_visible<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) {
        for name in names {
            if !self.visible.contains(name) {
                self.visible.insert(name.to_owned());
            }
        }
    }

    /// Returns these secrets with more values that were found under secret-like names.
    pub fn with_named(&self, values: &[&str]) -> Cow<'_, Self> {
        let values = values.iter().filter(|it| is_worth_searching_for(it)).map(ToString::to_string);
        let (more, mut all) = (Values::new(values).0, Cow::Borrowed(self));
        if !more.is_subset(&self.named.0) {
            all.to_mut().named.0.extend(more);
        }
        all
    }

    /// The further values to mask in output that anybody may read, such as a pull request comment.
    /// They are also listed as they look after `self` has masked them, because that happens first.
    pub fn for_public_output(&self) -> Self {
        let remains = self.supplied.0.iter().map(|value| self.redact_as(value, TextKind::Config));
        let remains = remains.filter(|it| it != MASK).collect::<Vec<_>>();
        Self {
            not_sensitive: self.not_sensitive.clone(),
            ..Self::new(self.supplied.0.iter().cloned().chain(remains))
        }
    }

    pub fn has_declared(&self) -> bool {
        !self.declared.0.is_empty()
    }

    pub fn is_declared_in(&self, text: &str) -> bool {
        self.declared.spans(text).next().is_some()
    }

    /// Masks the secrets in a message or a line of a log.
    pub fn redact(&self, text: &str) -> String {
        self.redact_as(text, TextKind::Prose)
    }

    pub fn redact_as(&self, text: &str, kind: TextKind) -> String {
        mask_within(text, 0..text.len(), &self.spans(text, kind))
    }

    /// The byte ranges of the secrets in a text, sorted and merged where they touch.
    pub fn spans(&self, text: &str, kind: TextKind) -> Vec<Range<usize>> {
        let is_hidden =
            |span: &Range<usize>| !self.visible.iter().any(|it| it.contains(&text[span.clone()]));
        let known = self.declared.spans(text).chain(self.named.spans(text).filter(is_hidden));
        let shaped = shapes::spans(text, kind, &|name| self.is_secret_name(name));
        merged(known.chain(shaped.into_iter().map(|it| it.0)).collect())
    }

    /// Masks `text[from..]`, where the text may have been cut anywhere, at its ends or within. So parts
    /// of secrets are masked too.
    pub fn redact_excerpt(&self, text: &str, from: usize) -> String {
        let mut spans = self.spans(text, TextKind::Prose);
        let values = self.declared.0.iter().chain(&self.named.0);
        spans.extend(parts::spans(text, values.map(String::as_str)));
        mask_within(text, from..text.len(), &merged(spans))
    }
}

fn merged(mut spans: Vec<Range<usize>>) -> Vec<Range<usize>> {
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    spans
}

impl<'a> FromIterator<&'a Secrets> for Secrets {
    fn from_iter<I: IntoIterator<Item = &'a Secrets>>(parts: I) -> Self {
        let mut all = Self::default();
        parts.into_iter().for_each(|part| all.extend(part));
        all
    }
}

fn is_worth_searching_for(value: &str) -> bool {
    value.len() >= MIN_SEARCHED_LEN && !shapes::is_reference(value)
}

/// Secret values, each also in the escaped forms in which it may be printed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Values(BTreeSet<String>);

impl Values {
    fn new(values: impl IntoIterator<Item = String>) -> Self {
        let mut all = BTreeSet::new();
        for value in values.into_iter().filter(|value| !value.trim().is_empty()) {
            // A log's tail has only some of a value's lines.
            let lines = value.lines().map(str::trim).filter(|it| it.len() >= MIN_SUBSTRING_LEN);
            all.extend(lines.map(str::to_owned));
            for quoted in [format!("{value:?}"), Value::from(value.as_str()).to_string()] {
                all.insert(quoted[1..quoted.len() - 1].to_owned());
            }
            all.extend(escaped_forms(&value));
            all.insert(value);
        }
        Self(all)
    }

    /// It costs one look-up for each character, however many values there are.
    fn spans<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> {
        let text = if self.0.is_empty() { "" } else { text };
        text.char_indices().filter_map(|(at, _)| {
            let end = at + self.longest_at_start_of(&text[at..])?;
            let counts = end - at >= MIN_SUBSTRING_LEN
                || is_word_boundary(text, at) && is_word_boundary(text, end);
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

/// How a shell prints a value for `set -x` and for `printf %q`, and how Go writes it in JSON.
fn escaped_forms(value: &str) -> [String; 3] {
    let with_backslash =
        |c: char| [" '\"\\|&;()<>!{}*[?]^$`,".contains(c).then_some('\\'), Some(c)];
    let json = Value::from(value).to_string();
    let json = json[1..json.len() - 1]
        .replace('<', "\\u003c")
        .replace('>', "\\u003e")
        .replace('&', "\\u0026");
    [value.replace('\'', r"'\''"), value.chars().flat_map(with_backslash).flatten().collect(), json]
}

/// Whether this offset is outside any run of letters and any run of digits.
fn is_word_boundary(text: &str, at: usize) -> bool {
    text[..at].chars().next_back().zip(text[at..].chars().next()).is_none_or(|(before, after)| {
        !(before.is_alphabetic() && after.is_alphabetic()
            || before.is_numeric() && after.is_numeric())
    })
}
