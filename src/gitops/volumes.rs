//! The rules of `trueup volume`: which copies a name means, and when one may be released or deleted.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;

use crate::api::client::{Client, ClientResult};
use crate::api::{VolumeCondition, VolumeStatus, VolumeUsage};

#[derive(Debug, thiserror::Error)]
pub enum VolumeError {
    #[error("there is no volume {0}; `trueup volume list` shows those that there are")]
    Unknown(String),
    #[error(
        "volume {0} is a host_volume of a node's settings, and trueup deletes no folder that it has not made"
    )]
    NotOurs(String),
    #[error("volume {name} is in use by {users}, so nothing was deleted")]
    InUse { name: String, users: String },
    #[error("no group stays with a node for volume {0}, so there is nothing to release")]
    Unclaimed(String),
    #[error("volume {name} has data on {nodes}; choose one with --node")]
    OnSeveralNodes { name: String, nodes: String },
}

/// What the user has named.
pub struct VolumeChoice<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    /// A node's name, or the start of its id.
    pub node: Option<&'a str>,
}

impl VolumeChoice<'_> {
    fn copies(&self, mut all: Vec<VolumeStatus>) -> Result<Vec<VolumeStatus>, VolumeError> {
        all.retain(|it| {
            let is_there = self.node.is_none_or(|node| {
                it.node_name == node || (node.len() >= 4 && it.node_id.starts_with(node))
            });
            it.name == self.name && (!it.is_dynamic() || it.namespace == self.namespace) && is_there
        });
        let place = self.node.map(|it| format!(" on {it}")).unwrap_or_default();
        let named = format!("{}{place} in the namespace {}", self.name, self.namespace);
        if all.is_empty() { Err(VolumeError::Unknown(named)) } else { Ok(all) }
    }

    /// While the current copy is in use, those that were released can be deleted only by name of their node.
    pub fn to_delete(&self, all: Vec<VolumeStatus>) -> Result<Vec<VolumeStatus>, VolumeError> {
        let mut copies = self.copies(all)?;
        copies.retain(VolumeStatus::is_dynamic);
        if self.node.is_some() && copies.iter().any(|it| it.condition == VolumeCondition::Released)
        {
            copies.retain(|it| it.condition == VolumeCondition::Released);
        }
        let users =
            BTreeSet::from_iter(copies.iter().flat_map(|it| &it.users).map(ToString::to_string));
        match Vec::from_iter(users).join(", ") {
            _ if copies.is_empty() => Err(VolumeError::NotOurs(self.name.to_owned())),
            users if users.is_empty() => Ok(copies),
            users => Err(VolumeError::InUse { name: self.name.to_owned(), users }),
        }
    }

    pub fn to_release(&self, all: Vec<VolumeStatus>) -> Result<VolumeStatus, VolumeError> {
        let mut copies = self.copies(all)?;
        copies.retain(|it| it.is_claimed);
        if copies.iter().any(VolumeStatus::is_dynamic) {
            copies.retain(VolumeStatus::is_dynamic);
        }
        if copies.len() > 1 {
            let nodes = Vec::from_iter(copies.iter().map(|it| &*it.node_name)).join(", ");
            return Err(VolumeError::OnSeveralNodes { name: self.name.to_owned(), nodes });
        }
        copies.pop().ok_or_else(|| VolumeError::Unclaimed(self.name.to_owned()))
    }
}

/// Adds what each volume's node says of it. A node that does not answer says nothing.
pub async fn with_usage(
    client: &Client,
    volumes: Vec<VolumeStatus>,
) -> Vec<(VolumeStatus, Option<VolumeUsage>)> {
    let nodes = BTreeSet::from_iter(
        volumes.iter().map(|it| it.node_id.clone()).filter(|it| !it.is_empty()),
    );
    let asked = nodes.into_iter().map(async |node| {
        let usage = client.volume_usage(&node).await.unwrap_or_default();
        (node, usage)
    });
    let usage = BTreeMap::from_iter(join_all(asked).await);
    let pair = |it: VolumeStatus| {
        let own = usage
            .get(&it.node_id)
            .and_then(|all| all.get(if it.is_dynamic() { &*it.id } else { &it.name }))
            .cloned();
        (it, own)
    };
    volumes.into_iter().map(pair).collect()
}

/// Those of these copies that the cluster still has.
pub async fn remaining(
    client: &Client,
    copies: &[VolumeStatus],
) -> ClientResult<Vec<VolumeStatus>> {
    let mut all = client.volume_statuses().await?;
    all.retain(|it| copies.iter().any(|own| own.id == it.id));
    Ok(all)
}
