//! The only place that reads Nomad's task events and descriptions. It finds in them the facts that
//! trueup's agent sends as fields, and rewords some so that the output is the same for both targets.

use crate::model::{Allocation, Deployment, MissedDeadline, TaskEvent, TaskEventKind};

/// Fills in whether the job is rolled back, unless the target has said so. Agents that did not yet
/// send the field used Nomad's words.
pub fn note_revert(deployment: &mut Deployment) {
    // Nomad also says "not rolling back to", and the rest of the text may quote a task.
    let end = deployment.status_description.rsplit_once(" - rolling back to job version ");
    let says_so = end.is_some_and(|(_, version)| version.parse::<u64>().is_ok());
    deployment.reverted.get_or_insert(says_so);
}

pub fn reword(alloc: &mut Allocation) {
    match &*alloc.client_description {
        "Tasks are running" => {
            (alloc.client_description, alloc.is_steady) = ("running".into(), true)
        }
        "No tasks have started" => alloc.client_description = "starting".into(),
        _ => {}
    }
    let events = alloc.task_states.values_mut().flat_map(|task| &mut task.events);
    for event in events {
        event.missed_deadline = is_missed_deadline(event).then_some(MissedDeadline::Unexplained);
        if let Some(reworded) = agent_wording(event) {
            event.display_message = reworded;
        }
    }
}

fn is_missed_deadline(event: &TaskEvent) -> bool {
    let text = &event.display_message;
    event.kind == TaskEventKind::Unhealthy
        && text.starts_with("Task not running ")
        && text.contains(" by healthy_deadline")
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_revert_is_read_from_the_text_only_if_the_target_sends_no_field() {
        let rolling_back = "Failed due to progress deadline - rolling back to job version 3";
        let same = "Failed due to unhealthy allocations - not rolling back to stable job version 1 \
                    as current job has same specification";
        let quoting = "Failed (task a: x - rolling back to job version 3)";
        for (text, field, expected) in [
            (rolling_back, None, true),
            (same, None, false),
            (quoting, None, false),
            (rolling_back, Some(false), false),
            ("in other words", Some(true), true),
        ] {
            let sent = json!({"Status": "failed", "StatusDescription": text, "Reverted": field});
            let mut deployment: Deployment = serde_json::from_value(sent).unwrap();
            note_revert(&mut deployment);
            assert_eq!(deployment.is_reverting(), expected, "{text}, {field:?}");
        }
    }

    #[test]
    fn only_nomads_own_event_is_a_missed_deadline() {
        let late = "Task not running for min_healthy_time of 1s by healthy_deadline of 3s";
        for (kind, text, expected) in [
            ("Alloc Unhealthy", late, true),
            ("Alloc Unhealthy", "Unhealthy because of failed task", false),
            ("Driver Failure", late, false),
        ] {
            let task =
                json!({"State": "running", "Events": [{"Type": kind, "DisplayMessage": text}]});
            let sent =
                json!({"ClientDescription": "Tasks are running", "TaskStates": {"check": task}});
            let mut alloc: Allocation = serde_json::from_value(sent).unwrap();
            reword(&mut alloc);
            assert_eq!(alloc.missed_healthy_deadline(), expected, "{kind}: {text}");
            assert!(!alloc.explains_missed_deadline());
            assert_eq!(alloc.delay_description(), None);
        }
    }
}
