//! Gives a file the line ends that it has in a checkout on Linux with git's default settings. Otherwise two
//! checkouts of one commit, or a checkout and its remote, would each deploy over the other.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use git2::Repository;
use globset::{GlobBuilder, GlobMatcher};
use parking_lot::Mutex;

use super::os_names::path_of;
use crate::model::decode_text;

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
            "text" => self.text = Text::Yes,
            "text=auto" => self.text = Text::Auto,
            "-text" | "binary" => self.text = Text::No,
            "!text" => self.text = Text::Unspecified,
            "eol=crlf" | "eol=lf" => self.is_crlf = Some(word == "eol=crlf"),
            "-eol" | "!eol" => self.is_crlf = None,
            _ => {}
        }
    }
}

/// The lines of one `.gitattributes` that are about line ends: a pattern, and its words.
type Rules = Arc<Vec<(GlobMatcher, String)>>;

fn rules_in(text: &str) -> Rules {
    let rule = |line: &str| {
        let (pattern, words) =
            line.trim().split_once(char::is_whitespace).filter(|it| !it.0.starts_with('#'))?;
        ["text", "eol", "binary"].iter().find(|it| words.contains(*it))?;
        let pattern = if pattern.contains('/') {
            pattern.trim_start_matches('/').into()
        } else {
            format!("**/{pattern}")
        };
        Some((
            GlobBuilder::new(&pattern).literal_separator(true).build().ok()?.compile_matcher(),
            words.to_owned(),
        ))
    };
    Arc::new(text.lines().filter_map(rule).collect())
}

#[derive(Default)]
pub struct LineEnds {
    by_folder: Mutex<HashMap<String, Rules>>,
    /// It is opened for the first file on disk that has CRLF. The flag is `core.autocrlf`.
    checkout: OnceLock<Option<(Mutex<Repository>, bool)>>,
}

impl LineEnds {
    /// `checkout` is the working tree that the bytes are from, if any. `read` reads another file of the tree.
    pub fn convert(
        &self,
        path: &str,
        bytes: Vec<u8>,
        checkout: Option<&Path>,
        read: impl Fn(&str) -> Vec<u8>,
    ) -> Vec<u8> {
        let Attributes { text, is_crlf } = self.attributes(path, read);
        let text = if text == Text::Unspecified && is_crlf.is_some() { Text::Yes } else { text };
        let checkout = checkout.filter(|_| has_crlf(&bytes));
        if checkout.is_none() && is_crlf != Some(true)
            || text == Text::No
            || text != Text::Yes && is_binary(&bytes)
        {
            return bytes;
        }
        let is_converted = checkout.is_some_and(|it| self.is_stored_with_lf(it, path, text));
        let stored = if is_converted { with_line_end(&bytes, b"\n") } else { bytes };
        if is_crlf == Some(true) && (text == Text::Yes || !has_crlf(&stored)) {
            return with_line_end(&stored, b"\r\n");
        }
        stored
    }

    fn attributes(&self, path: &str, read: impl Fn(&str) -> Vec<u8>) -> Attributes {
        let mut attributes = Attributes::default();
        for start in [0].into_iter().chain(path.match_indices('/').map(|it| it.0 + 1)) {
            let (folder, below) = path.split_at(start);
            let of_folder = || rules_in(&decode_text(&read(&format!("{folder}.gitattributes"))).0);
            let rules =
                self.by_folder.lock().entry(folder.to_owned()).or_insert_with(of_folder).clone();
            let words = rules
                .iter()
                .filter(|it| it.0.is_match(below))
                .flat_map(|it| it.1.split_whitespace());
            words.for_each(|word| attributes.set(word));
        }
        attributes
    }

    /// Git leaves a file alone that it has stored with CRLF.
    fn is_stored_with_lf(&self, checkout: &Path, path: &str, text: Text) -> bool {
        let open = || {
            let repository = Repository::open(checkout).ok()?;
            let (config, name) = (repository.config().ok()?, "core.autocrlf");
            let converts = config.get_bool(name).unwrap_or(false)
                || config.get_string(name).is_ok_and(|it| it == "input");
            Some((repository.into(), converts))
        };
        let Some((repository, converts)) = self.checkout.get_or_init(open) else { return false };
        let repository = repository.lock();
        let entry = repository.index().ok().and_then(|it| it.get_path(&path_of(path), 0));
        let has_crlf = entry
            .is_some_and(|it| repository.find_blob(it.id).is_ok_and(|it| has_crlf(it.content())));
        (*converts || text != Text::Unspecified) && !has_crlf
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
