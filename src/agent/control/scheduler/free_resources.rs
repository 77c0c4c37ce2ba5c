//! Tracks the free resources on each node during one round, including that round's own decisions.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use fastrand::Rng;

use super::fit::fit;
use super::infeasible::Infeasible;
use super::pass_mode::PassMode;
use crate::agent::control::state::{State, Usage};
use crate::model::{AllocId, AllocatedResources, Allocation, Node, NodeId, TaskGroup};

/// A new allocation lists each one that it waits for, and many may be placed at once. If the room
/// of this many is not enough, it is placed once some have ended.
const MAX_WAITED_FOR: usize = 100;

static UNUSED: LazyLock<Usage> = LazyLock::new(Usage::default);

pub struct FreeResources<'a> {
    state: &'a State,
    mode: PassMode,
    usage: BTreeMap<NodeId, Usage>,
    stopped_in_this_round: BTreeMap<NodeId, Vec<&'a Arc<Allocation>>>,
    /// This round's placements that have volumes, which the state does not know yet.
    pub placed_with_volumes: Vec<(Allocation, &'a TaskGroup)>,
}

/// The resources for a new allocation, and the allocations that must end before it can start.
pub struct Claim {
    pub resources: AllocatedResources,
    pub starts_after: Vec<AllocId>,
}

impl<'a> FreeResources<'a> {
    pub fn new(state: &'a State, mode: PassMode) -> Self {
        Self {
            state,
            mode,
            usage: BTreeMap::new(),
            stopped_in_this_round: BTreeMap::new(),
            placed_with_volumes: Vec::new(),
        }
    }

    pub fn usage(&self, node: &NodeId) -> &Usage {
        self.usage.get(node).or(self.state.usage(node)).unwrap_or(&UNUSED)
    }

    pub fn occupy(&mut self, alloc: &Allocation) {
        let before = || self.state.usage(&alloc.node_id).cloned().unwrap_or_default();
        self.usage.entry(alloc.node_id.clone()).or_insert_with(before).add(alloc);
    }

    /// Notes that an allocation is stopping. Its resources stay in use until it ends, but they can
    /// be promised to a new allocation that waits for it.
    pub fn release(&mut self, alloc: &'a Arc<Allocation>) {
        self.stopped_in_this_round.entry(alloc.node_id.clone()).or_default().push(alloc);
    }

    /// Whether the allocation has been told to stop, in this round or earlier.
    pub fn is_leaving(&self, alloc: &Allocation) -> bool {
        let mut stopped = self.stopped_in_this_round.get(&alloc.node_id).into_iter().flatten();
        !alloc.is_wanted() || stopped.any(|it| it.id == alloc.id)
    }

    /// Finds resources on `node`, counting those of `replaces` as free. If that is not enough, the
    /// resources of the allocations that are stopping there count too, and the new allocation waits
    /// for all of them to end.
    pub fn claim(
        &self,
        node: &Node,
        group: &TaskGroup,
        replaces: Option<&'a Arc<Allocation>>,
        rng: &mut Rng,
    ) -> Result<Claim, Infeasible> {
        let usage = self.usage(&node.id);
        let mut attempt = |leaving: &[&Arc<Allocation>]| {
            let mut later = std::borrow::Cow::Borrowed(usage);
            leaving.iter().for_each(|alloc| later.to_mut().remove(alloc));
            let resources = fit(node, group, usage, &later, rng)?;
            let waited_for = leaving.iter().take(MAX_WAITED_FOR);
            Ok(Claim { resources, starts_after: waited_for.map(|it| it.id.clone()).collect() })
        };
        let mut leaving: Vec<_> =
            replaces.into_iter().filter(|old| old.node_id == node.id).collect();
        attempt(&leaving).or_else(|_| {
            leaving.extend(self.state.stopping_on(&node.id));
            leaving.extend(self.stopped_in_this_round.get(&node.id).into_iter().flatten());
            if self.mode == PassMode::Normal {
                leaving.truncate(MAX_WAITED_FOR);
            }
            attempt(&leaving)
        })
    }
}
