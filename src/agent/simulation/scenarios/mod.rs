//! Tests of single scheduler behaviours, each run on the virtual clock.

mod garbage;
mod launches;
mod nodes;
mod placement;
mod rollouts;

use super::World;
use super::jobs::{self, Draft};
use crate::model::{Nanos, Node, explain_shortfalls};

impl World {
    fn of_nodes(names: &[&str]) -> Self {
        Self::of(names.iter().map(|name| jobs::node(name)))
    }

    fn of(nodes: impl IntoIterator<Item = Node>) -> Self {
        let mut world = Self::new(0);
        nodes.into_iter().for_each(|node| world.add_node(node));
        world
    }

    fn pass(&mut self, seconds: i64) {
        self.run_for(Nanos::from_secs(seconds));
    }

    /// Registers the job, and lets this much time pass.
    fn submit(&mut self, draft: &Draft, seconds: i64) {
        self.register(draft.finish(), false);
        self.pass(seconds);
    }

    /// The nodes that run the job, in alphabetical order.
    fn hosts(&self, job: &str) -> String {
        let mut names: Vec<_> = self.running(job).iter().map(|it| it.node_name.clone()).collect();
        names.sort();
        names.join(" ")
    }

    fn versions(&self, job: &str) -> Vec<u64> {
        self.running(job).iter().map(|alloc| alloc.job_version).collect()
    }

    fn why_blocked(&self, job: &str) -> String {
        let blocked = self.entry(job).blocked_evaluation();
        blocked.map(|eval| explain_shortfalls(&eval.shortfalls, 1)).unwrap_or_default()
    }
}

fn service(name: &str) -> Draft {
    Draft::new(name, "service")
}
