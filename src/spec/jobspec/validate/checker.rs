//! Collects findings, and has the kinds of check that the rules are written with.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::finding::Finding;
use crate::spec::jobspec::diagnostic::{did_you_mean, either_of};
use crate::spec::jobspec::{Severity, SpecPath, clean_path, limits};

pub struct Checker {
    findings: Vec<Finding>,
    severity: Severity,
}

impl Default for Checker {
    fn default() -> Self {
        Self { findings: Vec::new(), severity: Severity::Error }
    }
}

impl Checker {
    pub fn into_findings(self) -> Vec<Finding> {
        self.findings
    }

    pub fn report(&mut self, path: SpecPath, message: impl Display, label: Option<String>) {
        let finding =
            Finding { severity: self.severity, path, message: message.to_string(), label };
        let same_severity = self.findings.iter().filter(|it| it.severity == self.severity);
        if same_severity.count() < limits::DIAGNOSTICS && !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    /// Reports the findings of `check` as warnings. This is for settings that Nomad accepts,
    /// although they cannot be what the author meant.
    pub fn as_warnings(&mut self, check: impl FnOnce(&mut Self)) {
        let severity = std::mem::replace(&mut self.severity, Severity::Warning);
        check(self);
        self.severity = severity;
    }

    /// Reports the block at `at` unless `holds` is true.
    pub fn ensure(&mut self, holds: bool, at: &SpecPath, message: impl Display) {
        if !holds {
            self.report(at.clone(), message, None);
        }
    }

    /// Reports that a setting of the block at `at` breaks `rule`, unless `holds` is true.
    pub fn require(&mut self, holds: bool, at: &SpecPath, setting: &str, rule: impl Display) {
        if !holds {
            self.report(at.attr(setting), format_args!("`{setting}` {rule}"), None);
        }
    }

    pub fn present(&mut self, value: &str, at: &SpecPath, setting: &str) {
        self.require(!value.is_empty(), at, setting, "is required");
    }

    pub fn not_negative(&mut self, value: Option<i64>, at: &SpecPath, setting: &str) {
        self.require(value.is_none_or(|value| value >= 0), at, setting, "cannot be negative");
    }

    /// Reports a value that is not `allowed`. Allowing the empty string makes the setting optional.
    pub fn one_of(&mut self, value: &str, allowed: &[&str], at: &SpecPath, setting: &str) {
        if !allowed.contains(&value) {
            let words: Vec<_> = allowed.iter().copied().filter(|word| !word.is_empty()).collect();
            let message = format!("`{setting}` must be {}", either_of(&words));
            self.report(at.attr(setting), message, did_you_mean(value, words));
        }
    }

    /// Reports each repeat among the names of the blocks called `block`.
    pub fn unique<T: Ord + Display>(
        &mut self,
        names: impl IntoIterator<Item = T>,
        at: &SpecPath,
        block: &str,
        what: &str,
    ) {
        let mut seen = BTreeSet::new();
        for (index, name) in names.into_iter().enumerate() {
            if let Some(name) = seen.replace(name) {
                self.report(
                    at.nth(block, index),
                    format_args!("{what} `{name}` is used twice"),
                    None,
                );
            }
        }
    }

    /// Reports a reference to a port, volume or task that is not among the `known` ones.
    pub fn declared<'a>(
        &mut self,
        name: &str,
        known: impl Iterator<Item = &'a str> + Clone,
        at: SpecPath,
        what: &str,
    ) {
        if !known.clone().any(|it| it == name) {
            let all: Vec<_> = known.clone().take(8).collect();
            let listing = (!all.is_empty()).then(|| format!("expected {}", either_of(&all)));
            let message = format!("the group has no {what} `{name}`");
            self.report(at.text(name), message, did_you_mean(name, known).or(listing));
        }
    }

    /// Reports a path that leaves the allocation's folder. A relative path starts `depth` levels
    /// below that folder.
    pub fn stays_inside(&mut self, path: &str, depth: usize, at: &SpecPath, setting: &str) {
        let resolved = clean_path(&format!("{}{path}", "folder/".repeat(depth)));
        let escapes = resolved.split('/').next() == Some("..");
        self.require(!escapes, at, setting, "leads out of the allocation's folder");
    }
}

/// Pairs each of the repeated blocks called `block` with its path.
pub fn each<'a, T>(
    items: &'a [T],
    at: &SpecPath,
    block: &str,
) -> impl Iterator<Item = (&'a T, SpecPath)> {
    items.iter().enumerate().map(move |(index, item)| (item, at.nth(block, index)))
}

/// Whether a name has 1 to 128 characters, each a letter, a digit or one of `marks`.
pub fn is_plain_name(name: &str, marks: &str) -> bool {
    (1..=128).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

/// Whether the text holds a run-time name, so that its value is known only on the node.
pub fn is_interpolated(text: &str) -> bool {
    text.contains("${")
}
