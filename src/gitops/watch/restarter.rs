//! Starts the embedded agent again if it has died, but not if somebody stopped it on purpose.

use std::sync::Arc;

use parking_lot::Mutex;

use super::host::Host;
use crate::gitops::reconcile::Events;
use crate::gitops::target::Target;

pub struct AgentRestarter {
    target: Target,
    host: Arc<dyn Host>,
    events: Events,
    /// The last warning about the agent, which is not repeated at each poll.
    last_warning: Mutex<Option<String>>,
}

impl AgentRestarter {
    pub fn new(target: Target, host: Arc<dyn Host>, events: Events) -> Self {
        Self { target, host, events, last_warning: Mutex::default() }
    }

    /// Call it when the target does not answer. It does nothing unless the target is `local`.
    pub(super) async fn restart_if_dead(&self) {
        let Ok(Some(data_dir)) = self.target.stopped_agent() else { return };
        let warning = match data_dir.reason_not_to_restart() {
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
