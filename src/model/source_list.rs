//! What the sources that one `trueup.hcl` lists know of each other.

use std::collections::{BTreeMap, BTreeSet};

use globset::GlobBuilder;
use serde::{Deserialize, Serialize};

use super::relation::SourceOrigin;
use super::resource::ResourceKey;
use super::resource::ResourceKind;

/// The `sources` of a `trueup.hcl`, as one run has found them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceList {
    /// Where the file is.
    pub origin: SourceOrigin,
    pub patterns: Vec<String>,
    pub environment: Option<String>,
    /// The folders that are part of the run, and the owner of each whose settings could be read.
    pub owners: BTreeMap<String, Option<String>>,
    /// The folders that do not declare the chosen environment.
    #[serde(default)]
    pub left_out: Vec<String>,
}

impl SourceList {
    /// Says why a folder that the patterns match is not part of the run.
    pub fn absence_of(&self, folder: &str) -> String {
        match self.environment.as_ref().filter(|_| self.left_out.iter().any(|it| it == folder)) {
            Some(name) => {
                format!("{folder} is left out until its trueup.hcl has `environment {name:?} {{}}`")
            }
            None => format!("{folder} is no longer among the sources"),
        }
    }

    /// The folder of a source that was applied from this list, and is no longer in it.
    pub fn former_folder<'a>(&self, owner: &str, origin: &'a SourceOrigin) -> Option<&'a str> {
        let folder = std::path::Path::new(&origin.folder)
            .strip_prefix(&self.origin.folder)
            .ok()?
            .to_str()?;
        let matches = |pattern: &String| {
            GlobBuilder::new(pattern)
                .literal_separator(true)
                .build()
                .is_ok_and(|it| it.compile_matcher().is_match(folder))
        };
        let is_of_environment =
            owner.rsplit_once('@').is_none_or(|(_, it)| Some(it) == self.environment.as_deref());
        let is_present = self.owners.contains_key(folder)
            || self.owners.values().flatten().any(|it| it == owner);
        let is_listed =
            origin.repository == self.origin.repository && self.patterns.iter().any(matches);
        (is_listed && is_of_environment && !is_present).then_some(folder)
    }
}

/// What the sources of a run ask for on one target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Siblings {
    #[serde(with = "super::json::pairs")]
    owners: BTreeMap<ResourceKey, Vec<String>>,
    /// The node pools that their jobs name.
    pub pools: BTreeSet<String>,
    /// For each source that has an error, its folder and the words in its files.
    unread: BTreeMap<String, BTreeSet<String>>,
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && !"-_".contains(it)).filter(|it| !it.is_empty())
}

impl Siblings {
    pub fn add(&mut self, owner: &str, resources: impl IntoIterator<Item = ResourceKey>) {
        resources
            .into_iter()
            .for_each(|key| self.owners.entry(key).or_default().push(owner.to_owned()));
    }

    pub fn add_unread(&mut self, folder: &str, text: &str) {
        self.unread.entry(folder.to_owned()).or_default().extend(words(text).map(str::to_owned));
    }

    /// A source with an error whose files have the resource's name, so that it may have moved there.
    pub fn unread_naming(&self, resource: &ResourceKey) -> Option<&String> {
        self.unread
            .iter()
            .find(|(_, all)| words(&resource.name).all(|it| all.contains(it)))
            .map(|it| it.0)
    }

    /// Whether a source has something in this namespace or node pool.
    pub fn uses(&self, object: &ResourceKey) -> bool {
        match object.kind {
            ResourceKind::Namespace => self.owners.keys().any(|it| it.namespace == object.name),
            kind => kind == ResourceKind::NodePool && self.pools.contains(&object.name),
        }
    }

    /// A source other than `own` that asks for the resource.
    pub fn other_owner(&self, resource: &ResourceKey, own: &str) -> Option<&str> {
        self.owners.get(resource)?.iter().map(String::as_str).find(|it| *it != own)
    }

    /// Whether some source has a job or a variable of this name, with or without its namespace.
    pub fn has_name(&self, name: &str) -> bool {
        self.owners.keys().any(|it| it.name == name || it.to_string() == name)
    }
}
