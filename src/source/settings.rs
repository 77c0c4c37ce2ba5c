//! `trueup.hcl`: what Nomad's job files cannot say.

use std::collections::BTreeMap;
use std::sync::Arc;

use globset::{GlobBuilder, GlobSet};

use super::LoadError;
use crate::jobspec::{
    Diagnostic, Reader, SourceFile, Span, clean_path, did_you_mean, read_settings,
};
use crate::model::JobKey;

pub const FILE_NAME: &str = "trueup.hcl";

/// The settings for the chosen environment.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub address: Option<String>,
    /// The variables to mask.
    pub sensitive: Vec<String>,
    pub(super) name: Option<String>,
    pub(super) exclude: GlobSet,
    pub(super) var_files: Vec<Written>,
    /// By `id` or `namespace/id`.
    pub(super) jobs: BTreeMap<String, JobSettings>,
}

#[derive(Clone, Debug)]
pub struct JobSettings {
    pub label: Written,
    pub after: Vec<Written>,
    pub prune: bool,
}

/// A word of the file, with its place.
#[derive(Clone, Debug)]
pub struct Written {
    pub text: String,
    file: Arc<SourceFile>,
    span: Span,
}

impl Written {
    /// Finds a quoted word within an attribute or a block's header.
    fn within(file: &Arc<SourceFile>, span: Span, text: String) -> Self {
        let quoted = format!("\"{text}\"");
        let found = file.text.get(span.range()).and_then(|written| written.find(&quoted));
        let span =
            found.map_or(span, |at| (span.start + at..span.start + at + quoted.len()).into());
        Self { text, file: file.clone(), span }
    }

    pub fn mark(&self, diagnostic: Diagnostic) -> Diagnostic {
        diagnostic.at(&self.file, self.span)
    }
}

struct Environment {
    address: Option<String>,
    var_files: Vec<Written>,
}

impl Settings {
    pub(super) fn read(
        file: &Arc<SourceFile>,
        environment: Option<&str>,
    ) -> Result<Self, LoadError> {
        let words = |b: &mut Reader, name| -> Vec<_> {
            let texts: Vec<String> = b.get(name);
            texts.into_iter().map(|text| Written::within(file, b.span_of(name), text)).collect()
        };
        let (mut settings, mut environments) = read_settings(file, |b| {
            let settings = Self {
                address: b.get("address"),
                sensitive: b.get("sensitive"),
                name: name(b),
                exclude: {
                    let patterns = words(b, "exclude");
                    exclude(b, &patterns)
                },
                var_files: Vec::new(),
                jobs: by_label(b, "job", |b| JobSettings {
                    label: Written::within(file, b.span_of(""), b.label()),
                    after: words(b, "after"),
                    prune: b.get::<Option<bool>>("prune").unwrap_or(true),
                }),
            };
            let environment = |b: &mut Reader| Environment {
                address: b.get("address"),
                var_files: words(b, "var_files"),
            };
            (settings, by_label(b, "environment", environment))
        })
        .map_err(LoadError::Invalid)?;

        let Some(name) = environment else { return Ok(settings) };
        let Some(chosen) = environments.remove(name) else {
            let known: Vec<_> = environments.keys().map(String::as_str).collect();
            let help =
                did_you_mean(name, known.iter().copied()).unwrap_or_else(|| match known[..] {
                    [] => format!("declare it in {}: environment \"{name}\" {{}}", file.name),
                    _ => format!("{} declares: {}", file.name, known.join(", ")),
                });
            return Err(Diagnostic::error(format!("unknown environment `{name}`"))
                .help(help)
                .into());
        };
        settings.address = chosen.address.or(settings.address);
        settings.var_files = chosen.var_files;
        Ok(settings)
    }

    /// Whether a job may be removed once its file is gone.
    pub fn may_prune(&self, job: &JobKey) -> bool {
        self.of_job(job).is_none_or(|settings| settings.prune)
    }

    pub(super) fn of_job(&self, job: &JobKey) -> Option<&JobSettings> {
        self.jobs.get(&format!("{}/{}", job.namespace, job.id)).or_else(|| self.jobs.get(&job.id))
    }
}

fn name(b: &mut Reader) -> Option<String> {
    let name: String = b.get::<Option<String>>("name")?;
    // An owner is its name, then `@` and the environment.
    if name.trim().is_empty() || name.contains(|c: char| c == '@' || c.is_control()) {
        b.report(b.error_at("name", "`name` must be one line of text, without `@`"));
    }
    Some(name)
}

fn exclude(b: &mut Reader, patterns: &[Written]) -> GlobSet {
    let mut globs = Vec::new();
    for pattern in patterns {
        let path = clean_path(&pattern.text);
        let glob =
            match GlobBuilder::new(&path).literal_separator(true).backslash_escape(true).build() {
                _ if path.starts_with('/') || path.split('/').next() == Some("..") => {
                    Err("it must be relative to the source's root, and stay inside it".to_owned())
                }
                built => built.map_err(|error| error.kind().to_string()),
            };
        match glob {
            Ok(glob) => globs.push(glob),
            Err(reason) => {
                b.report(pattern.mark(Diagnostic::error(format!("invalid pattern: {reason}"))))
            }
        }
    }
    GlobSet::new(globs).unwrap_or_else(|error| {
        b.report(b.error_at("exclude", format!("invalid pattern: {}", error.kind())));
        GlobSet::empty()
    })
}

fn by_label<T>(
    b: &mut Reader,
    name: &'static str,
    read: impl Fn(&mut Reader) -> T,
) -> BTreeMap<String, T> {
    let mut blocks = BTreeMap::new();
    b.labelled(name, |b| {
        if blocks.insert(b.label(), read(b)).is_some() {
            b.report(
                b.error_at("", format!("there is already a block for {name} `{}`", b.label())),
            );
        }
    });
    blocks
}
