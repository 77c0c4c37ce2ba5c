//! Functions on files and paths. The files themselves come from the caller.

use base64::Engine;
use globset::GlobBuilder;

use super::args::Args;
use super::context::FileError;
use super::error::{CallError, CallResult, refusal};
use super::function::{Function, function};
use crate::spec::jobspec::value::{SequenceKind, Value};

/// Reaching a file costs about as much as building this many bytes.
pub const ACCESS_WORK: usize = 16 << 10;

pub const FUNCTIONS: &[Function] = &[
    function("abspath", 1..=1, |args| Ok(args.context.files.absolute(&args.text(0)?).into())),
    function("basename", 1..=1, |args| {
        let path = args.text(0)?;
        let last = path.split('/').rfind(|part| !part.is_empty());
        Ok(last.unwrap_or(if path.is_empty() { "." } else { "/" }).into())
    }),
    function("dirname", 1..=1, |args| {
        let path = args.text(0)?;
        Ok(clean_path(&path[..path.rfind('/').map_or(0, |at| at + 1)]).into())
    }),
    function("file", 1..=1, |args| {
        let text = String::from_utf8(read(args)?);
        Ok(text.map_err(|_| "the file is not UTF-8; filebase64() reads any file")?.into())
    })
    .with_work(|_, _| ACCESS_WORK),
    function("filebase64", 1..=1, |args| {
        Ok(base64::engine::general_purpose::STANDARD.encode(read(args)?).into())
    })
    .with_work(|_, _| ACCESS_WORK),
    function("fileexists", 1..=1, fileexists).with_work(|_, _| 4 * ACCESS_WORK),
    function("fileset", 2..=2, fileset).with_work(|_, _| 64 * ACCESS_WORK),
    function("pathexpand", 1..=1, |args| Ok(expanded_path(args)?.into())),
];

/// Returns the shortest equivalent path, without looking at the file system.
pub fn clean_path(path: &str) -> String {
    let is_absolute = path.starts_with('/');
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            ".." if is_absolute => {}
            "" | "." => {}
            _ => parts.push(part),
        }
    }
    match parts.join("/") {
        joined if is_absolute => format!("/{joined}"),
        joined if joined.is_empty() => ".".into(),
        joined => joined,
    }
}

fn expanded_path(args: &Args) -> CallResult<String> {
    let path = args.text(0)?;
    match path.strip_prefix('~') {
        None => Ok(path.to_string()),
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            Ok(clean_path(&(args.context.files.home().ok_or("there is no home folder")? + rest)))
        }
        Some(_) => Err("another user's home folder cannot be expanded".into()),
    }
}

fn failure(path: &str, error: &FileError) -> CallError {
    let message = format!("`{path}` {error}");
    let failure = if matches!(error, FileError::Refused(_) | FileError::Unreadable(_)) {
        refusal(message)
    } else {
        message.into()
    };
    CallError { argument: Some(0), ..failure }
}

pub fn read(args: &Args) -> CallResult<Vec<u8>> {
    let path = expanded_path(args)?;
    args.context.files.read(&path).map_err(|error| failure(&path, &error))
}

fn fileexists(args: &Args) -> CallResult {
    let path = expanded_path(args)?;
    match args.context.files.read(&path) {
        Ok(_) => Ok(Value::Bool(true)),
        Err(FileError::Missing) => Ok(Value::Bool(false)),
        Err(error) => Err(failure(&path, &error)),
    }
}

fn fileset(args: &Args) -> CallResult {
    let pattern = clean_path(&args.text(1)?);
    // Listing starts below the pattern's literal folders, so that `*.conf` does not walk a whole
    // repository.
    let first_wildcard = pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len());
    let (prefix, rest) =
        pattern.split_at(pattern[..first_wildcard].rfind('/').map_or(0, |at| at + 1));
    let glob = GlobBuilder::new(rest).literal_separator(true).build();
    let glob = glob.and_then(|glob| globset::GlobSet::new([glob]));
    let glob = glob.map_err(|error| format!("invalid pattern: {}", error.kind()))?;
    let depth = if rest.contains("**") { usize::MAX } else { rest.split('/').count() };
    let base = expanded_path(args)?;
    let folder = clean_path(&format!("{}/{prefix}", if base.is_empty() { "." } else { &base }));
    let names = match args.context.files.list(&folder, depth, &|name| glob.is_match(name)) {
        Err(FileError::Missing) => Vec::new(),
        other => other.map_err(|error| failure(&folder, &error))?,
    };
    Ok(Value::sequence(
        SequenceKind::Set,
        names.iter().map(|name| format!("{prefix}{name}").into()),
    ))
}
