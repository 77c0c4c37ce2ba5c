//! From a source's encrypted files and a cluster's variables to the changes between them, under
//! the rules of ownership and pruning that jobs have. A change names keys, never values.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Action, Hindrance, Intent, Options, Plan, Scope};
use crate::api::record::RecordError;
use crate::model::{DeployWindow, JobKey, Variable};

const FORMAT: u32 = 1;

type Items = BTreeMap<String, String>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct WantedVariable {
    pub namespace: String,
    pub path: String,
    pub file: String,
    pub prune: bool,
    pub self_heal: bool,
    /// The file as it is in the source.
    pub encrypted: String,
    /// `None` without the key. They are never written down.
    #[serde(skip)]
    pub items: Option<Items>,
}

impl std::fmt::Debug for WantedVariable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{} from {}", self.namespace, self.path, self.file)
    }
}

/// What the reconciler remembers about a variable, in another. It is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VariableRecord {
    pub owner: String,
    pub namespace: String,
    pub path: String,
    pub file: String,
    pub prune: bool,
    /// Of the encrypted file, so it says nothing about the values.
    pub file_hash: String,
    /// The variable's index once it held that file's items; zero until then.
    pub written_index: u64,
    /// The record's own, for compare-and-set.
    #[serde(default)]
    pub index: u64,
}

impl VariableRecord {
    pub const PATH_PREFIX: &str = "trueup/secrets/";

    pub fn to_variable(&self) -> Variable {
        let json = serde_json::to_string(&Self { index: 0, ..self.clone() }).unwrap_or_default();
        Variable {
            namespace: self.namespace.clone(),
            path: format!(
                "{}{}",
                Self::PATH_PREFIX,
                hex::encode(&Sha256::digest(&self.path)[..16])
            ),
            items: [("format".into(), FORMAT.to_string()), ("record".into(), json)].into(),
            modify_index: self.index,
            ..Variable::default()
        }
    }

    pub fn from_variable(variable: &Variable) -> Result<Self, RecordError> {
        let record: Self = RecordError::decode(variable, "record", FORMAT)?;
        let place = record.to_variable();
        let is_in_place = (&place.namespace, &place.path) == (&variable.namespace, &variable.path);
        is_in_place
            .then_some(Self { index: variable.modify_index, ..record })
            .ok_or_else(|| RecordError::Damaged(variable.path.clone()))
    }

    /// Without the key, and without reading the variable.
    pub fn proves_in_sync(&self, wanted: &WantedVariable, index: u64) -> bool {
        index != 0 && self.written_index == index && self.file_hash == wanted.file_hash()
    }
}

impl WantedVariable {
    fn file_hash(&self) -> String {
        hex::encode(Sha256::digest(&self.encrypted))
    }
}

/// What a cluster has at one path.
#[derive(Clone, Default)]
pub struct SeenVariable {
    pub record: Option<VariableRecord>,
    /// Zero if there is no such variable.
    pub index: u64,
    /// `None` if they were not needed, or may not be read.
    pub items: Option<Items>,
}

impl std::fmt::Debug for SeenVariable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} at index {}", self.record, self.index)
    }
}

/// By namespace and path.
pub type SeenVariables = BTreeMap<(String, String), SeenVariable>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyChanges {
    pub added: Vec<String>,
    pub changed: Vec<String>,
    pub removed: Vec<String>,
}

impl KeyChanges {
    fn between(old: &Items, new: &Items) -> Self {
        let only_in =
            |a: &Items, b: &Items| a.keys().filter(|key| !b.contains_key(*key)).cloned().collect();
        let changed =
            new.iter().filter(|(key, value)| old.get(*key).is_some_and(|it| it != *value));
        Self {
            added: only_in(new, old),
            changed: changed.map(|(key, _)| key.clone()).collect(),
            removed: only_in(old, new),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VariableChange {
    /// Create, Update, Remove or Adopt; or Note or Forget, which concern only the record.
    pub action: Action,
    /// `None`: it cannot tell, for want of the age key or of the right to read the variable.
    pub keys: Option<KeyChanges>,
    pub hindrance: Option<Hindrance>,
    /// The variable's index when the plan was made; zero if it did not exist.
    pub seen_index: u64,
    pub seen_record: Option<VariableRecord>,
    /// The record to write. It names the variable and its file.
    pub record: VariableRecord,
    pub encrypted: String,
}

impl VariableChange {
    pub fn is_change(&self) -> bool {
        !matches!(self.action, Action::Note | Action::Forget)
    }

    pub fn is_refused(&self) -> bool {
        self.hindrance.as_ref().is_some_and(Hindrance::is_guard)
    }

    /// What it goes by among jobs, in progress and in the summary.
    pub fn name(&self) -> JobKey {
        JobKey::new(&self.record.namespace, format!("variable {}", self.record.path))
    }
}

/// For a plan whose steps are settled.
pub(super) fn add_to(plan: &mut Plan, intent: &Intent, seen: &SeenVariables, options: &Options) {
    let nothing = SeenVariable::default();
    for wanted in &intent.variables {
        let seen = seen.get(&(wanted.namespace.clone(), wanted.path.clone())).unwrap_or(&nothing);
        plan.variables.extend(of_wanted(wanted, seen, intent, options));
    }
    for seen in seen.values() {
        plan.variables.extend(of_unwanted(seen, intent, &mut plan.warnings));
    }
    let is_mass_prune = |it: &&Hindrance| {
        matches!(it, Hindrance::RemovesEveryJob | Hindrance::RemovesTooMany { .. })
    };
    let of_jobs =
        plan.steps.iter().filter_map(|step| step.hindrance.as_ref()).find(is_mass_prune).cloned();
    let (count, limit) =
        (plan.variables.iter().filter(|it| it.action == Action::Remove).count(), intent.max_prune);
    let mass_prune = match intent.scope {
        Scope::WholeSource if options.force_prune => None,
        Scope::WholeSource if intent.jobs.is_empty() && intent.variables.is_empty() => {
            Some(Hindrance::RemovesEveryJob)
        }
        Scope::WholeSource => {
            of_jobs.or((count > limit).then_some(Hindrance::RemovesTooMany { count, limit }))
        }
        _ => None,
    };
    let older = options.newer_revision.clone().map(|applied| Hindrance::OlderCommit { applied });
    let is_closed =
        options.unattended_at.is_some_and(|now| !DeployWindow::allow(&intent.windows, now));
    for change in &mut plan.variables {
        let pruning = mass_prune.clone().filter(|_| change.action == Action::Remove);
        let closed = is_closed.then_some(Hindrance::OutsideWindow);
        let deferred = options.deferred.contains(&change.name()).then_some(Hindrance::Deferred);
        change.hindrance =
            change.hindrance.take().or(older.clone()).or(pruning).or(closed).or(deferred);
    }
    plan.variables.retain(|it| it.is_change() || it.hindrance.is_none());
}

fn of_wanted(
    wanted: &WantedVariable,
    seen: &SeenVariable,
    intent: &Intent,
    options: &Options,
) -> Option<VariableChange> {
    let owner = seen.record.as_ref().map(|record| &record.owner);
    let old = if seen.index == 0 { Some(&Items::new()) } else { seen.items.as_ref() };
    let keys = match seen.record.as_ref().is_some_and(|it| it.proves_in_sync(wanted, seen.index)) {
        true => Some(KeyChanges::default()),
        false => old.zip(wanted.items.as_ref()).map(|(old, new)| KeyChanges::between(old, new)),
    };
    let is_same = seen.index != 0 && keys == Some(KeyChanges::default());
    let WantedVariable { namespace, path, file, prune, encrypted, .. } = wanted.clone();
    let record = VariableRecord {
        owner: intent.owner.clone(),
        namespace,
        path,
        file,
        prune,
        file_hash: wanted.file_hash(),
        written_index: if is_same { seen.index } else { 0 },
        index: seen.record.as_ref().map_or(0, |it| it.index),
    };
    let action = match () {
        () if seen.index == 0 => Action::Create,
        () if !is_same => Action::Update,
        () if seen.record.as_ref() == Some(&record) => return None,
        () if owner == Some(&intent.owner) => Action::Note,
        () => Action::Adopt,
    };
    let has_drifted = seen
        .record
        .as_ref()
        .is_some_and(|it| it.written_index != 0 && it.file_hash == record.file_hash);
    let hindrance = match owner {
        Some(other) if *other != intent.owner => (options.adopt_from.as_ref() != Some(other))
            .then(|| Hindrance::OtherOwner(other.clone())),
        None => (seen.index != 0 && !options.adopt).then_some(Hindrance::NoOwner),
        Some(_) => {
            (has_drifted && !is_same && !wanted.self_heal && options.unattended_at.is_some())
                .then_some(Hindrance::NoSelfHeal)
        }
    };
    Some(VariableChange {
        action,
        keys,
        hindrance,
        seen_index: seen.index,
        seen_record: seen.record.clone(),
        record,
        encrypted,
    })
}

fn of_unwanted(
    seen: &SeenVariable,
    intent: &Intent,
    warnings: &mut Vec<String>,
) -> Option<VariableChange> {
    let record = seen.record.clone().filter(|it| it.owner == intent.owner)?;
    let is_wanted = intent
        .variables
        .iter()
        .any(|it| it.namespace == record.namespace && it.path == record.path);
    let action = match intent.scope {
        _ if is_wanted => return None,
        Scope::OneFile | Scope::Destroy { file: Some(_) } => return None,
        _ if seen.index == 0 => Action::Forget,
        Scope::WholeSource if !record.prune => {
            let path = &record.path;
            warnings.push(format!("the variable {path} has no `secret` block any more, and is kept because of prune = false"));
            return None;
        }
        _ => Action::Remove,
    };
    Some(VariableChange {
        action,
        keys: seen.items.as_ref().map(|old| KeyChanges::between(old, &Items::new())),
        hindrance: None,
        seen_index: seen.index,
        seen_record: Some(record.clone()),
        record,
        encrypted: String::new(),
    })
}

/// The variables of a cluster that has exactly what `intent` asks for.
pub(super) fn as_if_applied(intent: &Intent) -> SeenVariables {
    let seen = |wanted: &WantedVariable| {
        let change = of_wanted(wanted, &SeenVariable::default(), intent, &Options::default());
        let record = change.map(|it| VariableRecord { written_index: 1, ..it.record });
        (
            (wanted.namespace.clone(), wanted.path.clone()),
            SeenVariable { record, index: 1, items: wanted.items.clone() },
        )
    };
    intent.variables.iter().map(seen).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_still_opens_and_a_newer_one_is_refused() {
        let mut stored: Variable =
            serde_json::from_str(include_str!("../../../testdata/stored/variable-record-1.json"))
                .unwrap();
        let record = VariableRecord::from_variable(&stored).unwrap();
        assert_eq!(
            (&*record.owner, &*record.path, record.written_index),
            ("shop", "nomad/jobs/web", 7)
        );

        stored.items.insert("format".into(), "2".into());
        assert!(matches!(VariableRecord::from_variable(&stored), Err(RecordError::Newer(_))));
    }
}
