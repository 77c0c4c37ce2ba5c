//! The kinds of container engine, and what the agent's settings say about each.

use std::path::PathBuf;

use crate::model::Nanos;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EngineKind {
    Docker,
    Podman,
}

impl EngineKind {
    pub fn driver_name(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct EngineSettings {
    /// `None` means the engine's default socket.
    pub endpoint: Option<String>,
    /// These two are `None` unless they are set. They then hold only for jobs that are not restricted.
    pub allow_privileged: Option<bool>,
    pub allow_host_paths: Option<bool>,
    /// `z` or `Z`, for the task's folders and `volumes`. It is empty for none.
    pub selinux_label: String,
    /// `None` means Docker's own `config.json`.
    pub auth_file: Option<PathBuf>,
    pub auth_helper: Option<String>,
    /// How long an image that we pulled may stay unused before it is removed. `None` keeps it for
    /// ever.
    pub image_delay: Option<Nanos>,
    /// How long a pull may go without receiving a new byte.
    pub pull_activity_timeout: Nanos,
}

impl Default for EngineSettings {
    fn default() -> Self {
        Self {
            endpoint: None,
            allow_privileged: None,
            allow_host_paths: None,
            selinux_label: String::new(),
            auth_file: None,
            auth_helper: None,
            image_delay: Some(Nanos::from_mins(3)),
            // Docker retries a layer for 76 s before it reports the cause, so this is longer.
            pull_activity_timeout: Nanos::from_mins(2),
        }
    }
}
