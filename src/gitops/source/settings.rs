//! Reading `trueup.hcl`, which holds the settings that Nomad's job files have no place for.

use std::collections::BTreeMap;
use std::sync::Arc;

use globset::{GlobBuilder, GlobSet};

use super::error::LoadError;
use super::secret_files::{self, SecretSettings};
use super::spanned::Spanned;
use super::volume_files::{self, VolumeBlocks};
use crate::model::{DEFAULT_NAMESPACE, DeployWindow, JobKey, Nanos, Schedule, ScheduleError, Time};
use crate::spec::jobspec::{
    Diagnostic, Reader, SourceFile, clean_path, did_you_mean, read_settings,
};

const DEFAULT_MAX_PRUNE: usize = 10;
/// The most entries in `exclude`, `sensitive` or `var_files`, and the most `deploy_window` blocks.
const MAX_LISTED: usize = 1_000;
const MAX_PATTERN_BYTES: usize = 1 << 10;
/// These two keep a job's record, which lists what it comes after, within a variable's size.
const MAX_AFTER: usize = 500;
const MAX_AFTER_BYTES: usize = 16 << 10;
const MAX_AFTER_IN_ALL: usize = 200_000;

/// The settings for the chosen environment.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// False if the file is missing or blank.
    pub has_content: bool,
    pub address: Option<String>,
    /// The variables to mask.
    pub(super) sensitive: Vec<Spanned>,
    /// The most jobs that one pass may remove.
    pub max_prune: usize,
    pub windows: Vec<DeployWindow>,
    pub self_heal: Option<bool>,
    /// The names of all the environments that the file declares.
    pub environments: Vec<String>,
    /// The one that was chosen.
    pub(super) environment: Option<String>,
    /// Whether any environment has an `address`.
    pub(super) has_environment_address: bool,
    pub(super) name: Option<String>,
    pub(super) exclude: GlobSet,
    /// The patterns of `exclude`, in its order.
    pub(super) patterns: Vec<Spanned>,
    pub(super) var_files: Vec<Spanned>,
    pub(super) secrets: Vec<SecretSettings>,
    pub(super) volumes: VolumeBlocks,
    /// The settings of single jobs, keyed by `id` or `namespace/id`.
    pub(super) jobs: BTreeMap<String, JobSettings>,
}

#[derive(Clone, Debug)]
pub struct JobSettings {
    pub label: Spanned,
    pub after: Vec<Spanned>,
    pub prune: bool,
    pub self_heal: Option<bool>,
    pub autoscaled: Vec<Spanned>,
    pub moved_from: Option<Spanned>,
}

/// The settings that can appear both at the top level and in an environment. An environment's take
/// precedence.
#[derive(Default)]
struct Layer {
    address: Option<String>,
    self_heal: Option<bool>,
    max_prune: Option<usize>,
    windows: Vec<DeployWindow>,
    secrets: Vec<SecretSettings>,
    volumes: VolumeBlocks,
}

impl Layer {
    fn read(b: &mut Reader) -> Self {
        Self {
            address: b.get("address"),
            self_heal: b.get("self_heal"),
            max_prune: b.get("max_prune"),
            windows: deploy_windows(b),
            secrets: secret_files::read_blocks(b),
            volumes: volume_files::read_blocks(b),
        }
    }
}

impl Settings {
    pub(super) fn read(
        file: &Arc<SourceFile>,
        environment: Option<&str>,
    ) -> Result<Self, LoadError> {
        let strings = |b: &mut Reader, name| list(b, name, MAX_LISTED);
        let read = |b: &mut Reader| {
            let (patterns, sensitive) = (strings(b, "exclude"), strings(b, "sensitive"));
            let common = Self {
                sensitive,
                name: name(b),
                exclude: exclude(b, &patterns),
                patterns,
                jobs: by_label(b, "job", |b| JobSettings {
                    label: Spanned::find_in(b, "", b.label()),
                    after: after(b),
                    prune: b.get::<Option<bool>>("prune").unwrap_or(true),
                    self_heal: b.get("self_heal"),
                    autoscaled: strings(b, "autoscaled"),
                    moved_from: moved_from(b),
                }),
                ..Self::default()
            };
            if common.jobs.values().map(|it| it.after.len()).sum::<usize>() > MAX_AFTER_IN_ALL {
                b.report(Diagnostic::error(format!(
                    "the `after` lists are past the limit of {MAX_AFTER_IN_ALL} names in all"
                )));
            }
            let environments =
                by_label(b, "environment", |b| (Layer::read(b), strings(b, "var_files")));
            (common, Layer::read(b), environments)
        };
        let (common, top, mut environments) =
            read_settings(file, read).map_err(LoadError::Invalid)?;
        let names: Vec<_> = environments.keys().cloned().collect();
        let has_environment_address = environments.values().any(|(own, _)| own.address.is_some());
        let (own, var_files) = match environment {
            None => Default::default(),
            Some(name) => environments.remove(name).ok_or_else(|| {
                unknown_environment(name, names.iter().map(String::as_str).collect(), file)
            })?,
        };
        Ok(Self {
            has_content: !file.text.trim().is_empty(),
            address: own.address.or(top.address),
            self_heal: own.self_heal.or(top.self_heal),
            max_prune: own.max_prune.or(top.max_prune).unwrap_or(DEFAULT_MAX_PRUNE),
            // An environment's hours replace the top level's, but a freeze holds everywhere.
            windows: top
                .windows
                .into_iter()
                .filter(|it| it.deny || own.windows.iter().all(|own| own.deny))
                .chain(own.windows.clone())
                .collect(),
            environments: names,
            environment: environment.map(str::to_owned),
            has_environment_address,
            var_files,
            secrets: [top.secrets, own.secrets].concat(),
            volumes: top.volumes.into_iter().chain(own.volumes).collect(),
            ..common
        })
    }

    /// A source that declares environments has values that are right for none of them without one.
    pub fn require_environment(&self) -> Result<(), LoadError> {
        if self.environments.is_empty() || self.environment.is_some() {
            return Ok(());
        }
        let message = "trueup.hcl declares environments, so this needs --env";
        Err(Diagnostic::error(message)
            .help(format!("choose one of: {}", self.environments.join(", ")))
            .into())
    }

    /// Whether it says anything that would be lost if a folder below it were deployed without it.
    pub(super) fn says_more_than_a_name(&self) -> bool {
        self.address.is_some()
            || self.self_heal.is_some()
            || self.max_prune != DEFAULT_MAX_PRUNE
            || !(self.sensitive.is_empty()
                && self.windows.is_empty()
                && self.environments.is_empty()
                && self.patterns.is_empty()
                && self.secrets.is_empty()
                && self.volumes.is_empty()
                && self.jobs.is_empty())
    }

    pub(super) fn self_heals(&self, job: &JobKey) -> bool {
        self.for_job(job).and_then(|settings| settings.self_heal).or(self.self_heal).unwrap_or(true)
    }

    /// Whether a job may be removed once its file is gone.
    pub fn may_prune(&self, job: &JobKey) -> bool {
        self.for_job(job).is_none_or(|settings| settings.prune)
    }

    /// The labels, `id` or `namespace/id`, of the `job` blocks that say `prune = false`.
    pub fn protected_jobs(&self) -> Vec<String> {
        self.jobs.iter().filter(|(_, it)| !it.prune).map(|(label, _)| label.clone()).collect()
    }

    pub(super) fn for_job(&self, job: &JobKey) -> Option<&JobSettings> {
        self.jobs.get(&format!("{}/{}", job.namespace, job.id)).or_else(|| self.jobs.get(&job.id))
    }
}

/// The job that `namespace/id` names, or that `id` names in `own_namespace`.
pub fn job_named(name: &str, own_namespace: &str) -> JobKey {
    let (namespace, id) = name.split_once('/').unwrap_or((own_namespace, name));
    JobKey::new(namespace, id)
}

fn list(b: &mut Reader, name: &'static str, limit: usize) -> Vec<Spanned> {
    let texts: Vec<String> = b.get(name);
    if texts.len() > limit {
        b.report(b.error_at(name, format!("`{name}` is past the limit of {limit} entries")));
        return Vec::new();
    }
    Spanned::find_all(b, name, texts)
}

fn after(b: &mut Reader) -> Vec<Spanned> {
    let names = list(b, "after", MAX_AFTER);
    if names.iter().map(|it| it.text.len()).sum::<usize>() > MAX_AFTER_BYTES {
        b.report(b.error_at(
            "after",
            format!("`after` is past the limit of {} KiB", MAX_AFTER_BYTES >> 10),
        ));
    }
    names
}

fn deploy_windows(b: &mut Reader) -> Vec<DeployWindow> {
    let windows = b.blocks("deploy_window", deploy_window).into_inner();
    if windows.len() > MAX_LISTED {
        b.report(
            b.error_at("deploy_window", format!("this is past the limit of {MAX_LISTED} windows")),
        );
    }
    windows
}

fn moved_from(b: &mut Reader) -> Option<Spanned> {
    let name: String = b.get::<Option<String>>("moved_from")?;
    let old = job_named(&name, DEFAULT_NAMESPACE);
    if old.namespace.trim().is_empty() || old.id.trim().is_empty() {
        b.report(b.error_at("moved_from", "`moved_from` must be \"ID\" or \"namespace/ID\""));
    }
    Some(Spanned::find_in(b, "moved_from", name))
}

fn unknown_environment(name: &str, known: Vec<&str>, file: &SourceFile) -> Diagnostic {
    let help = did_you_mean(name, known.iter().copied()).unwrap_or_else(|| match known[..] {
        [] => format!("declare it in {}: environment \"{name}\" {{}}", file.name),
        _ => format!("{} declares: {}", file.name, known.join(", ")),
    });
    Diagnostic::error(format!("unknown environment `{name}`")).help(help)
}

fn deploy_window(b: &mut Reader) -> DeployWindow {
    let cron: Option<String> = b.required("cron");
    let duration: Option<Nanos> = b.required("duration");
    let time_zone = b.get::<Option<String>>("time_zone").unwrap_or("UTC".into());
    match Schedule::new(cron.as_deref(), &time_zone) {
        Err(error @ ScheduleError::Cron { .. }) => b.report(b.error_at("cron", error.to_string())),
        Err(error) => b.report(b.error_at("time_zone", error.to_string())),
        Ok(schedule) if cron.is_some() && schedule.next_after(Time(1)).is_none() => {
            b.report(b.error_at("cron", "no date matches this, so the window would never open"));
        }
        Ok(_) => {}
    }
    if duration.is_some_and(|duration| duration < Nanos::from_secs(1)) {
        b.report(b.error_at("duration", "`duration` must be at least \"1s\""));
    }
    let (cron, duration) = (cron.unwrap_or_default(), duration.unwrap_or_default());
    DeployWindow { cron, duration, time_zone, deny: b.get("deny") }
}

fn name(b: &mut Reader) -> Option<String> {
    let name: String = b.get::<Option<String>>("name")?;
    // An owner is written `name@environment`, so the name cannot hold `@`.
    if name.trim().is_empty() || name.contains(|c: char| c == '@' || c.is_control()) {
        b.report(b.error_at("name", "`name` must be one line of text, without `@`"));
    }
    Some(name)
}

fn exclude(b: &mut Reader, patterns: &[Spanned]) -> GlobSet {
    let mut globs = Vec::new();
    for pattern in patterns {
        let path = clean_path(&pattern.text);
        let glob =
            match GlobBuilder::new(&path).literal_separator(true).backslash_escape(true).build() {
                _ if path.len() > MAX_PATTERN_BYTES => {
                    Err(format!("it is past the limit of {MAX_PATTERN_BYTES} bytes"))
                }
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
