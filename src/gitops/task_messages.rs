//! Masks the secrets in what tasks and their nodes say, for a command that reads no source.

use super::plan::{Observed, may_use};
use super::reconcile::JobView;

use crate::model::{Allocation, JobKey, Redactor, TaskEventKind};

/// Why a task could not start may quote a variable's value. If the variable has been written since,
/// that value is no longer known and cannot be masked, so the whole message is hidden.
pub fn hide_replaced_values(view: &mut JobView, key: &JobKey, observed: &Observed) {
    let records = observed.variables.values().flat_map(|it| &it.record);
    let read = records.filter(|it| may_use(&key.into(), view.job.as_ref(), &it.key()));
    let Some(written) = read.map(|record| record.stamp.time).max() else { return };
    for alloc in &mut view.allocations {
        for event in alloc.task_states.values_mut().flat_map(|task| &mut task.events) {
            let may_quote = matches!(
                event.kind,
                TaskEventKind::SetupFailure
                    | TaskEventKind::FailedValidation
                    | TaskEventKind::DriverFailure
            );
            if may_quote && event.time < written && !event.display_message.is_empty() {
                let hidden =
                    "it could not start; the reason may quote a secret that has been replaced";
                let message = std::mem::replace(&mut event.display_message, hidden.to_owned());
                alloc.client_description = alloc.client_description.replace(&message, hidden);
            }
        }
    }
}

pub fn redact_messages(alloc: &mut Allocation, redactor: &Redactor) {
    let events = alloc.task_states.values_mut().flat_map(|task| &mut task.events);
    let descriptions = [&mut alloc.client_description, &mut alloc.desired_description];
    for text in events.map(|event| &mut event.display_message).chain(descriptions) {
        *text = redactor.redact(&*text).to_string();
    }
}
