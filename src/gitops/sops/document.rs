//! Parsing an encrypted file into its entries, in order, and the metadata that SOPS added.

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::Value;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

use super::error::Error;

const MAX_DEPTH: usize = 64;
const INI_QUOTES: [&str; 2] = ["`", "\"\"\""];

pub enum Tree {
    /// `is_plain` is set for YAML without quotes.
    Scalar {
        value: Value,
        text: String,
        is_plain: bool,
    },
    List(Vec<Tree>),
    Map(Vec<(String, Tree)>),
}

impl Tree {
    fn of_text(text: String) -> Self {
        Self::Scalar { value: text.as_str().into(), text, is_plain: false }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Scalar { text, .. } = self { Some(text) } else { None }
    }

    /// Flattens the tree into the key names that SOPS uses in the dotenv format.
    fn flatten(self, name: String, into: &mut BTreeMap<String, String>) {
        match self {
            Self::Scalar { text, .. } => drop(into.insert(name, text)),
            Self::List(items) => {
                items
                    .into_iter()
                    .enumerate()
                    .for_each(|(at, it)| it.flatten(format!("{name}__list_{at}"), into));
            }
            Self::Map(entries) => {
                let inside = if name.is_empty() { name } else { name + "__map_" };
                entries
                    .into_iter()
                    .for_each(|(key, it)| it.flatten(format!("{inside}{key}"), into));
            }
        }
    }
}

pub struct Document {
    pub entries: Vec<(String, Tree)>,
    /// Each age recipient, with the data key as encrypted to that recipient.
    pub recipients: Vec<(String, String)>,
    settings: BTreeMap<String, String>,
    /// A pattern for keys. The flag is true if the keys that match are encrypted, and false if they
    /// are the ones left unencrypted.
    rule: Option<(Regex, bool)>,
}

impl Document {
    pub fn parse(name: &str, text: &str) -> Result<Self, Error> {
        let text = text.trim_start_matches('\u{feff}');
        let is_dotenv = text.lines().any(|line| line.starts_with("sops_mac="));
        let parts = if is_dotenv {
            parse_dotenv(text)
        } else if text.lines().any(|it| it == "[sops]") {
            parse_ini(text)
        } else {
            parse_yaml(text)
        };
        let parts = parts.filter(|(_, settings)| settings.contains_key("mac"));
        let (entries, settings) = parts.ok_or_else(|| Error::NotEncrypted(name.into()))?;
        let recipient = |(key, armored): (&String, &String)| {
            let entry = key.strip_suffix("enc").filter(|it| it.contains("age__list_"))?;
            Some((settings.get(&format!("{entry}recipient"))?.clone(), armored.clone()))
        };
        let recipients: Vec<_> = settings.iter().filter_map(recipient).collect();
        if settings.keys().any(|key| key.starts_with("key_groups__list_1")) {
            return Err(Error::KeyGroups(name.into()));
        }
        if recipients.is_empty() {
            return Err(Error::NotAge(name.into()));
        }
        let rule = [("unencrypted", false), ("encrypted", true)].into_iter().find_map(
            |(kind, matches_encrypted)| {
                let suffix =
                    settings.get(&format!("{kind}_suffix")).map(|it| regex::escape(it) + "$");
                let pattern = suffix.or_else(|| settings.get(&format!("{kind}_regex")).cloned())?;
                Some((Regex::new(&pattern).ok()?, matches_encrypted))
            },
        );
        Ok(Self { entries, recipients, settings, rule })
    }

    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(String::as_str)
    }

    /// Whether the value at `path` is encrypted. Returns `None` if that depends on comments, which
    /// this parser does not read, or on a pattern that Go may read otherwise.
    pub fn encrypts(&self, path: &[&str]) -> Option<bool> {
        match &self.rule {
            // In Go, classes such as `\w` hold only ASCII.
            Some((pattern, _)) if pattern.as_str().contains('\\') && !path.concat().is_ascii() => {
                None
            }
            Some((pattern, matches_encrypted)) => {
                Some(path.iter().any(|key| pattern.is_match(key)) == *matches_encrypted)
            }
            None if self.settings.keys().any(|it| it.ends_with("_regex")) => None,
            None => Some(true),
        }
    }
}

type EntriesAndSettings = (Vec<(String, Tree)>, BTreeMap<String, String>);

fn parse_dotenv(text: &str) -> Option<EntriesAndSettings> {
    let (mut entries, mut settings) = EntriesAndSettings::default();
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (key, value) = line.split_once('=')?;
        let text = value.replace("\\n", "\n");
        match key.strip_prefix("sops_") {
            Some(setting) => drop(settings.insert(setting.to_owned(), text)),
            None => entries.push((key.to_owned(), Tree::of_text(text))),
        }
    }
    Some((entries, settings))
}

/// What is inside the quotes that the text starts with, and what follows them.
fn in_quotes<'a>(text: &'a str, quotes: &[&str]) -> Option<(&'a str, &'a str)> {
    quotes.iter().find_map(|quote| text.strip_prefix(quote)?.split_once(quote))
}

/// Each section is a map. The keys above the first one are in `DEFAULT`.
fn parse_ini(text: &str) -> Option<EntriesAndSettings> {
    let mut sections = vec![("DEFAULT".to_owned(), Vec::new())];
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let (line, mut after) = rest.split_once('\n').unwrap_or((rest, ""));
        if let Some(name) = line.trim_end().strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            sections.push((name.to_owned(), Vec::new()));
        } else if !line.starts_with([';', '#']) {
            let (key, rest) =
                in_quotes(rest, &INI_QUOTES).or_else(|| Some(rest.split_at(line.find('=')?)))?;
            let rest = rest.split_once('=')?.1.trim_start_matches([' ', '\t']);
            let line = rest.lines().next().unwrap_or_default().trim_end();
            let surrounded = in_quotes(line, &["\"", "'"]).filter(|it| it.1.is_empty());
            let value;
            // Only the first kinds of quote may hold several lines.
            (value, after) =
                in_quotes(rest, &INI_QUOTES).unwrap_or((surrounded.map_or(line, |it| it.0), after));
            sections.last_mut()?.1.push((key.trim().to_owned(), value.to_owned()));
        }
        rest = after.trim_start();
    }
    let own = sections.remove(sections.iter().position(|it| it.0 == "sops")?).1;
    let settings = own.into_iter().map(|(key, value)| (key, value.replace("\\n", "\n")));
    let map = |items: Vec<(String, String)>| {
        Tree::Map(items.into_iter().map(|it| (it.0, Tree::of_text(it.1))).collect())
    };
    let entries =
        sections.into_iter().filter(|it| !it.1.is_empty()).map(|(name, items)| (name, map(items)));
    Some((entries.collect(), settings.collect()))
}

/// Parses YAML, which includes JSON. Aliases are rejected, because SOPS never writes them.
fn parse_yaml(text: &str) -> Option<EntriesAndSettings> {
    let (mut parser, mut open) = (Parser::new_from_str(text), vec![Vec::new()]);
    loop {
        let tree = match parser.next_token().ok()?.0 {
            Event::Scalar(text, style, ..) => {
                let typed =
                    serde_json::from_str(&text).ok().filter(|_| style == TScalarStyle::Plain);
                Tree::Scalar {
                    value: typed.unwrap_or_else(|| text.as_str().into()),
                    text,
                    is_plain: style == TScalarStyle::Plain,
                }
            }
            Event::SequenceStart(..) | Event::MappingStart(..) if open.len() < MAX_DEPTH => {
                open.push(Vec::new());
                continue;
            }
            Event::SequenceEnd => Tree::List(open.pop()?),
            Event::MappingEnd => {
                let (mut items, mut entries) = (open.pop()?.into_iter(), Vec::new());
                while let Some(key) = items.next() {
                    entries.push((key.text()?.to_owned(), items.next()?));
                }
                Tree::Map(entries)
            }
            Event::SequenceStart(..) | Event::MappingStart(..) | Event::Alias(_) => return None,
            Event::StreamEnd => break,
            _ => continue,
        };
        open.last_mut()?.push(tree);
    }
    let Ok([Tree::Map(mut entries)]) = <[Tree; 1]>::try_from(open.pop()?) else { return None };
    let (at, mut settings) = (entries.iter().position(|(key, _)| key == "sops")?, BTreeMap::new());
    entries.remove(at).1.flatten(String::new(), &mut settings);
    Some((entries, settings))
}
