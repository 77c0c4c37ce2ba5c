//! Reading one block of `agent.hcl`, so that whatever is left unread is reported with its line.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use hcl::edit::Span;
use hcl::edit::expr::{Expression, ObjectKey};
use hcl::edit::structure::{Body, Structure};

use super::SettingsError;

pub type Read<T> = Result<T, SettingsError>;

#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub file: &'a Path,
    pub text: &'a str,
}

pub struct Block<'a> {
    source: Source<'a>,
    start: usize,
    unread: Vec<&'a Structure>,
    /// Where each setting that was read stands.
    places: BTreeMap<&'a str, usize>,
    known: Vec<&'static str>,
}

fn name_of(item: &Structure) -> &str {
    match item {
        Structure::Attribute(attribute) => attribute.key.as_str(),
        Structure::Block(block) => block.ident.as_str(),
    }
}

fn start_of(item: &Structure) -> usize {
    let span = match item {
        Structure::Attribute(attribute) => attribute.key.span(),
        Structure::Block(block) => block.ident.span(),
    };
    span.map_or(0, |span| span.start)
}

fn literal(value: &Expression) -> Option<String> {
    let number = || value.as_number().map(ToString::to_string);
    value
        .as_str()
        .map(String::from)
        .or_else(number)
        .or_else(|| value.as_bool().map(|it| it.to_string()))
}

impl<'a> Block<'a> {
    pub fn new(
        source: Source<'a>,
        start: usize,
        bodies: impl IntoIterator<Item = &'a Body>,
    ) -> Self {
        let unread = bodies.into_iter().flat_map(Body::iter).collect();
        Self { source, start, unread, places: BTreeMap::new(), known: Vec::new() }
    }

    fn error_at(&self, offset: usize, message: String) -> SettingsError {
        let before = self.source.text.as_bytes().iter().take(offset);
        let line = 1 + before.filter(|&&byte| byte == b'\n').count();
        SettingsError { file: self.source.file.to_owned(), line, message }
    }

    /// At the setting if it was given, or else at this block.
    pub fn error(&self, name: &str, message: impl Into<String>) -> SettingsError {
        self.error_at(self.places.get(name).copied().unwrap_or(self.start), message.into())
    }

    fn take(&mut self, name: &'static str) -> Vec<&'a Structure> {
        self.known.push(name);
        let taken: Vec<_> = self.unread.extract_if(.., |item| name_of(item) == name).collect();
        self.places.extend(taken.last().map(|item| (name, start_of(item))));
        taken
    }

    /// `wanted` completes "must be".
    pub fn value<T: FromStr>(
        &mut self,
        name: &'static str,
        wanted: &str,
        fits: impl Fn(&T) -> bool,
    ) -> Read<Option<T>> {
        match self.take(name)[..] {
            [] => Ok(None),
            [item] => {
                let value = item
                    .as_attribute()
                    .and_then(|it| literal(&it.value)?.parse().ok())
                    .filter(fits);
                value
                    .map(Some)
                    .ok_or_else(|| self.error(name, format!("`{name}` must be {wanted}")))
            }
            _ => Err(self.error(name, format!("`{name}` is set twice"))),
        }
    }

    pub fn text(&mut self, name: &'static str) -> Read<Option<String>> {
        self.value(name, "text, and not empty", |text: &String| !text.is_empty())
    }

    pub fn flag(&mut self, name: &'static str) -> Read<Option<bool>> {
        self.value(name, "true or false", |_| true)
    }

    /// Several blocks of the name read as one.
    pub fn block(&mut self, name: &'static str) -> Read<Self> {
        let items = self.take(name);
        let bodies =
            items.iter().map(|it| it.as_block().filter(|it| !it.is_labeled()).map(|it| &it.body));
        let misspelt = || self.error(name, format!("write `{name} {{ ... }}`"));
        let bodies: Vec<_> = bodies.collect::<Option<_>>().ok_or_else(misspelt)?;
        Ok(Self::new(self.source, items.first().map_or(self.start, |item| start_of(item)), bodies))
    }

    pub fn labelled(&mut self, name: &'static str) -> Read<BTreeMap<String, Self>> {
        let mut blocks = BTreeMap::new();
        for item in self.take(name) {
            let error = |message| self.error_at(start_of(item), message);
            let Some(block) = item.as_block().filter(|block| block.labels.len() == 1) else {
                return Err(error(format!("write `{name} \"NAME\" {{ ... }}`")));
            };
            let label = block.labels[0].as_str();
            if blocks
                .insert(label.to_owned(), Self::new(self.source, start_of(item), [&block.body]))
                .is_some()
            {
                return Err(error(format!("there are two of `{name} \"{label}\"`")));
            }
        }
        Ok(blocks)
    }

    /// `name { a = 1 }` or `name = { a = 1 }`.
    pub fn pairs(&mut self, name: &'static str) -> Read<BTreeMap<String, String>> {
        let key_of = |key: &ObjectKey| match key {
            ObjectKey::Ident(name) => Some(name.as_str().to_owned()),
            ObjectKey::Expression(text) => literal(text),
        };
        let pairs_of = |item: &Structure| -> Option<Vec<_>> {
            match item {
                Structure::Attribute(attribute) => {
                    let fields = attribute.value.as_object()?.iter();
                    fields.map(|(key, value)| key_of(key).zip(literal(value.expr()))).collect()
                }
                Structure::Block(block) => {
                    let pair = |it: &Structure| {
                        Some((name_of(it).to_owned(), literal(&it.as_attribute()?.value)?))
                    };
                    block.body.iter().map(pair).collect()
                }
            }
        };
        let all: Option<Vec<_>> = self.take(name).into_iter().map(pairs_of).collect();
        let all = all.ok_or_else(|| {
            self.error(name, format!("the values in `{name}` must be plain text"))
        })?;
        Ok(all.into_iter().flatten().collect())
    }

    pub fn finish(self) -> Read<()> {
        let Some(item) = self.unread.first() else { return Ok(()) };
        let name = name_of(item);
        let nearest =
            self.known.iter().min_by_key(|known| strsim::damerau_levenshtein(name, known));
        let hint = match nearest.filter(|known| strsim::damerau_levenshtein(name, known) <= 2) {
            Some(known) => format!("did you mean `{known}`?"),
            None => format!("here there can be: {}", self.known.join(", ")),
        };
        Err(self.error_at(start_of(item), format!("unknown setting `{name}`; {hint}")))
    }
}
