//! Task drivers. `raw_exec` and `exec` run a process under a supervisor, and `docker` and `podman`
//! run a container.

mod config;
mod container;
mod control;
mod descriptor;
mod failure;
mod interface;
mod process;
mod run;
mod signal;

pub use container::{Engine, EngineKind, EngineSettings, NetworkSpec, Owner};
pub use control::{Control, Order, called_off};
pub use descriptor::awaitable;
pub use failure::{passing, permanent};
pub use interface::{Driver, ExecInput, ExecSession, Usage};
pub use process::account::find as find_account;
pub use process::{Confinement, Nursery, ProcessDriver};
pub use run::{Endpoint, GroupNetwork, Run, TaskSpec, VolumeBind};
pub use signal::signal_number;
