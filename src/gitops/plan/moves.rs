//! Adds to a job's step what only the scheduler knows: which allocations leave their nodes.

use std::collections::BTreeSet;

use super::effects::{Risk, downtime, strategy};
use super::step::JobChange;
use crate::api::Move;
use crate::model::Job;

pub fn add_moves(change: &mut JobChange, live: &Job, moves: &[Move]) {
    let Some(mut job) = change.spec.clone().filter(|_| !moves.is_empty()) else { return };
    job.canonicalize();
    for effect in &mut change.effects {
        let own = Vec::from_iter(moves.iter().filter(|it| it.group == effect.group));
        let groups = live.group(&effect.group).zip(job.group(&effect.group));
        let Some((old, new)) = groups.filter(|_| !own.is_empty()) else { continue };
        let replaced = effect.updated_in_place.min(own.len() as u32);
        if replaced > 0 {
            effect.updated_in_place -= replaced;
            effect.replaced += replaced;
            effect.strategy = Some(strategy(new));
            change.risks.extend(downtime(new, effect).filter(|_| effect.updated_in_place == 0));
        }
        let sticky = (old.is_sticky() && !new.migrates_data()).then_some("its sticky data");
        change.risks.push(Risk::Moves {
            group: effect.group.clone(),
            from: BTreeSet::from_iter(own.iter().map(|it| it.from.clone())).into_iter().collect(),
            leaves: sticky.into_iter().chain(old.written_paths()).map(str::to_owned).collect(),
        });
    }
}
