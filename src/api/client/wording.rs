//! The only place that reads Nomad's task events and descriptions. It finds in them the facts that
//! trueup's agent sends as fields, and rewords some so that the output is the same for both targets.

use serde_json::Value;

use crate::api::LoggedEvent;
use crate::model::{Allocation, Deployment, MissedDeadline, TaskEvent, TaskEventKind, Time};

/// Both the agent's words and ours for Nomad have this before the path.
const FOR_VARIABLE: &str = " for variable ";
const EVENTS_KEPT: usize = 10;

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
    alloc.task_states.values_mut().for_each(|task| reclassify(&mut task.events));
    let events = alloc.task_states.values_mut().flat_map(|task| &mut task.events);
    for event in events {
        event.missed_deadline = is_missed_deadline(event).then_some(MissedDeadline::Unexplained);
        if let Some(reworded) = agent_wording(event) {
            event.display_message = reworded;
        }
    }
}

/// Gives the events the kinds that the agent would.
fn reclassify(events: &mut [TaskEvent]) {
    // Of the oldest run in a full list, it is no longer known why it ended.
    let mut is_asked_to_stop = events.len() >= EVENTS_KEPT;
    for event in events {
        match &event.kind {
            TaskEventKind::Started => is_asked_to_stop = false,
            TaskEventKind::RestartSignaled => {
                is_asked_to_stop = true;
                event.fails_task |= event.display_message.starts_with("healthcheck:");
            }
            TaskEventKind::Terminated if is_asked_to_stop => event.kind = TaskEventKind::Killed,
            TaskEventKind::Other(kind) if kind == "Failed Artifact Download" => {
                const WRAPPING: &str =
                    "getter subprocess failed: exit status 1: failed to download artifact: ";
                (event.kind, event.display_message) =
                    (TaskEventKind::DriverFailure, event.display_message.replace(WRAPPING, ""));
            }
            TaskEventKind::Other(kind) if kind == "Template" => {
                if let Some(missing) = event.display_message.strip_prefix("Missing: ") {
                    (event.kind, event.display_message) =
                        (TaskEventKind::Driver, template_wait(missing));
                }
            }
            _ => {}
        }
    }
}

/// Nomad lists what is missing as in `nomad.var.block(path@namespace.region), vault.read(path)`.
fn template_wait(missing: &str) -> String {
    let variable =
        missing.split_once("nomad.var.block(").and_then(|(_, rest)| rest.split(['@', ')']).next());
    match variable {
        Some(path) if !missing.contains(", ") => format!("waiting{FOR_VARIABLE}{path}"),
        Some(path) => format!("waiting{FOR_VARIABLE}{path}, among {missing}"),
        None => format!("waiting for {missing}"),
    }
}

pub fn note_awaited_variables(alloc: &mut Allocation) {
    let events = alloc.task_states.values_mut().flat_map(|task| &mut task.events);
    for event in events.filter(|it| it.kind == TaskEventKind::Driver) {
        // After a colon comes the reason why a variable that may exist cannot be read.
        let rest = event.display_message.split_once(FOR_VARIABLE).map(|it| it.1);
        if let Some(path) =
            rest.and_then(|it| it.split([',', ' ']).next()).filter(|it| !it.ends_with(':'))
        {
            event.details.insert(TaskEvent::AWAITED_VARIABLE.to_owned(), path.to_owned());
        }
    }
}

/// The events of a node that are about its membership or its drain.
pub fn node_events(name: &str, node: &Value) -> Vec<LoggedEvent> {
    let event = |event: &Value| {
        let message = match event["Message"].as_str()? {
            "Node registered" => "it has joined",
            "Node heartbeat missed" => "it is down, because its heartbeats have stopped",
            "Node re-registered" | "Node reregistered by heartbeat" => "it is ready again",
            other if matches!(event["Subsystem"].as_str(), Some("Cluster" | "Drain")) => other,
            _ => return None,
        };
        let time = Time::from_timestamp(event["Timestamp"].as_str()?.parse().ok()?)?;
        Some(LoggedEvent::of_node(time, name, message))
    };
    node["Events"].as_array().into_iter().flatten().filter_map(event).collect()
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
        TaskEventKind::Terminated if event.is_out_of_memory() => {
            Some("Killed for using more memory than its limit".to_owned())
        }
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

/// Nomad gives its warnings as one text: a count, and then each after a `*`.
pub fn warnings_in(text: &str) -> Vec<String> {
    let listed = text.split("\n* ").skip(usize::from(text.contains("\n* ")));
    listed
        .map(|it| Vec::from_iter(it.split_whitespace()).join(" "))
        .filter(|it| !it.is_empty())
        .collect()
}

/// Whether Nomad has refused a volume only because its plugin has yet to announce itself.
pub fn lacks_csi_plugin(rejection: &str) -> bool {
    [
        "no CSI plugin named",
        "plugin has no controller",
        "controller plugin",
        "no controller",
        "no healthy controller",
    ]
    .iter()
    .any(|it| rejection.contains(it))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_restart_whose_request_has_left_the_list_is_no_crash() {
        use crate::model::TaskEventKind::{RestartSignaled, Restarting, Started, Terminated};
        let cycle = [Terminated, Restarting, Started, RestartSignaled];
        let event = |kind| crate::model::TaskEvent::new(kind, crate::model::Time(0), "");
        let mut task = crate::model::TaskState {
            events: cycle.into_iter().cycle().take(10).map(event).collect(),
            ..Default::default()
        };
        super::reclassify(&mut task.events);
        assert!(task.crashes().is_empty());
    }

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
