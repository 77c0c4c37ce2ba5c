//! Where Nomad and the embedded agent word one event differently, output uses the agent's words.

use crate::model::{Allocation, TaskEventKind};

pub fn reword(alloc: &mut Allocation) {
    let said = match &*alloc.client_description {
        "Tasks are running" => Some("running"),
        "No tasks have started" => Some("starting"),
        _ => None,
    };
    said.into_iter().for_each(|said| said.clone_into(&mut alloc.client_description));
    let events = alloc.task_states.values_mut().flat_map(|task| &mut task.events);
    for end in events.filter(|event| event.kind == TaskEventKind::Terminated) {
        let says_more =
            end.display_message.contains("OOM") || !end.display_message.starts_with("Exit Code");
        match (end.signal, end.exit_code) {
            _ if says_more => {}
            (0, code) => end.display_message = format!("Exited with code {code}"),
            (signal, _) => end.display_message = format!("Ended by signal {signal}"),
        }
    }
}
