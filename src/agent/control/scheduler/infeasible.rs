//! The reasons why a node cannot take an allocation, and their summary for the user.

use std::collections::BTreeMap;

use crate::model::PlacementFailure;

#[derive(Clone, Debug, PartialEq)]
pub enum Infeasible {
    /// A rule excludes the node. The text completes the sentence "ruled out by …".
    Filtered(String),
    /// The node has too little of a resource.
    Exhausted { resource: Resource, needs: u64, free: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Cpu,
    Cores,
    Memory,
    Disk,
    DynamicPorts,
}

impl Resource {
    fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cores => "cores",
            Self::Memory => "memory",
            Self::Disk => "disk",
            Self::DynamicPorts => "dynamic ports",
        }
    }

    fn amount(self, amount: u64) -> String {
        match self {
            Self::Cpu => format!("{amount} MHz"),
            Self::Memory | Self::Disk if amount >= 1024 => {
                format!("{} GiB", (amount as f64 / 102.4).round() / 10.0)
            }
            Self::Memory | Self::Disk => format!("{amount} MiB"),
            Self::Cores | Self::DynamicPorts => amount.to_string(),
        }
    }

    fn compare(self, needs: u64, free: u64) -> String {
        match (self.amount(needs), self.amount(free)) {
            // The rounded amounts are equal, which would suggest that the allocation fits.
            (rounded, same) if rounded == same => format!("needs {needs} MiB, {free} MiB free"),
            (needs, free) => format!("needs {needs}, {free} free"),
        }
    }
}

/// Summarizes the reasons, of which there is one for each node.
pub fn summarize(reasons: Vec<Infeasible>) -> PlacementFailure {
    let total = reasons.len() as u32;
    let mut failure = PlacementFailure { nodes_evaluated: total, ..PlacementFailure::default() };
    let mut exhausted = BTreeMap::<Resource, (u32, u64, u64)>::new();
    for reason in reasons {
        match reason {
            Infeasible::Filtered(rule) => {
                *failure.constraint_filtered.entry(rule).or_default() += 1
            }
            Infeasible::Exhausted { resource, needs, free } => {
                let (nodes, _, most_free) = exhausted.entry(resource).or_insert((0, needs, free));
                *nodes += 1;
                *most_free = free.max(*most_free);
            }
        }
    }
    for (rule, nodes) in &failure.constraint_filtered {
        failure.reasons.push(format!("{nodes} of {total} ruled out by {rule}"));
    }
    for (resource, (nodes, needs, free)) in exhausted {
        let (name, verb) = (resource.name(), if nodes == 1 { "lacks" } else { "lack" });
        failure.dimension_exhausted.insert(name.to_owned(), nodes);
        failure
            .reasons
            .push(format!("{nodes} of {total} {verb} {name} ({})", resource.compare(needs, free)));
    }
    if total == 0 {
        failure.reasons.push("the cluster has no nodes".to_owned());
    }
    failure
}
