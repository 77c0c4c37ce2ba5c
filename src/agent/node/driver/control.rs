//! How the node and a driver talk during a run: instructions go in, and updates come back.

use tokio::sync::watch;

use crate::agent::node::lifecycle::TaskNews;

/// What the node wants of a run. The driver sees only the newest instruction.
#[derive(Clone, Debug, PartialEq)]
// RENAME RunInstruction
pub enum Order {
    Run,
    /// Stop with this signal, or with the driver's default signal.
    Stop(Option<String>),
    Kill,
}

/// The driver's end of its connection to the node, for one run.
// RENAME RunControl
pub struct Control {
    instructions: watch::Receiver<Order>,
    on_update: Box<dyn Fn(TaskNews) + Send + Sync>,
}

impl Control {
    pub fn new(
        instructions: watch::Receiver<Order>,
        on_update: impl Fn(TaskNews) + Send + Sync + 'static,
    ) -> Self {
        Self { instructions, on_update: Box::new(on_update) }
    }

    // RENAME send_update
    pub fn tell(&self, update: TaskNews) {
        (self.on_update)(update);
    }

    // RENAME is_cancelled
    pub fn is_called_off(&self) -> bool {
        *self.instructions.borrow() != Order::Run
    }

    /// Resolves once the task is told to stop, which cancels a start that is in progress.
    // RENAME cancelled
    pub async fn called_off(&self) {
        called_off(&self.instructions).await;
    }

    pub async fn next_instruction(&mut self) -> Order {
        if self.instructions.changed().await.is_err() {
            std::future::pending().await
        }
        self.instructions.borrow_and_update().clone()
    }

    /// Has `next_instruction` return the last instruction again, because it may not have reached
    /// the task.
    pub fn repeat_instruction(&mut self) {
        self.instructions.mark_changed();
    }
}

/// Resolves once the instruction is anything other than `Run`.
// RENAME wait_until_cancelled
pub async fn called_off(instructions: &watch::Receiver<Order>) {
    if instructions.clone().wait_for(|instruction| *instruction != Order::Run).await.is_err() {
        std::future::pending().await
    }
}
