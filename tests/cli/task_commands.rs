//! `trueup exec`, `logs` and `status`, through pipes and in a terminal.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};
use trueup::testing::{Background, LocalImage, Nomad, until, until_true};

use crate::support::agent::{Agent, AgentOptions, Alloc};
use crate::support::blocks::{NO_NETWORK, container, script_config, shell, task};
use crate::support::text::numbered;

/// A command in a terminal of 100 columns and 30 rows.
struct Terminal {
    master: File,
    child: Child,
    shown: Vec<u8>,
}

impl Terminal {
    fn start(mut command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).and(rustix::io::ioctl_fionbio(&master, true)).unwrap();
        resize(&master, 100);
        let end = || ioctl_tiocgptpeer(&master, flags).unwrap();
        command.stdin(end()).stdout(end()).stderr(end());
        let take_over = || {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
        };
        // SAFETY: these are two plain system calls.
        let child = unsafe { command.pre_exec(take_over) }.spawn().unwrap();
        Self { master, child, shown: Vec::new() }
    }

    fn type_in(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    fn text(&mut self) -> String {
        let _ = self.master.read_to_end(&mut self.shown);
        console::strip_ansi_codes(&String::from_utf8_lossy(&self.shown)).into_owned()
    }

    #[track_caller]
    fn until_it_shows(&mut self, pattern: &str) {
        let pattern = regex::Regex::new(pattern).unwrap();
        until_true(&format!("it shows {pattern}"), || pattern.is_match(&self.text()));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        println!("the terminal showed:\n{}", self.text());
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn resize(terminal: &File, columns: u16) {
    let size = Winsize { ws_row: 30, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    tcsetwinsize(terminal, size).unwrap();
}

/// The agent must be running a job `web` that has one task.
fn exec_works_with_and_without_a_terminal(agent: &Agent) {
    let exec = |script| agent.command(&["exec", "web", "--", "sh", "-c", script]);
    fs::write(agent.path("input"), numbered(100_000)).unwrap();
    let mut piped = exec("test -t 0 || echo $NOMAD_JOB_NAME; cat; echo why >&2; exit 42");
    let output = piped.stdin(File::open(agent.path("input")).unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(42), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.stdout == format!("web\n{}", numbered(100_000)).as_bytes());
    assert!(output.stderr.ends_with(b"\nwhy\n"));

    let mut terminal = Terminal::start(exec(
        "trap 'exit 7' INT; read name; echo hello $name; while :; do stty size; sleep 0.05; done",
    ));
    terminal.type_in("you\n");
    terminal.until_it_shows("(?s)hello you.*30 100");
    resize(&terminal.master, 72);
    terminal.until_it_shows("30 72");
    terminal.type_in("\x03");
    let status = until("it ends", || terminal.child.try_wait().unwrap());
    assert_eq!(status.code(), Some(7));
    assert!(tcgetattr(&terminal.master).unwrap().local_modes.contains(LocalModes::ECHO));
}

#[test]
fn exec_runs_beside_a_process() {
    let agent = Agent::start_with(AgentOptions { unprivileged: true, ..AgentOptions::default() });
    agent.service("web", &[&shell("t", "exec sleep 600", "")]);
    agent.running("web");
    exec_works_with_and_without_a_terminal(&agent);
    agent.trueup(&["exec", "web", "--", "nope"]).says("cannot run `nope`").exits(3);

    let before = agent.processes();
    let sleeper = ["exec", "web", "--", "sh", "-c", "echo in; exec sleep 600"];
    let sleeper = Background::start(&mut agent.command(&sleeper));
    sleeper.until_it_says("in\n");
    drop(sleeper);
    until_true("the command has gone with its caller", || agent.processes() == before);
}

#[test]
fn exec_asks_which_task_and_refuses_what_is_not_running() {
    let agent = Agent::start();
    let [one, two] = ["one", "two"].map(|name| shell(name, "exec sleep 600", ""));
    agent.service("web", &["count = 2", &one, &two]);
    until_true("both are up", || {
        agent.allocs("web").iter().filter_map(Alloc::healthy).count() == 2
    });
    let exec = |flags: &[&str]| {
        let command = ["--", "sh", "-c", "echo $NOMAD_TASK_NAME $NOMAD_ALLOC_ID"];
        agent.trueup(&[&["exec", "web"], flags, &command].concat())
    };
    exec(&[]).says("--task can be one or two").exits(3);
    exec(&["--task", "three"]).says("no running task three").exits(3);
    exec(&["--alloc", "zz"]).says("no running allocation zz").exits(3);
    for alloc in agent.allocs("web") {
        let result = exec(&["--task", "two", "--alloc", &alloc.id()[..8]]).exits(0);
        assert_eq!(result.stdout, format!("two {}\n", alloc.id()));
    }
    agent.batch("done", &[&shell("t", "true", "")]);
    agent.trueup(&["exec", "done", "--", "true"]).says("no task of done is running").exits(3);
}

#[test]
fn following_merges_allocations_goes_on_through_a_rollout_and_ends_with_the_job() {
    let agent = Agent::start();
    let version = |name| {
        let script = format!(
            "trap 'printf bye; exit' INT; echo {name}; echo hidden >&2; while :; do sleep 0.05; done"
        );
        agent.service("web", &["count = 2", &shell("t", &script, "")]);
    };
    version("old");
    let logs = Background::start(&mut agent.command(&["logs", "web", "-f"]));
    logs.until_it_has_said("| old", 2);
    version("new");
    logs.until_it_has_said("| new", 2);
    assert_eq!(agent.trueup(&["logs", "web"]).stdout, "g[0] t | new\ng[1] t | new\n");
    agent.trueup(&["logs", "web", "--stderr"]).says("g[1] t | hidden").never_says("new");

    agent.stop("web");
    let result = logs.finish().exits(0);
    for slot in ["g[0] t | ", "g[1] t | "] {
        let mut own: Vec<_> =
            result.stdout.lines().filter_map(|it| it.strip_prefix(slot)).collect();
        own.sort_unstable();
        assert_eq!(own, ["bye", "bye", "new", "old"]);
    }
}

#[test]
fn a_live_status_shows_usage_against_limits_with_graphs() {
    let agent = Agent::start();
    let script = "dd if=/dev/zero bs=20M count=1 | sleep 600";
    agent.service("web", &[&shell("t", script, "resources {\n cpu = 150\n memory = 40\n}")]);
    let id = agent.running("web").id()[..8].to_owned();
    let watch =
        |job: &[&str]| Terminal::start(agent.command(&[&["status", "--watch"], job].concat()));
    let (mut all, mut one) = (watch(&[]), watch(&["web"]));
    let figures = r" +[\d.]+/150 MHz [▁-█]{2,} +2\d/40 MiB [▁-▆]*[▅▆]{2}";
    all.until_it_shows(&format!("web{figures}"));
    one.until_it_shows(&format!("{id} t{figures}"));
}

mod root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn exec_runs_inside_an_isolated_task() {
        let agent = Agent::start();
        agent.service("web", &[&task("t", "exec", &script_config("exec sleep 600"), "")]);
        agent.running("web");
        exec_works_with_and_without_a_terminal(&agent);
        let script = "id -un; cat /proc/2/comm; cmp /proc/2/cgroup /proc/self/cgroup";
        let result = agent.trueup(&["exec", "web", "--", "sh", "-c", script]).exits(0);
        assert_eq!(result.stdout, "nobody\nsleep\n");
    }
}

mod docker {
    use super::*;

    #[test]
    #[ignore = "needs docker"]
    fn exec_runs_inside_a_container() {
        let (image, agent) = (LocalImage::new(), Agent::start());
        agent.service("web", &[&container("t", &image.0, "sleep 600", NO_NETWORK, "")]);
        agent.running("web");
        exec_works_with_and_without_a_terminal(&agent);
        assert_eq!(agent.trueup(&["exec", "web", "--", "cat", "/version"]).stdout, "local\n");
    }
}

mod nomad {
    use super::*;

    #[test]
    #[ignore = "needs nomad"]
    fn exec_usage_and_following_work_on_nomad_too() {
        let nomad = Nomad::dev();
        let sandbox = nomad.sandbox();
        let script = "trap 'printf bye; exit' INT TERM; echo up; while :; do sleep 0.05; done";
        let task = shell("t", script, "resources { memory = 40 }");
        let job = format!(
            "job \"web\" {{\n update {{ min_healthy_time = \"0s\" }}\n group \"g\" {{\n{task}\n}}\n}}"
        );
        sandbox.write("web.nomad.hcl", &job);
        sandbox.ok(&["apply"]);
        let logs = sandbox.spawn(&["logs", "web", "-f"]);
        logs.until_it_says("up\n");

        let result =
            sandbox.run(&["exec", "web", "--", "sh", "-c", "cat; echo $NOMAD_JOB_NAME; exit 42"]);
        assert_eq!(result.exits(42).stdout, "web\n");
        let usage = &sandbox.ok(&["status", "web", "--format", "json"]).json()["usage"][0];
        assert_eq!(usage["memory_limit_bytes"], 40 << 20);
        assert!(
            usage["memory_bytes"].as_u64() > Some(0) || usage["unknown"].is_string(),
            "{usage}"
        );

        sandbox.ok(&["destroy", "--yes"]);
        assert_eq!(logs.finish().exits(0).stdout, "up\nbye");
    }
}
