//! Gives a file the line ends that it has in a checkout on Linux with git's default settings. Otherwise two
//! checkouts of one commit, or a checkout and its remote, would each deploy over the other.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use git2::{AttrCheckFlags, AttrValue, Repository};
use globset::{GlobBuilder, GlobMatcher};
use parking_lot::Mutex;

use super::os_names::path_of;

const MACRO: &str = "[attr]";
const AUTOCRLF: &str = "core.autocrlf";

#[derive(Clone, Copy, Default, PartialEq)]
enum Text {
    #[default]
    Unspecified,
    Yes,
    No,
    Auto,
}

/// What `.gitattributes` says of a file. libgit2 cannot be asked about a commit.
#[derive(Default)]
struct Attributes {
    text: Text,
    is_crlf: Option<bool>,
}

impl Attributes {
    fn set(&mut self, word: &str) {
        match word {
            "text" | "crlf" => self.text = Text::Yes,
            "crlf=input" => (self.text, self.is_crlf) = (Text::Yes, Some(false)),
            "text=auto" => self.text = Text::Auto,
            "-text" | "-crlf" | "binary" => self.text = Text::No,
            "!text" => self.text = Text::Unspecified,
            "eol=crlf" | "eol=lf" => self.is_crlf = Some(word == "eol=crlf"),
            "-eol" | "!eol" => self.is_crlf = None,
            _ => {}
        }
    }
}

/// What the tree has in one folder.
pub struct Folder {
    /// The content of its `.gitattributes`, if it has one.
    pub attributes: Vec<u8>,
    /// It is the top of the repository or of a submodule, where the rules from above end.
    pub is_top: bool,
}

/// What holds from one folder down.
struct Rules {
    is_top: bool,
    /// Only the top's file can define these.
    macros: Arc<HashMap<String, String>>,
    /// The lines that are about line ends: a pattern, and its words.
    lines: Vec<(GlobMatcher, String)>,
}

impl Rules {
    fn of(folder: Folder, outer: Option<&Self>) -> Self {
        // Git finds no rule in a file that is saved as UTF-16.
        let text = String::from_utf8_lossy(&folder.attributes);
        let lines =
            text.trim_start_matches('\u{feff}').lines().filter_map(|line| match line.trim() {
                line if line.starts_with('#') => None,
                line if line.starts_with('"') => line[1..].split_once('"'),
                line => line.split_once(char::is_whitespace),
            });
        let (defined, lines): (Vec<_>, _) = lines.partition(|it| it.0.starts_with(MACRO));
        let macros = match outer.filter(|_| !folder.is_top) {
            Some(outer) => outer.macros.clone(),
            None => Arc::new(
                defined.iter().map(|it| (it.0[MACRO.len()..].into(), it.1.into())).collect(),
            ),
        };
        let rule = |(pattern, words): (&str, &str)| {
            let words =
                words.split_whitespace().map(|it| macros.get(it).map_or(it, String::as_str));
            let words = Vec::from_iter(words).join(" ");
            ["text", "eol", "crlf", "binary"].iter().find(|it| words.contains(*it))?;
            Some((matcher(pattern)?, words))
        };
        Self { is_top: folder.is_top, lines: lines.into_iter().filter_map(rule).collect(), macros }
    }
}

fn matcher(pattern: &str) -> Option<GlobMatcher> {
    // Git's patterns have no alternatives.
    let pattern = pattern.replace('{', "[{]").replace('}', "[}]");
    let pattern = if pattern.contains('/') {
        pattern.trim_start_matches('/').into()
    } else {
        format!("**/{pattern}")
    };
    Some(GlobBuilder::new(&pattern).literal_separator(true).build().ok()?.compile_matcher())
}

#[derive(Default)]
pub struct LineEnds {
    by_folder: Mutex<HashMap<String, Arc<Rules>>>,
    /// Each is opened for its first file on disk that has CRLF.
    checkouts: Mutex<HashMap<PathBuf, Option<Repository>>>,
}

impl LineEnds {
    /// `checkout` is the working tree that the bytes are from, if any.
    pub fn convert(
        &self,
        path: &str,
        bytes: Vec<u8>,
        checkout: Option<&Path>,
        read: impl Fn(&str) -> Folder,
    ) -> Vec<u8> {
        let (Attributes { text, is_crlf }, top) = self.attributes(path, read);
        let text = if text == Text::Unspecified && is_crlf.is_some() { Text::Yes } else { text };
        let checkout = checkout.filter(|_| has_crlf(&bytes));
        if checkout.is_none() && is_crlf != Some(true)
            || text == Text::No
            || text != Text::Yes && is_binary(&bytes)
        {
            return bytes;
        }
        let (top, inside) = path.split_at(top);
        let is_converted =
            checkout.is_some_and(|it| self.is_stored_with_lf(it.join(path_of(top)), inside));
        let stored = if is_converted { with_line_end(&bytes, b"\n") } else { bytes };
        if is_crlf == Some(true) && (text == Text::Yes || !has_crlf(&stored)) {
            return with_line_end(&stored, b"\r\n");
        }
        stored
    }

    /// Also returns how much of the path leads to the top of the file's own repository.
    fn attributes(&self, path: &str, read: impl Fn(&str) -> Folder) -> (Attributes, usize) {
        let (mut attributes, mut top, mut outer) = (Attributes::default(), 0, None);
        for start in [0].into_iter().chain(path.match_indices('/').map(|it| it.0 + 1)) {
            let (folder, below) = path.split_at(start);
            let of_folder =
                || Arc::new(Rules::of(read(folder.trim_end_matches('/')), outer.as_deref()));
            let rules =
                self.by_folder.lock().entry(folder.to_owned()).or_insert_with(of_folder).clone();
            if rules.is_top {
                (attributes, top) = (Attributes::default(), start);
            }
            let lines = rules.lines.iter().filter(|it| it.0.is_match(below));
            lines.flat_map(|it| it.1.split_whitespace()).for_each(|word| attributes.set(word));
            outer = Some(rules);
        }
        (attributes, top)
    }

    /// This goes by all that the checkout's git goes by, its own settings too. Git leaves a file alone that it has
    /// stored with CRLF.
    fn is_stored_with_lf(&self, top: PathBuf, path: &str) -> bool {
        let (mut checkouts, path) = (self.checkouts.lock(), path_of(path));
        let opened = checkouts.entry(top).or_insert_with_key(|top| Repository::open(top).ok());
        let Some(repository) = opened else { return false };
        let [text, crlf, eol] = ["text", "crlf", "eol"].map(|name| {
            AttrValue::from_bytes(
                repository.get_attr_bytes(&path, name, AttrCheckFlags::default()).ok().flatten(),
            )
        });
        let converts_all = |config: git2::Config| {
            config.get_bool(AUTOCRLF).unwrap_or(false)
                || config.get_string(AUTOCRLF).is_ok_and(|it| it == "input")
        };
        let converts = match [text, crlf, eol].into_iter().find(|it| *it != AttrValue::Unspecified)
        {
            Some(value) => value != AttrValue::False,
            None => repository.config().is_ok_and(converts_all),
        };
        let entry = repository.index().ok().and_then(|it| it.get_path(&path, 0));
        converts
            && !entry.is_some_and(|it| {
                repository.find_blob(it.id).is_ok_and(|it| has_crlf(it.content()))
            })
    }
}

fn has_crlf(bytes: &[u8]) -> bool {
    bytes.windows(2).any(|it| it == b"\r\n")
}

/// As git judges it: by a NUL, or by a CR that ends no line.
fn is_binary(bytes: &[u8]) -> bool {
    bytes.contains(&0)
        || bytes.ends_with(b"\r")
        || bytes.windows(2).any(|it| it[0] == b'\r' && it[1] != b'\n')
}

fn with_line_end(bytes: &[u8], end: &[u8]) -> Vec<u8> {
    let lines = bytes.split_inclusive(|it| *it == b'\n').flat_map(|line| {
        let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n"));
        text.map_or([line, &[]], |text| [text, end])
    });
    lines.flatten().copied().collect()
}
