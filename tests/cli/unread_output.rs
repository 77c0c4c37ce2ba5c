//! Commands whose output nobody reads.

use std::fs::File;
use std::io::{PipeReader, PipeWriter, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, Stdio};

use rustix::fs::OFlags;
use rustix::process::Signal;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Action, tcflow};
use trueup::testing::jobs::{service, slow};
use trueup::testing::{Sandbox, binary, signal, until, until_true};

struct Running(Child);

impl Running {
    fn start(sandbox: &Sandbox, args: &[&str], output: impl Into<OwnedFd>) -> Self {
        let (output, mut command) = (output.into(), sandbox.program(binary()));
        command.args(args).env("TERM", "xterm").stdin(Stdio::null());
        Self(command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap())
    }

    fn end_with(mut self, which: Signal) -> Option<i32> {
        signal(self.0.id().cast_signed(), which);
        until("it ends", || self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// It opens the pipe anew, so that the command's own descriptor stays a blocking one.
fn fill(pipe: &PipeWriter) {
    let mut options = File::options();
    options.write(true).custom_flags(OFlags::NONBLOCK.bits().cast_signed());
    let mut file = options.open(format!("/proc/self/fd/{}", pipe.as_raw_fd())).unwrap();
    while file.write(b"\n").is_ok() {}
}

fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, writer) = std::io::pipe().unwrap();
    fill(&writer);
    (reader, writer)
}

fn watcher_goes_on_and_ends(format: &str, output: impl Into<OwnedFd>) {
    let sandbox = Sandbox::new();
    sandbox.start_agent();
    sandbox.put(service("web", "first"));
    let args = ["reconcile", "--watch", "--local", "--interval", "1s", "--format", format];
    let watcher = Running::start(&sandbox, &args, output);
    sandbox.until_it_runs("web", "first");
    sandbox.put(service("web", "second"));
    sandbox.until_it_runs("web", "second");
    assert_eq!(watcher.end_with(Signal::TERM), Some(0));
}

#[test]
fn a_watcher_behind_a_full_pipe_goes_on_and_ends_on_sigterm() {
    for format in ["text", "json"] {
        let (_unread, output) = full_pipe();
        watcher_goes_on_and_ends(format, output);
    }
}

#[test]
fn a_watcher_with_bars_on_a_paused_terminal_goes_on_and_ends_on_sigterm() {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let controller = openpt(flags).unwrap();
    unlockpt(&controller).unwrap();
    let terminal = ioctl_tiocgptpeer(&controller, flags).unwrap();
    tcflow(&terminal, Action::OOff).unwrap();
    watcher_goes_on_and_ends("text", terminal);
}

#[test]
fn one_signal_ends_an_apply_that_is_blocked_on_its_output() {
    for which in [Signal::TERM, Signal::INT] {
        let sandbox = Sandbox::new();
        sandbox.start_agent();
        sandbox.put(slow("web"));
        let (_unread, output) = std::io::pipe().unwrap();
        let apply = Running::start(&sandbox, &["apply", "--local"], output.try_clone().unwrap());
        until_true("the task runs", || !sandbox.running("web").is_empty());
        fill(&output);
        assert_eq!(apply.end_with(which), Some(130));
    }
}
