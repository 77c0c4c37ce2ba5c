//! Keeps secrets out of a plan. A masked field still shows that it changes.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::diff::{self, FieldChange, FieldPath};
use crate::model::Job;

pub const MASK: &str = "(sensitive)";

const SECRET_WORDS: &str = "pass(?:word|wd|phrase)?|pwd|secret|token|credentials?|(?:api|access|private|master|encryption|license)[-_]?key|auth";

fn pattern(text: &str) -> Option<Regex> {
    Regex::new(&text.replace("WORDS", SECRET_WORDS)).ok()
}

static SECRET_NAME: LazyLock<Option<Regex>> =
    LazyLock::new(|| pattern(r"(?i)(?:WORDS|_key)(?:$|[^a-z])"));
static URL_PASSWORD: LazyLock<Option<Regex>> =
    LazyLock::new(|| pattern(r"(://[^/\s:@]*:)[^\s/]+@"));

/// The values of a source's sensitive variables.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        let mut values: Vec<_> = values.into_iter().filter(|value| !value.is_empty()).collect();
        // Longest first, so that no part of one is left when it contains another.
        values.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        values.dedup();
        Self(values)
    }

    pub fn extend(&mut self, more: &Self) {
        *self = Self::new(self.0.iter().chain(&more.0).cloned());
    }

    /// Text that is about to be shown, without the secrets in it.
    pub fn scrub(&self, text: &str) -> String {
        let text = self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK));
        URL_PASSWORD.as_ref().map_or(text.clone(), |url| {
            url.replace_all(&text, format!("${{1}}{MASK}@")).into_owned()
        })
    }

    fn is_in(&self, value: &Value) -> bool {
        match value {
            Value::String(text) => self.scrub(text) != *text,
            Value::Array(items) => items.iter().any(|item| self.is_in(item)),
            Value::Object(map) => map.values().any(|item| self.is_in(item)),
            scalar => self.0.contains(&scalar.to_string()),
        }
    }

    /// The fields of `job` that hold one of the values.
    pub(super) fn fields_of(&self, job: &Job) -> Vec<FieldPath> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let fields = diff::of_new(job).into_iter();
        fields
            .filter(|field| field.new.iter().any(|value| self.is_in(value)))
            .map(|field| field.path)
            .collect()
    }

    /// `earlier` are the fields that held a secret when the job was last submitted.
    pub(super) fn mask(&self, fields: &mut [FieldChange], earlier: &[FieldPath]) {
        for field in fields {
            let has_secret = field.old.iter().chain(&field.new).any(|value| self.is_in(value));
            if has_secret || earlier.contains(&field.path) || has_secret_name(&field.path.field) {
                field.old.iter_mut().chain(&mut field.new).for_each(|value| *value = MASK.into());
            }
        }
    }
}

fn has_secret_name(field: &str) -> bool {
    let users_part =
        ["env", "meta", "config", "header", "options"].iter().find_map(|map| field.split_once(map));
    users_part
        .is_some_and(|(_, name)| SECRET_NAME.as_ref().is_none_or(|secret| secret.is_match(name)))
}
