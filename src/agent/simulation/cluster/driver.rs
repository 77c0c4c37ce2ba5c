//! The driver of every task in a simulation. Its processes are entries in `Tasks`.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rustix::process::Signal;

use super::machine::Machine;
use super::tasks::Tasks;
use crate::agent::node::driver::ImageHold;
use crate::agent::node::driver::{
    Driver, ExecSession, Run, RunControl, RunInstruction, TaskSpec, Usage,
};
use crate::agent::node::lifecycle::StartFailure;
use crate::agent::node::lifecycle::TaskUpdate;
use crate::model::AllocId;

pub struct SimulatedDriver {
    pub machine: Arc<Machine>,
    pub tasks: Arc<Tasks>,
}

impl SimulatedDriver {
    /// An agent that has lost its power does nothing more.
    async fn halt_without_power(&self) {
        if self.machine.disk.is_detached() {
            std::future::pending().await
        }
    }
}

#[async_trait]
impl Driver for SimulatedDriver {
    fn has_own_root(&self) -> bool {
        false
    }

    async fn prefetch(
        &self,
        _: &Run,
        _: serde_json::Map<String, serde_json::Value>,
        _: &RunControl,
    ) -> Result<Option<ImageHold>, StartFailure> {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..2000))).await;
        Ok(Some(Box::new(())))
    }

    async fn run(&self, run: &Run, spec: Option<TaskSpec>, control: &mut RunControl) -> TaskUpdate {
        if let Some(spec) = spec {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..200))).await;
            self.halt_without_power().await;
            if control.is_cancelled() {
                return TaskUpdate::Vanished;
            }
            self.tasks.start(&self.machine, run, &spec);
        }
        let Some((pid, started_at, mut exit)) = self.tasks.find(run) else {
            return TaskUpdate::Vanished;
        };
        control.send_update(TaskUpdate::Started(started_at));
        if exit.borrow().is_none() {
            control.send_update(TaskUpdate::Alive);
        }
        loop {
            let exited = async { exit.wait_for(Option::is_some).await.unwrap().clone().unwrap() };
            tokio::select! {
                update = exited => return update,
                instruction = control.next_instruction() => {
                    self.halt_without_power().await;
                    self.tasks.instruct(pid, &instruction);
                }
            }
        }
    }

    async fn signal_alloc(&self, alloc: &AllocId, signal: Option<Signal>) -> Result<bool, String> {
        self.halt_without_power().await;
        let instruction = match signal {
            None => RunInstruction::Run,
            Some(Signal::KILL) => RunInstruction::Kill,
            Some(_) => RunInstruction::Stop(None),
        };
        let pids = self.tasks.live_pids_of(alloc);
        pids.iter().for_each(|pid| self.tasks.instruct(*pid, &instruction));
        Ok(!pids.is_empty())
    }

    async fn release(&self, _: &Run) {}

    async fn signal(&self, _: &Run, _: i32) -> Result<(), String> {
        Ok(())
    }

    async fn usage(&self, _: &Run) -> Result<Usage, String> {
        Ok(Usage::default())
    }

    async fn exec(&self, _: &Run, _: ExecSession) -> Result<i32, String> {
        Err("a simulated task runs no commands".to_owned())
    }
}
