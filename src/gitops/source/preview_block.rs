//! An `environment` whose label is a pattern, and its `preview` block.

use super::resource_blocks::{ObjectBlocks, VariableBlock};
use crate::model::{ClusterObject, DEFAULT_NAMESPACE, Nanos, Preview, ResourceKind};
use crate::spec::jobspec::{Diagnostic, Reader};

const DEFAULT_TTL: Nanos = Nanos::from_hours(72);
const LONGEST_TTL: Nanos = Nanos::from_hours(365 * 24);
const DEFAULT_MAX: usize = 10;
/// The record that lists a source's previews must fit in a variable.
const HIGHEST_MAX: usize = 100;
const MAX_URL_BYTES: usize = 2 << 10;

pub fn is_pattern(label: &str) -> bool {
    label.contains('*')
}

/// Whether `--env name` chooses the environment with this label.
pub fn matches(label: &str, name: &str) -> bool {
    match label.split_once('*') {
        Some((start, end)) => name
            .strip_prefix(start)
            .and_then(|it| it.strip_suffix(end))
            .is_some_and(|it| !it.is_empty() && !is_pattern(it)),
        None => label == name,
    }
}

/// A name for which a pattern's block is read when no pull request is meant.
pub fn sample_name(label: &str) -> String {
    label.replace('*', "0")
}

/// Reads the block from its `environment`, for the preview called `name`.
pub fn read(b: &mut Reader, name: &str) -> Option<Preview> {
    let pattern = b.label();
    let preview = b.block("preview", |b| Preview {
        name: name.to_owned(),
        pattern: pattern.clone(),
        source: String::new(),
        ttl: ttl(b),
        max: max(b),
        url: url(b),
    });
    let is_valid = pattern.matches('*').count() == 1
        && pattern != "*"
        && ClusterObject::check_name(ResourceKind::Namespace, &sample_name(&pattern)).is_ok();
    let problem = match (&preview, is_pattern(&pattern)) {
        (None, true) => "an environment whose name is a pattern needs a `preview` block",
        (Some(_), _) if !is_valid => {
            "a preview's name must be letters, digits and `-` around one `*`, such as \"pr-*\""
        }
        _ => return preview,
    };
    b.report(b.error_at("", problem));
    None
}

fn ttl(b: &mut Reader) -> Nanos {
    let ttl = b.get::<Option<Nanos>>("ttl").unwrap_or(DEFAULT_TTL);
    if !(Nanos::from_secs(1)..=LONGEST_TTL).contains(&ttl) {
        b.report(b.error_at("ttl", "`ttl` must be between \"1s\" and \"8760h\""));
    }
    ttl
}

fn max(b: &mut Reader) -> usize {
    let max = b.get::<Option<usize>>("max").unwrap_or(DEFAULT_MAX);
    if !(1..=HIGHEST_MAX).contains(&max) {
        b.report(b.error_at("max", format!("`max` must be between 1 and {HIGHEST_MAX}")));
    }
    max
}

/// It becomes a link in a pull request, so nothing in it may end that link.
fn url(b: &mut Reader) -> Option<String> {
    let text = b.get::<Option<String>>("url")?;
    let is_plain = |it: char| it.is_ascii_graphic() && !"<>\"`\\".contains(it);
    let is_link = url::Url::parse(&text).is_ok_and(|it| {
        matches!(it.scheme(), "http" | "https")
            && it.username().is_empty()
            && it.password().is_none()
    });
    if !is_link || !text.chars().all(is_plain) || text.len() > MAX_URL_BYTES {
        let error = b.error_at("url", "`url` must be an HTTP or HTTPS address, without a login");
        b.report(error.help("percent-encode any space, quote, `<`, `>` or letter outside ASCII"));
    }
    Some(text)
}

/// Refuses what a preview's `environment` cannot declare.
pub fn check_blocks(
    b: &mut Reader,
    name: &str,
    variables: &[VariableBlock],
    objects: &ObjectBlocks,
) {
    if b.has("namespace") {
        let error = b.error_at("namespace", "a preview cannot be in another namespace");
        b.report(error.help("its name is its namespace, so leave this out"));
    }
    for block in variables.iter().filter(|it| it.namespace.as_ref().is_some_and(|it| it != name)) {
        b.report(outside_namespace(block));
    }
    for ((kind, _), block) in objects {
        let why = if kind.holds_data() {
            "its data would outlast the preview"
        } else {
            "it would be shared with the whole cluster"
        };
        let message = format!("a preview cannot declare this {}, because {why}", kind.noun());
        b.report(block.file.mark(Diagnostic::error(message)));
    }
}

pub fn outside_namespace(block: &VariableBlock) -> Diagnostic {
    let error = Diagnostic::error("a preview cannot write a variable in another namespace");
    block.label.mark(error).help("leave `namespace` out")
}

/// `taken` has the namespaces of the other environments.
pub fn check_name<'a>(name: &str, taken: impl Iterator<Item = &'a str>) -> Result<(), Diagnostic> {
    let refuse =
        |why: &str| Diagnostic::error(format!("a preview cannot be called `{name}`: {why}"));
    ClusterObject::check_name(ResourceKind::Namespace, name).map_err(|why| refuse(&why))?;
    // DNS tells no case apart.
    if name.contains(|it: char| it.is_ascii_uppercase()) {
        return Err(refuse("its letters must be in lower case"));
    }
    match taken.chain([DEFAULT_NAMESPACE]).any(|it| it.eq_ignore_ascii_case(name)) {
        true => Err(refuse("that namespace is another environment's")),
        false => Ok(()),
    }
}
