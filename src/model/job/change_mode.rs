//! What happens to a task when one of its templates, tokens or identities changes.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum ChangeMode {
    /// Nomad's JSON has `""` where an identity does not say.
    #[default]
    Unset,
    Noop,
    Restart,
    Signal,
    Script,
    /// A mistake, which validation reports, or a mode of a later Nomad.
    Other(String),
}

impl ChangeMode {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Unset => "",
            Self::Noop => "noop",
            Self::Restart => "restart",
            Self::Signal => "signal",
            Self::Script => "script",
            Self::Other(text) => text,
        }
    }
}

impl From<String> for ChangeMode {
    fn from(text: String) -> Self {
        let known = [Self::Unset, Self::Noop, Self::Restart, Self::Signal, Self::Script];
        known.into_iter().find(|mode| mode.as_str() == text).unwrap_or(Self::Other(text))
    }
}

impl From<ChangeMode> for String {
    fn from(mode: ChangeMode) -> Self {
        mode.as_str().to_owned()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_mode_is_stored_as_it_was_written() {
        for (text, mode) in [
            ("", ChangeMode::Unset),
            ("noop", ChangeMode::Noop),
            ("restart", ChangeMode::Restart),
            ("signal", ChangeMode::Signal),
            ("script", ChangeMode::Script),
            ("Reload", ChangeMode::Other("Reload".into())),
        ] {
            assert_eq!(serde_json::from_value::<ChangeMode>(json!(text)).unwrap(), mode);
            assert_eq!(json!(mode), text);
        }
    }
}
