//! Where Nomad and the embedded agent word one event differently, output uses the agent's words.

use crate::model::{Allocation, TaskEvent, TaskEventKind};

pub fn reword(alloc: &mut Allocation) {
    let said = match &*alloc.client_description {
        "Tasks are running" => Some("running"),
        "No tasks have started" => Some("starting"),
        _ => None,
    };
    said.into_iter().for_each(|said| said.clone_into(&mut alloc.client_description));
    let events = alloc.task_states.values_mut().flat_map(|task| &mut task.events);
    for event in events {
        if let Some(words) = in_own_words(event) {
            event.display_message = words;
        }
    }
}

fn in_own_words(event: &TaskEvent) -> Option<String> {
    let said = &event.display_message;
    match event.kind {
        TaskEventKind::Terminated if said.contains("OOM") || !said.starts_with("Exit Code") => None,
        TaskEventKind::Terminated if event.signal > 0 => {
            Some(format!("Ended by signal {}", event.signal))
        }
        TaskEventKind::Terminated => Some(format!("Exited with code {}", event.exit_code)),
        TaskEventKind::Driver if said.starts_with("Downloading image") => {
            Some(format!("pulling {}", event.details.get("image")?))
        }
        TaskEventKind::DriverFailure
            if said.contains("pull") && said.ends_with("context deadline exceeded") =>
        {
            Some(said.replace("context deadline exceeded", "its image_pull_timeout ran out"))
        }
        _ => None,
    }
}
