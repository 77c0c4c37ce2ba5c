//! Task drivers. `raw_exec` and `exec` run a process under a supervisor, and `docker` and `podman`
//! run a container.

mod config;
mod container;
mod control;
mod descriptor;
mod failure;
mod interface;
mod own_program;
mod process;
mod run;
mod signal;

pub use container::{
    ContainerOwner, Engine, EngineKind, EngineSettings, NetworkSpec, TrialNetwork,
};
pub use control::{RunControl, RunInstruction, wait_until_cancelled};
pub use descriptor::to_async_fd;
pub use failure::{io_failure, permanent, reschedule, transient};
pub use interface::{Driver, ExecInput, ExecSession, ImageHold, Usage};
pub use own_program::own_program;
pub use process::account::find as find_account;
pub use process::{Confinement, ForkServer, ProcessDriver};
pub use run::{Endpoint, GroupNetwork, Run, TaskSpec, VolumeBind};
pub use signal::signal_number;
