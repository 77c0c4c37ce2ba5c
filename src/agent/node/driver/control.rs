//! How the node and a driver talk during a run: instructions go in, and updates come back.

use tokio::sync::watch;

use crate::agent::node::lifecycle::TaskUpdate;

/// What the node wants of a run. The driver sees only the newest instruction.
#[derive(Clone, Debug, PartialEq)]
pub enum RunInstruction {
    Run,
    /// Stop with this signal, or with the driver's default signal.
    Stop(Option<String>),
    Kill,
}

/// The driver's end of its connection to the node, for one run.
pub struct RunControl {
    instructions: watch::Receiver<RunInstruction>,
    on_update: Box<dyn Fn(TaskUpdate) + Send + Sync>,
}

impl RunControl {
    pub fn new(
        instructions: watch::Receiver<RunInstruction>,
        on_update: impl Fn(TaskUpdate) + Send + Sync + 'static,
    ) -> Self {
        Self { instructions, on_update: Box::new(on_update) }
    }

    pub fn send_update(&self, update: TaskUpdate) {
        (self.on_update)(update);
    }

    pub fn is_cancelled(&self) -> bool {
        *self.instructions.borrow() != RunInstruction::Run
    }

    /// Resolves once the task is told to stop, which cancels a start that is in progress.
    pub async fn cancelled(&self) {
        wait_until_cancelled(&self.instructions).await;
    }

    pub async fn next_instruction(&mut self) -> RunInstruction {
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
pub async fn wait_until_cancelled(instructions: &watch::Receiver<RunInstruction>) {
    if instructions
        .clone()
        .wait_for(|instruction| *instruction != RunInstruction::Run)
        .await
        .is_err()
    {
        std::future::pending().await
    }
}
