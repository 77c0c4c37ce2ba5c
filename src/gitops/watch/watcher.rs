//! The settings and parts of a watcher, which its loops and its lock all use.

use super::controller::ControllerSettings;
use super::last_good::LastGoodWriter;
use super::loader::SourceLoader;
use super::restarter::AgentRestarter;
use super::triggers::Triggers;
use crate::gitops::lock_holder::LockHolder;
use crate::gitops::lock_state::LockState;

pub struct Watcher {
    pub settings: ControllerSettings,
    pub restarter: AgentRestarter,
    pub loader: SourceLoader,
    /// `None` if there is no data folder to keep the last good revision in.
    pub last_good: Option<LastGoodWriter>,
    /// An unheld lock for this source.
    pub unheld_lock: LockState,
    pub identity: LockHolder,
    pub triggers: Triggers,
}
