//! Rewords some of Nomad's task events and descriptions to match those of trueup's agent, so that
//! the output is the same for both targets.

use crate::model::{Allocation, TaskEvent, TaskEventKind};

pub fn reword(alloc: &mut Allocation) {
    let text = match &*alloc.client_description {
        "Tasks are running" => Some("running"),
        "No tasks have started" => Some("starting"),
        _ => None,
    };
    text.into_iter().for_each(|text| text.clone_into(&mut alloc.client_description));
    let events = alloc.task_states.values_mut().flat_map(|task| &mut task.events);
    for event in events {
        if let Some(reworded) = agent_wording(event) {
            event.display_message = reworded;
        }
    }
}

fn agent_wording(event: &TaskEvent) -> Option<String> {
    let text = &event.display_message;
    match event.kind {
        TaskEventKind::Terminated if text.contains("OOM") || !text.starts_with("Exit Code") => None,
        TaskEventKind::Terminated if event.signal > 0 => {
            Some(format!("Ended by signal {}", event.signal))
        }
        TaskEventKind::Terminated => Some(format!("Exited with code {}", event.exit_code)),
        TaskEventKind::Driver if text.starts_with("Downloading image") => {
            Some(format!("pulling {}", event.details.get("image")?))
        }
        TaskEventKind::DriverFailure
            if text.contains("pull") && text.ends_with("context deadline exceeded") =>
        {
            Some(text.replace("context deadline exceeded", "its image_pull_timeout ran out"))
        }
        _ => None,
    }
}
