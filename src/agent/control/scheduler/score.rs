//! Scores a node for an allocation. Each factor gives -1 to 1, and the score is their mean.

use super::eligibility::{holds, resolve};
use super::fit::ResourceRequest;
use super::job_pass::JobPass;
use super::placement::PlacementRequest;
use crate::model::{Affinity, Node, Spread};

impl JobPass<'_, '_> {
    pub fn score(&self, request: &PlacementRequest, node: &Node) -> f64 {
        let (job, group) = (&request.version.job, request.group);
        let was_here = request.previous_node() == Some(&node.id);
        if group.is_sticky() && self.preferred_nodes(request).contains(&&node.id) {
            return f64::INFINITY;
        }
        let leaves_here = request.replaces.is_some_and(|old| old.node_id == node.id);
        let copies =
            self.count_allocs_on(&node.id, Some(&group.name)).saturating_sub(leaves_here.into());
        // What a task has written to the host is only here, and so is another job's data that it mounts.
        let has_data = (leaves_here && !group.written_paths().is_empty())
            || (copies == 0
                && !request.has_preferences()
                && self.has_data_of_others(group, request.slot, node));
        if has_data {
            return f64::MAX;
        }
        let failed_here = was_here && matches!(request.previous, Some((_, Some(_))));
        let task_affinities = group.tasks.iter().flat_map(|task| &task.affinities);
        let affinities: Vec<_> =
            job.affinities.iter().chain(&group.affinities).chain(task_affinities).collect();
        let spreads: Vec<_> = job.spreads.iter().chain(&group.spreads).collect();

        let factors = [
            Some(self.bin_packing_score(request, node)),
            // Copies of a group on one node would fail together, so they lower the score.
            (copies > 0).then(|| -f64::from(copies + 1) / f64::from(group.count().max(copies + 1))),
            failed_here.then_some(-1.0),
            weighted_mean(affinities.iter().map(|it| (it.weight(), affinity_score(it, node)))),
            weighted_mean(
                spreads.iter().map(|it| (it.weight(), self.spread_score(it, request, node))),
            ),
        ];
        let scores: Vec<f64> = factors.into_iter().flatten().collect();
        scores.iter().sum::<f64>() / scores.len() as f64
    }

    /// The fuller the node would be, the higher it scores.
    fn bin_packing_score(&self, request: &PlacementRequest, node: &Node) -> f64 {
        let (wanted, usage) =
            (ResourceRequest::of(request.group, node), self.free_resources.usage(&node.id));
        let share = |used: u64, total: u64| (used as f64 / total.max(1) as f64).min(1.0);
        let cpu = share(usage.cpu_mhz + wanted.cpu_mhz, node.capacity.cpu_mhz);
        let memory = share(usage.memory_mb + wanted.memory_mb, node.capacity.memory_mb);
        (cpu + memory) / 2.0
    }

    /// The score is positive if the node's value of the attribute has fewer allocations than its
    /// share.
    fn spread_score(&self, spread: &Spread, request: &PlacementRequest, node: &Node) -> f64 {
        let Some(value) = resolve(&spread.attribute, node) else { return -1.0 };
        let group = request.group;
        let leaving = request.replaces.map(|old| &**old);
        let count = |value| {
            f64::from(self.count_allocs_with(&spread.attribute, value, Some(&group.name), leaving))
        };
        if spread.spread_target.is_empty() {
            let values = self
                .state
                .nodes()
                .filter(|it| it.is_schedulable())
                .filter_map(|it| resolve(&spread.attribute, it));
            let fewest = values.map(count).fold(f64::INFINITY, f64::min);
            return if count(value) <= fewest { 1.0 } else { -1.0 };
        }
        let named: f64 = spread.spread_target.iter().map(|target| f64::from(target.percent)).sum();
        let target = spread.spread_target.iter().find(|target| target.value == value);
        let percent = target.map_or(100.0 - named, |target| f64::from(target.percent));
        let wanted = f64::from(group.count()) * percent / 100.0;
        if count(value) < wanted { 1.0 - count(value) / wanted / 2.0 } else { -1.0 }
    }
}

fn affinity_score(affinity: &Affinity, node: &Node) -> f64 {
    f64::from(holds(&affinity.l_target, &affinity.operand, &affinity.r_target, node))
}

fn weighted_mean(parts: impl Iterator<Item = (i64, f64)>) -> Option<f64> {
    let add = |(sum, weights): (f64, f64), (weight, score): (i64, f64)| {
        (sum + weight as f64 * score, weights + (weight as f64).abs())
    };
    let (sum, weights) = parts.fold((0.0, 0.0), add);
    (weights > 0.0).then(|| sum / weights)
}
