//! Text that has had its secrets masked, and the only thing that can make it.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::secrets::Secrets;

/// Events, results, errors and records hold this instead of a `String`, so that no output can
/// forget to mask them. It is read back from records, which were redacted when they were written.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Redacted(String);

impl Redacted {
    /// The first `max_chars` characters. Cutting before redacting could leave half of a secret.
    pub fn truncated(&self, max_chars: usize) -> Self {
        Self(self.0.chars().take(max_chars).collect())
    }
}

impl Deref for Redacted {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Redacted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Every secret that a command has come across. Clones share what they learn, and nothing is
/// forgotten, because a message may quote a value that has since been replaced.
#[derive(Clone, Debug, Default)]
pub struct Redactor(Arc<RwLock<Secrets>>);

impl Redactor {
    pub fn redact(&self, text: impl fmt::Display) -> Redacted {
        let text = text.to_string();
        Redacted(self.0.read().redact(&text))
    }

    /// A record can be read by a run that lacks the values which this one was given.
    pub fn redact_for_record(&self, text: impl fmt::Display) -> Redacted {
        let (masked, secrets) = (self.redact(text), self.0.read());
        Redacted(secrets.passed().redact(&secrets.for_public_output().redact(&masked)))
    }

    /// For a text that something else may have cut, such as a task's event.
    pub fn redact_excerpt(&self, text: &str) -> Redacted {
        Redacted(self.0.read().redact_excerpt(text, 0))
    }

    /// The lines in the last `max_bytes` of a log. What comes before helps to recognise secrets.
    pub fn redact_tail(&self, log: &str, max_bytes: usize) -> Vec<Redacted> {
        let from = log.ceil_char_boundary(log.len().saturating_sub(max_bytes));
        self.0.read().redact_excerpt(log, from).lines().map(|it| Redacted(it.to_owned())).collect()
    }

    pub fn learn(&self, add: impl FnOnce(&mut Secrets)) {
        add(&mut self.0.write());
    }

    /// A redactor for the further values that are masked in output which anybody may read.
    pub fn for_public_output(&self) -> Self {
        Self(Arc::new(RwLock::new(self.0.read().for_public_output())))
    }

    pub fn with_secrets<T>(&self, read: impl FnOnce(&Secrets) -> T) -> T {
        read(&self.0.read())
    }
}
