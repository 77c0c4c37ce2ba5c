//! Gives a file the line ends that it has in a checkout on Linux with git's default settings. Otherwise two
//! checkouts of one commit, or a checkout and its remote, would each deploy over the other.

use git2::Repository;
use globset::GlobBuilder;

use super::enclosing;
use super::entry_kind::EntryKind;
use super::os_names::path_of;
use super::tree::{Resolved, Tree};
use crate::model::decode_text;
use crate::spec::jobspec::limits;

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
    fn of(tree: &Tree, path: &str) -> Self {
        let mut attributes = Self::default();
        for folder in Vec::from_iter(enclosing::upwards(path).skip(1)).into_iter().rev() {
            let Ok(Resolved::Inside(file, EntryKind::File)) =
                tree.resolve(folder, ".gitattributes")
            else {
                continue;
            };
            let text = decode_text(&tree.read(&file, limits::FILE_BYTES).unwrap_or_default()).0;
            for mut words in text.lines().map(str::split_whitespace) {
                if words.next().is_some_and(|it| matches(it, enclosing::path_from(folder, path))) {
                    words.for_each(|word| attributes.set(word));
                }
            }
        }
        attributes
    }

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

fn matches(pattern: &str, path: &str) -> bool {
    let path = if pattern.contains('/') { path } else { path.rsplit('/').next().unwrap_or(path) };
    let glob = || GlobBuilder::new(pattern.trim_start_matches('/')).literal_separator(true).build();
    !pattern.starts_with('#') && glob().is_ok_and(|it| it.compile_matcher().is_match(path))
}

/// `tree` must be in a git repository.
pub fn as_on_linux(tree: &Tree, path: &str, bytes: Vec<u8>) -> Vec<u8> {
    if !bytes.contains(&b'\n') {
        return bytes;
    }
    let Attributes { text, is_crlf } = Attributes::of(tree, path);
    let text = if text == Text::Unspecified && is_crlf.is_some() { Text::Yes } else { text };
    if text == Text::No || text != Text::Yes && is_binary(&bytes) {
        return bytes;
    }
    let is_converted = tree.is_on_disk() && has_crlf(&bytes) && is_stored_with_lf(tree, path, text);
    let stored = if is_converted { with_line_end(&bytes, b"\n") } else { bytes };
    if is_crlf == Some(true) && (text == Text::Yes || !has_crlf(&stored)) {
        return with_line_end(&stored, b"\r\n");
    }
    stored
}

/// Unless it is told that a file is text, git leaves one alone that it has stored with CRLF.
fn is_stored_with_lf(tree: &Tree, path: &str, text: Text) -> bool {
    let file = tree.root.join(path_of(path));
    let ask = || {
        let repository = Repository::discover(file.parent()?).ok()?;
        let config = repository.config().ok()?;
        let converts = text != Text::Unspecified
            || config.get_bool("core.autocrlf").unwrap_or(false)
            || config.get_string("core.autocrlf").is_ok_and(|it| it == "input");
        let entry =
            repository.index().ok()?.get_path(file.strip_prefix(repository.workdir()?).ok()?, 0);
        let has_crlf = entry
            .is_some_and(|it| repository.find_blob(it.id).is_ok_and(|it| has_crlf(it.content())));
        Some(converts && !has_crlf)
    };
    ask() == Some(true)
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
