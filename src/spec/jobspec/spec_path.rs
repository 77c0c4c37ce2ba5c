//! A path to a block or setting of a job, in the words of the job file.

use std::fmt;

/// For example `SpecPath::job().block("group", "web").nth("service", 0).attr("port")`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SpecPath {
    pub(super) steps: Vec<(String, Which)>,
    pub(super) focus: Focus,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Which {
    Labelled(String),
    Nth(usize),
}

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

    fn then(&self, name: &str, which: Which) -> Self {
        let steps = self.steps.iter().cloned().chain([(name.to_owned(), which)]).collect();
        Self { steps, focus: Focus::Whole }
    }

    pub fn block(&self, name: &str, label: &str) -> Self {
        self.then(name, Which::Labelled(label.to_owned()))
    }

    /// One of several blocks of a name, counted from 0.
    pub fn nth(&self, name: &str, index: usize) -> Self {
        self.then(name, Which::Nth(index))
    }

    /// An attribute, a key of a map, or a block that occurs once.
    pub fn attr(&self, name: &str) -> Self {
        self.nth(name, 0)
    }

    /// Only the attribute's name, without its value.
    pub fn name_only(self) -> Self {
        Self { focus: Focus::Name, ..self }
    }

    /// Only this text within the value, if it is written there.
    pub fn text(self, text: &str) -> Self {
        Self { focus: Focus::Text(text.to_owned()), ..self }
    }
}

/// `group "web" > service > port`
impl fmt::Display for SpecPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = self.steps.iter().map(|(name, which)| match which {
            Which::Labelled(label) => format!("{name} {label:?}"),
            Which::Nth(0) => name.clone(),
            Which::Nth(index) => format!("{name} #{}", index + 1),
        });
        let text = steps.collect::<Vec<_>>().join(" > ");
        f.write_str(if text.is_empty() { "job" } else { &text })
    }
}
