//! Short ways for the scenarios to set up a cluster, advance it and describe it.

use crate::agent::simulation::jobs::{self, JobBuilder};
use crate::agent::simulation::world::World;
use crate::model::{Nanos, Node, explain_placement_failures};

impl World {
    pub fn of_nodes(names: &[&str]) -> Self {
        Self::of(names.iter().map(|name| jobs::node(name)))
    }

    pub fn of(nodes: impl IntoIterator<Item = Node>) -> Self {
        let mut world = Self::new(0);
        nodes.into_iter().for_each(|node| world.add_node(node));
        world
    }

    pub fn advance(&mut self, seconds: i64) {
        self.run_for(Nanos::from_secs(seconds));
    }

    /// Registers the job, and lets this much time pass.
    pub fn submit(&mut self, builder: &JobBuilder, seconds: i64) {
        self.register(builder.build(), false);
        self.advance(seconds);
    }

    /// The nodes that run the job, in alphabetical order.
    pub fn hosts(&self, job: &str) -> String {
        let mut names: Vec<_> = self.running(job).iter().map(|it| it.node_name.clone()).collect();
        names.sort();
        names.join(" ")
    }

    pub fn versions(&self, job: &str) -> Vec<u64> {
        self.running(job).iter().map(|alloc| alloc.job_version).collect()
    }

    pub fn why_blocked(&self, job: &str) -> String {
        let blocked = self.entry(job).blocked_evaluation();
        blocked
            .map(|eval| explain_placement_failures(&eval.placement_failures, 1))
            .unwrap_or_default()
    }
}
