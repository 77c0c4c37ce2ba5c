//! Commands that a test has started, and what they printed.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::wait::until;

/// The path of the `trueup` binary that Cargo built for this test or benchmark.
pub fn binary() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| {
        // Cargo sets the variable. Without it, this program is in `deps/`, which is beside the
        // binary.
        std::env::var("CARGO_BIN_EXE_trueup").unwrap_or_else(|_| {
            let own = std::env::current_exe().unwrap();
            own.parent().unwrap().with_file_name("trueup").to_str().unwrap().to_owned()
        })
    });
    &PATH
}

/// Runs a program that must succeed, and returns its trimmed standard output. Unlike
/// [`Background::finish`] it does not poll, so a benchmark can time it.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{command:?}: {stdout}{stderr}");
    stdout.trim().to_owned()
}

/// The exit code and output of a command that has ended.
pub struct CommandOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub fn output(&self) -> String {
        format!("{}{}", self.stderr, self.stdout)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "it printed:\n{}", self.output());
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.output().contains(text), "no {text:?} in:\n{}", self.output());
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.output().contains(text), "{text:?} in:\n{}", self.output());
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}:\n{}", self.output()))
    }
}

/// A command that is running. Dropping it kills it.
pub struct Background {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Background {
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let to = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        let child =
            command.stdin(Stdio::null()).stdout(to(&stdout)).stderr(to(&stderr)).spawn().unwrap();
        Self { child, stdout, stderr }
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn signal(&self, which: Signal) {
        signal(self.pid(), which);
    }

    fn output_so_far(&self, code: i32) -> CommandOutput {
        let read = |file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
        CommandOutput { code, stdout: read(&self.stdout), stderr: read(&self.stderr) }
    }

    pub fn output(&self) -> String {
        self.output_so_far(0).output()
    }

    #[track_caller]
    pub fn until_it_says(&self, text: &str) {
        self.until_it_has_said(text, 1);
    }

    #[track_caller]
    pub fn until_it_has_said(&self, text: &str, times: usize) {
        until(&format!("it says {text:?}"), || {
            let was_alive = is_alive(self.pid());
            let has_said = self.output().matches(text).count() >= times;
            assert!(has_said || was_alive, "it ended without saying {text:?}");
            has_said.then_some(())
        });
    }

    /// Waits until the command ends. If a signal killed it, the code is 128 plus the signal's
    /// number.
    #[track_caller]
    pub fn finish(mut self) -> CommandOutput {
        use std::os::unix::process::ExitStatusExt;
        let status = until("the command ends", || self.child.try_wait().unwrap());
        self.output_so_far(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("a command had printed:\n{}", self.output());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn signal(pid: i32, which: Signal) {
    // The process may have ended already.
    let _ = rustix::process::kill_process(Pid::from_raw(pid).unwrap(), which);
}

/// A zombie counts as alive while its other threads are ending, because it still holds its files.
pub fn is_alive(pid: i32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status"));
    status.is_ok_and(|status| !(status.contains("State:\tZ") && status.contains("Threads:\t1\n")))
}

/// The processes that have `path` in their arguments.
pub fn processes_naming(path: &Path) -> Vec<i32> {
    let pids = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let names_it = |pid: &i32| {
        let arguments = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&arguments).contains(path.to_str().unwrap())
    };
    pids.filter(names_it).collect()
}
