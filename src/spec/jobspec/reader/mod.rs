//! Reading a block into a Rust value. Whatever is not asked for is reported as unknown.
//!
//! A fault is reported and reading goes on with a default, so one run finds every fault.

mod dynamic;
mod free_form;

use std::sync::Arc;

use super::eval::{Evaluator, Scope};
use super::from_value::FromValue;
use super::source_map::Place;
use super::syntax::{self, Attribute, Block, Body, Name, Strings};
use super::value::Value;
use super::{Diagnostic, Severity, SourceFile, Span, limits};
use crate::model::{List, Map};

pub struct Reader<'a> {
    pub(super) evaluator: &'a Evaluator<'a>,
    pub(super) place: Place,
    body: Arc<Body>,
    scope: Scope,
    attributes_asked: Vec<&'static str>,
    blocks_asked: Vec<&'static str>,
    unknown: Unknown,
}

/// What to make of a name that was not asked for.
#[derive(Clone, Copy, PartialEq)]
enum Unknown {
    Error,
    /// Nomad drops it without a word.
    Warning,
    Data,
}

/// Reads a file of settings, in which every value is a constant.
pub fn read_settings<T>(
    file: &Arc<SourceFile>,
    read: impl FnOnce(&mut Reader) -> T,
) -> Result<T, Vec<Diagnostic>> {
    let body = syntax::parse(file, Strings::Plain, &mut Vec::new()).map_err(|error| vec![error])?;
    let evaluator = Evaluator::for_constants(file);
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
            place: Place::default(),
            body,
            scope: Scope::default(),
            attributes_asked: Vec::new(),
            blocks_asked: Vec::new(),
            unknown: Unknown::Error,
        }
    }

    pub(super) fn of_block(evaluator: &'a Evaluator<'a>, block: &Block, scope: Scope) -> Self {
        let place = Place {
            name: block.name.text.clone(),
            label: block.labels.first().map(|label| label.text.clone()),
            head: block.header(),
            ..Place::default()
        };
        let items = block.body.attributes.len() + block.body.blocks.len();
        let is_broken = evaluator.spend(limits::BLOCK + items * limits::STEP, place.head).is_err();
        let body = if is_broken { Arc::default() } else { block.body.clone() };
        Self { place: Place { is_broken, ..place }, scope, ..Self::of_file(evaluator, body) }
    }

    pub fn file(&self) -> &Arc<SourceFile> {
        self.evaluator.file
    }

    pub fn label(&self) -> String {
        self.place.label.clone().unwrap_or_default()
    }

    /// The attribute's value, or the default where it is absent or wrong.
    pub fn get<T: FromValue + Default>(&mut self, name: &'static str) -> T {
        self.attribute(name).and_then(|attribute| self.value_of(&attribute)).unwrap_or_default()
    }

    pub fn required<T: FromValue + Default>(&mut self, name: &'static str) -> T {
        if !self.has(name) && !self.place.is_broken {
            let message = format!("`{}` needs `{name}`", self.place.name);
            self.report(self.evaluator.error(self.place.head, message));
        }
        self.get(name)
    }

    /// A block without a label that occurs at most once.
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

    /// Every block of a name that takes no label.
    pub fn blocks<T>(&mut self, name: &'static str, read: impl FnMut(&mut Reader) -> T) -> List<T> {
        let blocks = self.instances(name, 0);
        self.read_each(blocks, read)
    }

    /// Every block of a name that takes one label.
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
                block.report(block.evaluator.warning(block.place.head, message));
            }
        });
        map
    }

    /// An error at an attribute that has been read, or else at this block, for `report`.
    pub fn error_at(&self, name: &str, message: impl Into<String>) -> Diagnostic {
        self.evaluator.error(self.span_of(name), message)
    }

    pub fn span_of(&self, name: &str) -> Span {
        let child = self.place.children.iter().rfind(|child| child.name == name);
        child.map_or(self.place.head, |child| child.value.unwrap_or(child.head))
    }

    pub fn report(&mut self, diagnostic: Diagnostic) {
        self.place.is_broken |= diagnostic.is_error();
        self.evaluator.report(diagnostic);
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.body.attributes.iter().any(|attribute| attribute.name.text == name)
    }

    pub(super) fn only_warn_of_unknown_names(&mut self) {
        self.unknown = Unknown::Warning;
    }

    /// The attribute as written, for one that is not simply evaluated.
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
        let place = Place {
            name: name.text.clone(),
            head: name.span,
            value: Some(value.span),
            ..Place::default()
        };
        self.place.children.push(place);
        let value = self.evaluator.or_report(self.evaluator.eval_as(value, &self.scope, convert));
        self.place.is_broken |= value.is_none();
        value
    }

    /// The blocks of a name in order, with `dynamic` expanded.
    pub(super) fn instances(&mut self, name: &'static str, labels: usize) -> Vec<(Block, Scope)> {
        self.blocks_asked.push(name);
        let mut found = Vec::new();
        for block in self.written_blocks(name, labels) {
            if block.name.text == name {
                found.push((block, self.scope.clone()));
            } else {
                let expanded = self.expand(&block);
                self.place.is_broken |= expanded.is_none();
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

    /// The blocks of a name, and the `dynamic` blocks that make more of them.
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
        let read_one = |(block, scope): (Block, Scope)| {
            let mut reader = Reader::of_block(self.evaluator, &block, scope);
            let value = read(&mut reader);
            self.place.children.push(reader.finish());
            value
        };
        blocks.into_iter().map(read_one).collect()
    }

    pub(super) fn finish(mut self) -> Place {
        if self.unknown == Unknown::Data {
            return self.place;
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
        self.place
    }

    fn report_unknown(&mut self, Name { text, span }: &Name, what: &str) {
        let within = match self.place.name.as_str() {
            "" => "at the top of the file".to_owned(),
            block => format!("in `{block}`"),
        };
        let (severity, outcome) = match self.unknown {
            Unknown::Warning => (Severity::Warning, "; it is ignored, as Nomad ignores it"),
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
            name => diagnostic.suggest(name, known),
        });
    }
}
