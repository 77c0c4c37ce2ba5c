//! The reasons why a node cannot take an allocation, and their summary for the user.

use std::collections::BTreeMap;

use crate::model::Shortfall;

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// A rule excludes the node. The text completes the sentence "ruled out by …".
    Rule(String),
    /// The node has too little of a resource.
    Lacks {
        resource: Resource,
        needs: u64,
        free: u64,
    },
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
pub fn summarize(refusals: Vec<Refusal>) -> Shortfall {
    let of = refusals.len() as u32;
    let mut shortfall = Shortfall { nodes_evaluated: of, ..Shortfall::default() };
    let mut lacking = BTreeMap::<Resource, (u32, u64, u64)>::new();
    for refusal in refusals {
        match refusal {
            Refusal::Rule(rule) => *shortfall.constraint_filtered.entry(rule).or_default() += 1,
            Refusal::Lacks { resource, needs, free } => {
                let (nodes, _, most_free) = lacking.entry(resource).or_insert((0, needs, free));
                *nodes += 1;
                *most_free = free.max(*most_free);
            }
        }
    }
    for (rule, nodes) in &shortfall.constraint_filtered {
        shortfall.reasons.push(format!("{nodes} of {of} ruled out by {rule}"));
    }
    for (resource, (nodes, needs, free)) in lacking {
        let (name, verb) = (resource.name(), if nodes == 1 { "lacks" } else { "lack" });
        shortfall.dimension_exhausted.insert(name.to_owned(), nodes);
        shortfall
            .reasons
            .push(format!("{nodes} of {of} {verb} {name} ({})", resource.compare(needs, free)));
    }
    if of == 0 {
        shortfall.reasons.push("the cluster has no nodes".to_owned());
    }
    shortfall
}
