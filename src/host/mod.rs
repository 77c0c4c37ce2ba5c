//! The machine that this process runs on: its data folder, its processes, its proxies, and the files that trueup
//! stores. Nothing here needs Linux in order to compile.

mod atomic_write;
mod backoff;
mod command;
mod data_dir;
mod format;
mod git_http;
mod http;
#[cfg(feature = "agent")]
pub mod priority;
mod process;
mod proxy;
mod registry_login;
mod systemd;
mod text_file;
mod thread_pool;
pub mod tls;

pub use atomic_write::{Durability, write_atomically};
pub use backoff::Backoff;
pub use command::output_within;
pub use data_dir::{DataDir, DataDirError, Socket};
pub use format::{FormatError, check_format, from_versioned_json};
pub use git_http::{GitHttp, Login, prepare_git_http};
pub use http::Route;
pub use process::{ProcessId, boot_id, uptime};
pub use proxy::{PROXY_VARIABLES, Proxy, is_loopback};
pub use registry_login::{LoginStores, RegistryLogin, registry_login};
pub use systemd::{outside_this_login, runs_systemd, start_delegated_unit};
pub use text_file::{read_at_most, read_text};
pub use thread_pool::ThreadPool;
