//! Starts the embedded agent again if it has died, but not if somebody stopped it on purpose.

use std::fs::File;
use std::sync::Arc;

use parking_lot::Mutex;

use super::host::Host;
use crate::gitops::reconcile::Events;
use crate::gitops::target::Target;
use crate::host::DataDir;

pub struct AgentRestarter {
    target: Target,
    host: Arc<dyn Host>,
    events: Events,
    /// The last warning about the agent, which is not repeated at each poll.
    last_warning: Mutex<Option<String>>,
    last_agent: Mutex<LastAgent>,
}

/// The agent that has answered last. An agent on any other data folder would not know what has
/// run, and would run finished batch jobs again.
#[derive(Default)]
struct LastAgent {
    lock: Option<File>,
    /// It is remembered, because the data folder that says so may be deleted next.
    reason_not_to_restart: Option<String>,
}

impl AgentRestarter {
    pub fn new(target: Target, host: Arc<dyn Host>, events: Events) -> Self {
        let (last_warning, last_agent) = Default::default();
        let restarter = Self { target, host, events, last_warning, last_agent };
        restarter.note_answer();
        restarter
    }

    /// Call it when the target has answered.
    pub(super) fn note_answer(&self) {
        if let Target::Local(data_dir) = &self.target
            && let lock @ Some(_) = data_dir.lock_in_use()
        {
            *self.last_agent.lock() = LastAgent { lock, reason_not_to_restart: None };
        }
    }

    fn reason_not_to_restart(&self, data_dir: &DataDir) -> Option<String> {
        let mut last = self.last_agent.lock();
        let is_gone = last.lock.as_ref().is_some_and(|it| !data_dir.still_has(it));
        last.reason_not_to_restart = (last.reason_not_to_restart.take())
            .or_else(|| data_dir.reason_not_to_restart())
            .or_else(|| is_gone.then(|| "its data folder has been removed or replaced".to_owned()));
        last.reason_not_to_restart.clone()
    }

    /// Call it when the target does not answer. It does nothing unless the target is `local`.
    pub(super) async fn restart_if_dead(&self) {
        let Ok(Some(data_dir)) = self.target.stopped_agent() else { return };
        let warning = match self.reason_not_to_restart(data_dir) {
            Some(reason) => {
                format!("the agent is not started again, because {reason}; waiting for it")
            }
            None => match self.host.start_agent(data_dir).await {
                Ok(true) => {
                    // Every restart is reported, even one that directly follows another.
                    *self.last_warning.lock() = None;
                    "the agent had died, and was started again".to_owned()
                }
                Ok(false) => return,
                Err(why) => why,
            },
        };
        if self.last_warning.lock().replace(warning.clone()).as_ref() != Some(&warning) {
            self.events.warn(warning);
        }
    }
}
