//! Tells the writes that are about a preview from all others.

use crate::agent::control::state::Command;
use crate::api::client::variable_of_object;
use crate::api::record::{ResourceRecord, SourceRecord};
use crate::model::{ResourceKey, ResourceKind};
use crate::testing::model::names::Namespace;

pub const LIST_PREFIX: &str = "trueup/previews/";

#[derive(Clone, Copy, Debug)]
pub enum PreviewWrite {
    /// To the list of previews.
    List,
    Record(Namespace),
    Put(Namespace),
    Remove(Namespace),
}

impl PreviewWrite {
    pub fn of(command: &Command) -> Option<Self> {
        let (namespace, path, is_removal) = match command {
            Command::Register(it) => (it.job.namespace(), "", it.stopped),
            Command::Deregister { job, .. } => (&*job.namespace, "", true),
            Command::Abandon { job, .. } | Command::ForceReschedule { job, .. } => {
                (&*job.namespace, "", false)
            }
            Command::PutVariable { variable, .. } => (&*variable.namespace, &*variable.path, false),
            Command::DeleteVariable { namespace, path, .. } => (&**namespace, &**path, true),
            _ => return None,
        };
        if path.starts_with(LIST_PREFIX) {
            return Some(Self::List);
        }
        let preview = preview_of(namespace, path)?;
        Some(match is_removal {
            _ if path.starts_with("trueup/") && !path.starts_with("trueup/cluster/") => {
                Self::Record(preview)
            }
            true => Self::Remove(preview),
            false => Self::Put(preview),
        })
    }
}

/// The preview that a variable belongs to. Its namespace and two of its records are kept outside it.
pub fn preview_of(namespace: &str, path: &str) -> Option<Namespace> {
    Namespace::PREVIEWS.into_iter().find(|it| {
        let key = ResourceKey::cluster_wide(ResourceKind::Namespace, it.text());
        let source = || SourceRecord::path_of(&format!("shop@{}", it.text()));
        namespace == it.text()
            || ["trueup/cluster/", "trueup/objects/", "trueup/sources/"]
                .iter()
                .any(|it| path.starts_with(it))
                && [
                    variable_of_object(&key).path,
                    ResourceRecord::variable_for(&key).path,
                    source(),
                ]
                .contains(&path.to_owned())
    })
}
