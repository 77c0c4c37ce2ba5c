//! Prints a line for each command and decision, which helps to debug a replayed seed.

use crate::agent::control::state::{Command, Decision, State};
use crate::model::{AllocId, Allocation, Nanos};

fn describe(alloc: &Allocation) -> String {
    format!("{} {:.4} v{} on {}", alloc.name, &*alloc.id, alloc.job_version, alloc.node_name)
}

pub fn print(state: &State, command: &Command, elapsed: Nanos) {
    let named = |id: &AllocId| state.alloc(id).map(|alloc| describe(alloc)).unwrap_or_default();
    let decided = |decision: &Decision| match decision {
        Decision::Place(alloc) => format!("place {}", describe(alloc)),
        Decision::Stop { alloc, reason } => format!("stop {}: {reason}", named(alloc)),
        Decision::Evaluated { placement_failures, .. } => {
            format!(
                "evaluated {:?}",
                placement_failures.values().map(|it| it.explain()).collect::<Vec<_>>()
            )
        }
        other => format!("{other:?}"),
    };
    let lines = match command {
        Command::Decide { jobs, .. } => jobs
            .iter()
            .flat_map(|(job, all)| all.iter().map(move |it| format!("{job}: {}", decided(it))))
            .collect(),
        Command::Report(reports) => reports
            .iter()
            .map(|it| format!("{} is {:?}: {}", named(&it.id), it.status, it.description))
            .collect(),
        Command::Register(registration) => {
            let (id, group) = (&registration.job.id, &registration.job.task_groups[0]);
            let update = group.update().map(|it| (it.max_parallel, it.canary));
            vec![format!(
                "{id}: register {} of {:?}, rolling {update:?}",
                group.count(),
                group.tasks[0].env
            )]
        }
        other => vec![format!("{other:?}")],
    };
    lines.iter().for_each(|line| println!("{elapsed} {line:.160}"));
}
