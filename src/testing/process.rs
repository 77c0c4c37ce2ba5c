//! Commands that a test has started, and what they printed.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::until;

/// A command that has ended.
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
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

    fn so_far(&self, code: i32) -> Ran {
        let read = |file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
        Ran { code, stdout: read(&self.stdout), stderr: read(&self.stderr) }
    }

    pub fn output(&self) -> String {
        self.so_far(0).output()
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

    /// A signal's death is 128 and its number.
    #[track_caller]
    pub fn finish(mut self) -> Ran {
        use std::os::unix::process::ExitStatusExt;
        let status = until("the command ends", || self.child.try_wait().unwrap());
        self.so_far(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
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
    // It may have ended already.
    let _ = rustix::process::kill_process(Pid::from_raw(pid).unwrap(), which);
}

/// A zombie whose other threads are still ending holds its files, and so counts.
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
