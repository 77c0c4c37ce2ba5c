//! The rules of host volumes: a group goes where its data is, and a volume for one writer has no second.

use std::collections::BTreeMap;

use super::eligibility;
use super::infeasible::Infeasible;
use super::job_pass::JobPass;
use crate::agent::control::state::{Slot, VolumeClaim};
use crate::model::{
    AccessMode, AllocId, Allocation, DEFAULT_NAMESPACE, DynamicVolume, JobKey, Node, NodeId,
    NodeStatus, TaskGroup, Volume, VolumeId,
};

pub fn release_command(namespace: &str, name: &str) -> String {
    let name = shlex::try_quote(name).unwrap_or_default();
    match shlex::try_quote(namespace) {
        Ok(quoted) if namespace != DEFAULT_NAMESPACE => {
            format!("trueup volume release {name} --namespace {quoted}")
        }
        _ => format!("trueup volume release {name}"),
    }
}

fn ruled_out(name: &str, why: impl std::fmt::Display) -> Infeasible {
    Infeasible::Filtered(format!("host volume {name} ({why})"))
}

/// Whether this writer shares the volume with no other. One that names no mode gets the strictest
/// that a dynamic volume offers. A `host_volume` has no modes of its own.
fn writes_alone(request: &Volume, volume: Option<&DynamicVolume>) -> bool {
    match (AccessMode::parse(&request.access_mode), volume) {
        (_, Some(volume)) if !volume.offers(AccessMode::MultiWriter) => true,
        (None, Some(volume)) => volume.offers(AccessMode::SingleWriter),
        (mode, _) => mode == Some(AccessMode::SingleWriter),
    }
}

fn check_access(request: &Volume, volume: &DynamicVolume) -> Result<(), &'static str> {
    let wants_many = AccessMode::parse(&request.access_mode) == Some(AccessMode::MultiWriter);
    match () {
        () if request.read_only || volume.offers(AccessMode::MultiWriter) => Ok(()),
        () if !volume.offers(AccessMode::SingleWriter) => Err("it is for readers only"),
        () if wants_many => Err("it has no capability single-node-multi-writer"),
        () => Ok(()),
    }
}

impl<'a> JobPass<'a, '_> {
    fn dynamic_volume(&self, name: &str) -> Option<&'a DynamicVolume> {
        self.state.volume(self.job.namespace(), name)
    }

    fn top_job(&self) -> JobKey {
        JobKey::new(self.job.namespace(), self.job.parent_id().unwrap_or(&self.job.id))
    }

    pub fn volume_ids(&self, group: &TaskGroup, slot: u32) -> BTreeMap<String, VolumeId> {
        let names = group.volumes.values().map(|it| it.source_for(slot));
        names
            .filter_map(|name| self.dynamic_volume(&name).map(|it| (name, it.id.clone())))
            .collect()
    }

    /// Checks that the node has the group's volumes, and that no other node has its data.
    pub fn check_volumes(
        &self,
        group: &TaskGroup,
        slot: u32,
        node: &Node,
    ) -> Result<(), Infeasible> {
        for request in group.volumes.values() {
            let name = request.source_for(slot);
            let checked = match self.dynamic_volume(&name) {
                Some(volume) => self.check_dynamic(request, volume, node),
                None => self.check_configured(group, request, slot, node),
            };
            checked.map_err(|why| ruled_out(&name, why))?;
        }
        Ok(())
    }

    fn check_dynamic(
        &self,
        request: &Volume,
        volume: &DynamicVolume,
        node: &Node,
    ) -> Result<(), String> {
        check_access(request, volume)?;
        if self.state.awaits_strays() {
            return Err("after a restore, some node has yet to say which volumes it has".to_owned());
        }
        let mut placed = self.free_resources.placed_with_volumes.iter().map(|(alloc, _)| alloc);
        let first_user = placed.find(|it| it.volume_ids.get(&volume.name) == Some(&volume.id));
        let (home, name) = first_user
            .map_or((&volume.node_id, &volume.node_name), |it| (&it.node_id, &it.node_name));
        let release = || release_command(&volume.namespace, &volume.name);
        match &volume.problem {
            _ if home.is_empty() => match eligibility::check_for_volume(volume, node) {
                Err(Infeasible::Filtered(rule)) => Err(format!("its own {rule}")),
                _ => Ok(()),
            },
            _ if *home != node.id => Err(self.data_is_on(home, name, &release())),
            Some(why) => Err(format!("{why}; `{}` starts afresh", release())),
            None => Ok(()),
        }
    }

    fn check_configured(
        &self,
        group: &TaskGroup,
        request: &Volume,
        slot: u32,
        node: &Node,
    ) -> Result<(), String> {
        let name = request.source_for(slot);
        let claims = self.claims_to_follow(group, request, slot);
        if let Some(claim) = claims.first().filter(|_| claims.iter().all(|it| it.node != node.id)) {
            return Err(self.data_is_on(
                &claim.node,
                &claim.node_name,
                &release_command(DEFAULT_NAMESPACE, &name),
            ));
        }
        let offered = node.host_volumes.get(&name).ok_or("not configured")?;
        match &offered.unavailable {
            Some(why) => Err(why.clone()),
            None if offered.read_only && !request.read_only => Err("read-only there".to_owned()),
            None => Ok(()),
        }
    }

    /// The slot's own claim. Without one, it takes over from a group that is gone, unless its
    /// constraints show that it is meant for another node.
    fn claims_to_follow(
        &self,
        group: &TaskGroup,
        request: &Volume,
        slot: u32,
    ) -> Vec<&'a VolumeClaim> {
        let (name, job, state) = (request.source_for(slot), self.top_job(), self.state);
        let node_of = |claim: &VolumeClaim| state.node(&claim.node).map(|it| &**it);
        let needed = || {
            let claims = state.claims_on(&name).iter().filter(|_| !self.job.kind().is_system());
            claims.filter(|it| VolumeClaim::is_needed(request, &name, node_of(it)))
        };
        if let Some(own) = needed().find(|it| it.is_of(&job, &group.name, slot)) {
            return vec![own];
        }
        let abandoned = needed().filter(|it| it.slot == slot && state.is_abandoned(&name, it));
        let is_allowed = |node| eligibility::check_constraints(self.job, group, node).is_ok();
        abandoned.filter(|it| node_of(it).is_none_or(is_allowed)).collect()
    }

    fn data_is_on(&self, node: &NodeId, name: &str, release: &str) -> String {
        let state = match self.state.node(node) {
            None => ", which has left the cluster".to_owned(),
            Some(it) if it.status == NodeStatus::Down => ", which is down".to_owned(),
            Some(it) if it.drains_until_restarted() => ", whose agent is stopping".to_owned(),
            Some(it) if it.ineligible => {
                format!(", which takes no work until `trueup node enable {name}`")
            }
            Some(_) => String::new(),
        };
        format!("its data is on {name}{state}; `{release}` starts afresh without it")
    }

    /// Whether another group has written to one of this group's host volumes on this node.
    pub fn has_data_of_others(&self, group: &TaskGroup, slot: &Slot, node: &Node) -> bool {
        group.volumes.values().any(|request| {
            let (job, claims) =
                (self.top_job(), self.state.claims_on(&request.source_for(slot.number())));
            claims.iter().any(|it| it.node == node.id && (it.job != job || it.group != group.name))
        })
    }

    /// The stopping allocations that must end before a new one may write to its volumes on this node.
    /// It fails if one that stays is in the way.
    pub fn earlier_writers(
        &self,
        group: &TaskGroup,
        slot: &Slot,
        replaced: Option<&Allocation>,
        node: &Node,
    ) -> Result<Vec<AllocId>, Infeasible> {
        let mut earlier = Vec::new();
        for request in group.volumes.values().filter(|it| !it.read_only) {
            let name = request.source_for(slot.number());
            let volume = self.dynamic_volume(&name);
            let is_shared = |node: &Node| {
                volume.is_none() && node.host_volumes.get(&name).is_some_and(|it| it.is_shared)
            };
            let nodes = match is_shared(node) {
                true => {
                    Vec::from_iter(self.state.nodes().filter(|it| is_shared(it)).map(|it| &it.id))
                }
                false => vec![&node.id],
            };
            let stored =
                nodes.iter().flat_map(|it| self.state.allocs_on(it)).filter(|it| !it.has_ended());
            let stored = stored.filter_map(|it| Some((&**it, self.state.group_of(it)?)));
            let placed = self
                .free_resources
                .placed_with_volumes
                .iter()
                .map(|(alloc, group)| (alloc, *group));
            for (other, its_group) in
                stored.chain(placed.filter(|(it, _)| nodes.contains(&&it.node_id)))
            {
                let conflicts = |its: &Volume| {
                    !its.read_only
                        && its.source_for(other.slot()) == name
                        && other.volume_ids.get(&name) == volume.map(|it| &it.id)
                        && (writes_alone(request, volume) || writes_alone(its, volume))
                };
                if !its_group.volumes.values().any(conflicts) {
                    continue;
                } else if replaced.is_some_and(|it| it.id == other.id)
                    || self.free_resources.is_leaving(other)
                {
                    earlier.push(other.id.clone());
                } else {
                    let hint = if matches!(slot, Slot::Canary(_)) {
                        ", so there can be no canary"
                    } else {
                        ""
                    };
                    return Err(ruled_out(
                        &name,
                        format_args!("it takes one writer, and has {}{hint}", other.name),
                    ));
                }
            }
        }
        Ok(earlier)
    }
}
