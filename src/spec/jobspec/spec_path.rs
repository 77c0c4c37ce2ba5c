//! A path to a block or setting of a job, in the words of the job file.

use std::fmt;

/// A path such as `SpecPath::job().block("group", "web").nth("service", 0).attr("port")`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SpecPath {
    pub(super) steps: Vec<(String, Selector)>,
    pub(super) focus: Focus,
}

/// Chooses among the blocks that share a name.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Selector {
    Labelled(String),
    Nth(usize),
}

/// The part of an attribute that a diagnostic points at.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Focus {
    #[default]
    Whole,
    Name,
    Text(String),
}

impl SpecPath {
    pub fn job() -> Self {
        Self::default()
    }

    fn then(&self, name: &str, selector: Selector) -> Self {
        let steps = self.steps.iter().cloned().chain([(name.to_owned(), selector)]).collect();
        Self { steps, focus: Focus::Whole }
    }

    pub fn block(&self, name: &str, label: &str) -> Self {
        self.then(name, Selector::Labelled(label.to_owned()))
    }

    /// Steps into one of several blocks of a name, counted from 0.
    pub fn nth(&self, name: &str, index: usize) -> Self {
        self.then(name, Selector::Nth(index))
    }

    /// Steps to an attribute, a key of a map, or a block that occurs once.
    pub fn attr(&self, name: &str) -> Self {
        self.nth(name, 0)
    }

    /// Points at the attribute's name, without its value.
    pub fn name_only(self) -> Self {
        Self { focus: Focus::Name, ..self }
    }

    /// Points at this text within the value, if it is written there.
    pub fn text(self, text: &str) -> Self {
        Self { focus: Focus::Text(text.to_owned()), ..self }
    }
}

/// Formats a path as `group "web" > service > port`.
impl fmt::Display for SpecPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = self.steps.iter().map(|(name, selector)| match selector {
            Selector::Labelled(label) => format!("{name} {label:?}"),
            Selector::Nth(0) => name.clone(),
            Selector::Nth(index) => format!("{name} #{}", index + 1),
        });
        let text = steps.collect::<Vec<_>>().join(" > ");
        f.write_str(if text.is_empty() { "job" } else { &text })
    }
}
