//! Reads a block into a Rust value. Any name that the caller does not ask for is reported as
//! unknown.
//!
//! After an error, reading goes on with a default value, so one run finds every error.

mod dynamic;
mod free_form;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::spec::jobspec::did_you_mean;

use super::eval::{Evaluator, Scope};
use super::from_value::FromValue;
use super::source_map::Location;
use super::syntax::{self, Attribute, Block, Body, JsonStrings, Name};
use super::value::Value;
use super::{Diagnostic, Severity, SourceFile, Span, limits};
use crate::model::{List, Map};

pub struct Reader<'a> {
    pub(super) evaluator: &'a Evaluator<'a>,
    pub(super) location: Location,
    body: Arc<Body>,
    scope: Scope,
    attributes_asked: Vec<&'static str>,
    blocks_asked: Vec<&'static str>,
    unknown_names: UnknownNames,
}

/// How to treat a name that was not asked for.
#[derive(Clone, Copy, PartialEq)]
enum UnknownNames {
    Error,
    /// Nomad ignores the name silently, so it gets only a warning.
    Warning,
    /// The block's names are the author's own, so none is unknown.
    Data,
}

/// Reads a file of settings, in which every value is a constant.
pub fn read_settings<T>(
    file: &Arc<SourceFile>,
    read: impl FnOnce(&mut Reader) -> T,
) -> Result<T, Vec<Diagnostic>> {
    read_constants(file, false, read)
}

/// Like `read_settings`, for a file whose constraints name the properties of a node.
pub(super) fn read_specification<T>(
    file: &Arc<SourceFile>,
    read: impl FnOnce(&mut Reader) -> T,
) -> Result<T, Vec<Diagnostic>> {
    read_constants(file, true, read)
}

fn read_constants<T>(
    file: &Arc<SourceFile>,
    keeps_node_names: bool,
    read: impl FnOnce(&mut Reader) -> T,
) -> Result<T, Vec<Diagnostic>> {
    let body =
        syntax::parse(file, JsonStrings::Plain, &mut Vec::new()).map_err(|error| vec![error])?;
    let mut evaluator = Evaluator::for_constants(file);
    (evaluator.is_settings_file, evaluator.keeps_node_names) = (true, keeps_node_names);
    let mut reader = Reader::of_file(&evaluator, body.into());
    let settings = read(&mut reader);
    reader.finish();
    let mut errors = evaluator.into_diagnostics();
    errors.retain(Diagnostic::is_error);
    if errors.is_empty() { Ok(settings) } else { Err(errors) }
}

impl<'a> Reader<'a> {
    pub(super) fn of_file(evaluator: &'a Evaluator<'a>, body: Arc<Body>) -> Self {
        Self {
            evaluator,
            location: Location::default(),
            body,
            scope: Scope::default(),
            attributes_asked: Vec::new(),
            blocks_asked: Vec::new(),
            unknown_names: UnknownNames::Error,
        }
    }

    pub(super) fn of_block(evaluator: &'a Evaluator<'a>, block: &Block, scope: Scope) -> Self {
        let location = Location {
            name: block.name.text.clone(),
            label: block.labels.first().map(|label| label.text.clone()),
            head: block.header(),
            ..Location::default()
        };
        let items = block.body.attributes.len() + block.body.blocks.len();
        let is_broken =
            evaluator.spend(limits::BLOCK + items * limits::STEP, location.head).is_err();
        let body = if is_broken { Arc::default() } else { block.body.clone() };
        Self {
            location: Location { is_broken, ..location },
            scope,
            ..Self::of_file(evaluator, body)
        }
    }

    pub fn file(&self) -> &Arc<SourceFile> {
        self.evaluator.file
    }

    pub fn label(&self) -> String {
        self.location.label.clone().unwrap_or_default()
    }

    /// Lets what is read from here on use `name` for this text.
    pub fn define(&mut self, name: &str, text: &str) {
        self.scope = self.scope.with(name, text.into());
    }

    /// Returns the attribute's value, or the default if the attribute is absent or invalid.
    pub fn get<T: FromValue + Default>(&mut self, name: &'static str) -> T {
        self.attribute(name).and_then(|attribute| self.value_of(&attribute)).unwrap_or_default()
    }

    pub fn required<T: FromValue + Default>(&mut self, name: &'static str) -> T {
        if !self.has(name) && !self.location.is_broken {
            let message = format!("`{}` needs `{name}`", self.location.name);
            self.report(self.evaluator.error(self.location.head, message));
        }
        self.get(name)
    }

    /// Reads a block that takes no label and occurs at most once.
    pub fn block<T>(
        &mut self,
        name: &'static str,
        read: impl FnMut(&mut Reader) -> T,
    ) -> Option<T> {
        let mut blocks = self.instances(name, 0);
        if let [(first, _), (second, _), ..] = &blocks[..] {
            let error = self
                .evaluator
                .error(second.header(), format!("only one `{name}` block is allowed here"));
            self.report(error.at(self.evaluator.file, first.header()).label("the first"));
            blocks.truncate(1);
        }
        self.read_each(blocks, read).pop()
    }

    /// Reads every block of this name. The blocks take no label.
    pub fn blocks<T>(&mut self, name: &'static str, read: impl FnMut(&mut Reader) -> T) -> List<T> {
        let blocks = self.instances(name, 0);
        self.read_each(blocks, read)
    }

    /// Reads every block of this name. Each block takes one label.
    pub fn labelled<T>(
        &mut self,
        name: &'static str,
        read: impl FnMut(&mut Reader) -> T,
    ) -> List<T> {
        let blocks = self.instances(name, 1);
        self.read_each(blocks, read)
    }

    /// Reads labelled blocks into a map. If a label is repeated, the last block wins.
    pub(super) fn by_label<T>(&mut self, name: &'static str, read: fn(&mut Reader) -> T) -> Map<T> {
        let mut map = Map::default();
        self.labelled(name, |block| {
            if map.insert(block.label(), read(block)).is_some() {
                let message = format!("this overrides an earlier {name} `{}`", block.label());
                block.report(block.evaluator.warning(block.location.head, message));
            }
        });
        map
    }

    /// Makes an error to pass to `report`. It points at the attribute if that has been read, and
    /// otherwise at this block.
    pub fn error_at(&self, name: &str, message: impl Into<String>) -> Diagnostic {
        self.evaluator.error(self.span_of(name), message)
    }

    pub fn span_of(&self, name: &str) -> Span {
        let child = self.location.children.iter().rfind(|child| child.name == name);
        child.map_or(self.location.head, |child| child.value.unwrap_or(child.head))
    }

    pub fn report(&mut self, diagnostic: Diagnostic) {
        self.location.is_broken |= diagnostic.is_error();
        self.evaluator.report(diagnostic);
    }

    pub fn has(&self, name: &str) -> bool {
        self.body.attributes.iter().any(|attribute| attribute.name.text == name)
    }

    pub(super) fn only_warn_of_unknown_names(&mut self) {
        self.unknown_names = UnknownNames::Warning;
    }

    /// Returns the attribute unevaluated, for a caller that needs its expression.
    pub(super) fn attribute(&mut self, name: &'static str) -> Option<Attribute> {
        self.attributes_asked.push(name);
        self.body.attributes.iter().rfind(|attribute| attribute.name.text == name).cloned()
    }

    fn value_of<T: FromValue>(&mut self, attribute: &Attribute) -> Option<T> {
        let name = &attribute.name.text;
        self.converted(attribute, |value| {
            T::from_value(value).map_err(|it| format!("invalid `{name}`: {it}"))
        })
    }

    fn converted<T>(
        &mut self,
        Attribute { name, value }: &Attribute,
        convert: impl FnOnce(&Value) -> Result<T, String>,
    ) -> Option<T> {
        let location = Location {
            name: name.text.clone(),
            head: name.span,
            value: Some(value.span),
            ..Location::default()
        };
        self.location.children.push(location);
        let value = self.evaluator.or_report(self.evaluator.eval_as(value, &self.scope, convert));
        self.location.is_broken |= value.is_none();
        value
    }

    /// Returns the blocks of this name in order, with `dynamic` blocks expanded.
    pub(super) fn instances(&mut self, name: &'static str, labels: usize) -> Vec<(Block, Scope)> {
        self.blocks_asked.push(name);
        let mut found = Vec::new();
        for block in self.written_blocks(name, labels) {
            if block.name.text == name {
                found.push((block, self.scope.clone()));
            } else {
                let expanded = self.expand(&block);
                self.location.is_broken |= expanded.is_none();
                found.extend(expanded.into_iter().flatten());
            }
        }
        for (block, _) in found.iter().filter(|(block, _)| block.labels.len() != labels) {
            self.report(self.evaluator.error(
                block.header(),
                match labels {
                    0 => format!("`{name}` takes no label"),
                    _ => format!("`{name}` takes one label, as in {name} \"name\" {{"),
                },
            ));
        }
        found
    }

    /// Returns the blocks of this name, and the `dynamic` blocks that expand to more of them.
    fn written_blocks(&mut self, name: &str, labels: usize) -> Vec<Block> {
        let body = self.body.clone();
        let mut from_json = Vec::new();
        for attribute in body.attributes.iter().filter(|_| body.is_json) {
            let labels = match attribute.name.text.as_str() {
                "dynamic" => 1,
                other if other == name => labels,
                _ => continue,
            };
            match syntax::blocks_in_json(attribute, labels) {
                Ok(blocks) => from_json.extend(blocks),
                Err(span) => self.report(self.evaluator.error(span, "expected an object here")),
            }
        }
        let blocks = body.blocks.iter().chain(&from_json);
        blocks.filter(|block| block.expanded_name().text == name).cloned().collect()
    }

    pub(super) fn read_each<T>(
        &mut self,
        blocks: Vec<(Block, Scope)>,
        mut read: impl FnMut(&mut Reader) -> T,
    ) -> List<T> {
        // A growing list has room for at least four, and a task takes a kilobyte.
        let mut values = List::default();
        values.reserve_exact(blocks.len());
        for (block, scope) in blocks {
            let mut reader = Reader::of_block(self.evaluator, &block, scope);
            values.push(read(&mut reader));
            self.location.children.push(reader.finish());
        }
        values
    }

    /// Reports the names that were not asked for, and returns where the block's parts are written.
    pub(super) fn finish(mut self) -> Location {
        if self.unknown_names == UnknownNames::Data {
            return self.location;
        }
        let body = self.body.clone();
        let is_block_in_json = |reader: &Self, name: &str| {
            body.is_json && (name == "dynamic" || reader.blocks_asked.contains(&name))
        };
        for Attribute { name, .. } in &body.attributes {
            if !self.attributes_asked.contains(&&*name.text) && !is_block_in_json(&self, &name.text)
            {
                self.report_unknown(name, "setting");
            }
        }
        for name in body.blocks.iter().map(Block::expanded_name) {
            if !self.blocks_asked.contains(&&*name.text) {
                self.report_unknown(name, "block");
            }
        }
        self.location
    }

    fn report_unknown(&mut self, Name { text, span }: &Name, what: &str) {
        let within = match self.location.name.as_str() {
            "" => "at the top of the file".to_owned(),
            block => format!("in `{block}`"),
        };
        let (severity, outcome) = match self.unknown_names {
            UnknownNames::Warning => (Severity::ErrorIfDeployed, "; Nomad would ignore it"),
            _ => (Severity::Error, ""),
        };
        let message = format!("unknown {what} `{text}` {within}{outcome}");
        let diagnostic = Diagnostic::new(severity, message).at(self.evaluator.file, *span);
        let known = self.attributes_asked.iter().chain(&self.blocks_asked).copied();
        self.report(match text.as_str() {
            name if self.blocks_asked.contains(&name) => {
                diagnostic.label(format!("`{name}` is a block: write `{name} {{`, without `=`"))
            }
            name if self.attributes_asked.contains(&name) => {
                diagnostic.label(format!("`{name}` is a setting: write `{name} = ...`"))
            }
            // A block of settings has few enough names to list them all.
            name if self.evaluator.is_settings_file
                && did_you_mean(name, known.clone()).is_none() =>
            {
                let mut names = Vec::from_iter(known);
                let mut seen = BTreeSet::new();
                names.retain(|name| seen.insert(*name));
                diagnostic.help(format!("here there can be: {}", names.join(", ")))
            }
            name => diagnostic.suggest(name, known),
        });
    }
}
