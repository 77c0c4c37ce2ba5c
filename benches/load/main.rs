//! What waiters, idle nodes and overload cost the agent.
//!
//! Run `cargo bench --bench load` as root. Words after `--` pick the parts: `waiters`, `nodes` or
//! `overload`.
#![allow(clippy::unwrap_used, clippy::print_stdout)]

mod idle_nodes;
mod overload;
mod waiters;

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use trueup::testing::Sandbox;
use trueup::testing::figures::{Report, is_wanted};

/// For a group whose thousands of allocations must fit on one node.
const SMALL_DISK: &str = "ephemeral_disk { size = 10 }";
const SMALL_TASK: &str =
    "resources {\ncpu = 1\nmemory = 10\n}\nlogs {\nmax_files = 1\nmax_file_size = 1\n}";

/// Sends a request to the agent, and leaves its reply unread.
fn ask(sandbox: &Sandbox, path: &str) -> UnixStream {
    let mut stream = UnixStream::connect(sandbox.data_dir.join("agent.sock")).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    stream
}

fn main() -> ExitCode {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let mut report = Report::default();
    if is_wanted("waiters") {
        waiters::measure(&mut report);
    }
    if is_wanted("nodes") {
        idle_nodes::measure(&mut report);
    }
    if is_wanted("overload") {
        overload::measure(&mut report);
    }
    report.exit_code()
}
