//! The `job` blocks of `trueup.hcl`, and the values that they and the environments give.

use std::collections::BTreeMap;

use super::spanned::{self, MAX_LISTED, Spanned};
use crate::model::{DEFAULT_NAMESPACE, JobKey};
use crate::spec::jobspec::{Diagnostic, Reader, VariableValues, clean_path};

/// These two keep a job's record, which lists what it comes after, within a variable's size.
const MAX_AFTER: usize = 500;
const MAX_AFTER_BYTES: usize = 16 << 10;
const MAX_AFTER_IN_ALL: usize = 200_000;

/// By label, which is `id` or `namespace/id`.
pub type JobBlocks = BTreeMap<String, JobSettings>;

#[derive(Clone, Debug)]
pub struct JobSettings {
    pub label: Spanned,
    pub after: Vec<Spanned>,
    pub prune: bool,
    pub self_heal: Option<bool>,
    pub autoscaled: Vec<Spanned>,
    pub moved_from: Option<Spanned>,
    /// It is set if the block makes a job of its own.
    pub instance: Option<Instance>,
    pub values: ValueSettings,
}

/// A job that a block makes from a file, which other blocks may name too.
#[derive(Clone, Debug)]
pub struct Instance {
    pub label: String,
    /// It is relative to the source's root.
    pub path: String,
    pub place: Spanned,
    pub is_template: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ValueSettings {
    pub var_files: Vec<Spanned>,
    pub vars: VariableValues,
    /// The keys of `vars`.
    pub names: Vec<Spanned>,
}

impl ValueSettings {
    /// `block` says in words where they are.
    pub fn read(b: &mut Reader, block: &str) -> Self {
        let (vars, names) = VariableValues::from_settings(b, block);
        let names = names.into_iter().map(|(name, span)| Spanned::at(b, span, name)).collect();
        Self { var_files: spanned::list(b, "var_files", MAX_LISTED), vars, names }
    }

    pub fn is_empty(&self) -> bool {
        self.var_files.is_empty() && self.vars.is_empty()
    }
}

impl Instance {
    /// Its namespace, if the label has one, and its ID.
    pub fn names(&self) -> (Option<&str>, &str) {
        self.label
            .split_once('/')
            .map_or((None, &self.label), |(namespace, id)| (Some(namespace), id))
    }
}

pub fn read_at_top(b: &mut Reader) -> JobBlocks {
    let blocks = spanned::by_label(b, "job", |b| JobSettings {
        after: after(b),
        prune: b.get::<Option<bool>>("prune").unwrap_or(true),
        self_heal: b.get("self_heal"),
        autoscaled: spanned::list(b, "autoscaled", MAX_LISTED),
        moved_from: moved_from(b),
        ..file_and_values(b, "")
    });
    if blocks.values().map(|it| it.after.len()).sum::<usize>() > MAX_AFTER_IN_ALL {
        b.report(Diagnostic::error(format!(
            "the `after` lists are past the limit of {MAX_AFTER_IN_ALL} names in all"
        )));
    }
    blocks
}

pub fn read_in_environment(b: &mut Reader) -> JobBlocks {
    let within = format!(" in environment {:?}", b.label());
    spanned::by_label(b, "job", |b| file_and_values(b, &within))
}

fn file_and_values(b: &mut Reader, within: &str) -> JobSettings {
    JobSettings {
        label: Spanned::find_in(b, "", b.label()),
        after: Vec::new(),
        prune: true,
        self_heal: None,
        autoscaled: Vec::new(),
        moved_from: None,
        instance: instance(b),
        values: ValueSettings::read(b, &format!("job {:?}{within}", b.label())),
    }
}

fn instance(b: &mut Reader) -> Option<Instance> {
    let (file, template) = (spanned::optional(b, "file"), spanned::optional(b, "templatefile"));
    if file.is_some() && template.is_some() {
        let error = b.error_at("templatefile", "a job has either `file` or `templatefile`");
        b.report(
            error.help(
                "`file` is for a plain job file, and `templatefile` for a Terraform template",
            ),
        );
    }
    let (is_template, place) = (template.is_some(), template.or(file)?);
    if b.label().split('/').count() > 2
        || b.label().split('/').any(|it| it.is_empty() || it.contains(char::is_whitespace))
    {
        b.report(
            b.error_at("", "this label cannot be a job's ID")
                .help("write \"ID\" or \"namespace/ID\", without spaces"),
        );
    }
    Some(Instance { label: b.label(), path: clean_path(&place.text), place, is_template })
}

/// The job that `namespace/id` names, or that `id` names in `own_namespace`.
pub fn job_named(name: &str, own_namespace: &str) -> JobKey {
    let (namespace, id) = name.split_once('/').unwrap_or((own_namespace, name));
    JobKey::new(namespace, id)
}

fn after(b: &mut Reader) -> Vec<Spanned> {
    let names = spanned::list(b, "after", MAX_AFTER);
    if names.iter().map(|it| it.text.len()).sum::<usize>() > MAX_AFTER_BYTES {
        b.report(b.error_at(
            "after",
            format!("`after` is past the limit of {} KiB", MAX_AFTER_BYTES >> 10),
        ));
    }
    names
}

fn moved_from(b: &mut Reader) -> Option<Spanned> {
    let name = spanned::optional(b, "moved_from")?;
    let old = job_named(&name.text, DEFAULT_NAMESPACE);
    if old.namespace.trim().is_empty() || old.id.trim().is_empty() {
        b.report(b.error_at("moved_from", "`moved_from` must be \"ID\" or \"namespace/ID\""));
    }
    Some(name)
}
