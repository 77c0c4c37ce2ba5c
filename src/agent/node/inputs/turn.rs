//! A wait for the allocation's turn to take a change to its templates.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::time::Instant;

use super::task_inputs::TaskInputs;
use crate::agent::node::lifecycle::TaskRequest;

/// Dropping it ends the wait, or the turn.
pub struct Turn {
    inputs: Arc<TaskInputs>,
    number: u64,
    /// When `healthy_deadline` has passed since the wait began.
    pub overdue_at: Option<Instant>,
}

impl Turn {
    pub fn ask(inputs: &Arc<TaskInputs>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        inputs.handle.send_request(TaskRequest::AwaitTurn(number));
        let assigned =
            inputs.context.tracked(&inputs.handle.run.alloc).and_then(|it| it.assigned());
        let update = assigned.and_then(|it| it.job.group(&it.alloc.task_group)?.update());
        let overdue_at = update.map(|it| Instant::now() + it.healthy_deadline.to_std());
        Self { inputs: inputs.clone(), number, overdue_at }
    }

    pub fn has_come(&self) -> bool {
        let tracked = self.inputs.context.tracked(&self.inputs.handle.run.alloc);
        tracked.is_some_and(|it| it.observed.borrow().cleared_turn_waits.contains(&self.number))
    }

    pub async fn come(&self) {
        let Some(tracked) = self.inputs.context.tracked(&self.inputs.handle.run.alloc) else {
            return std::future::pending().await;
        };
        let mut observed = tracked.observed.subscribe();
        let _ = observed.wait_for(|it| it.cleared_turn_waits.contains(&self.number)).await;
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.inputs.handle.send_request(TaskRequest::EndTurn);
    }
}
