//! The `raw_exec` driver: a task's environment, how it ends, and how it is stopped.

use std::collections::BTreeMap;
use std::fs;

use trueup::testing::is_alive;

use crate::support::agent::{Agent, AgentOptions};
use crate::support::blocks::{script_config, shell, task};
use crate::support::text::assert_has;

#[test]
fn a_task_without_root_gets_nomads_variables_and_none_of_the_agents_secrets() {
    let env = vec![
        ("NOMAD_TOKEN", "secret".into()),
        ("TRUEUP_TOKEN", "secret".into()),
        ("TZ", "UTC".into()),
    ];
    let client = "meta { rack = \"r7\" }".into();
    let agent = Agent::start_with(AgentOptions {
        env,
        client,
        unprivileged: true,
        ..AgentOptions::default()
    });
    let settings = r#"
        meta { build-id = "7" }
        env {
          WHERE = "${meta.rack} ${node.datacenter} ${attr.kernel.name} ${NOMAD_PORT_my_web}"
          PATH  = "${PATH}:/more"
        }"#;
    let network = "network {\n port \"my-web\" { to = 80 }\n}";
    let output =
        agent.output("world", &[network, &task("t", "raw_exec", "command = \"env\"", settings)]);
    let seen: BTreeMap<_, _> = output.lines().filter_map(|line| line.split_once('=')).collect();

    let alloc = agent.ended("world");
    let (port, local) = (agent.port(&alloc), agent.alloc_path(&alloc, "t/local"));
    for (name, value) in [
        ("NOMAD_ALLOC_ID", alloc.id()),
        ("NOMAD_ALLOC_NAME", "world.g[0]"),
        ("NOMAD_TASK_DIR", local.to_str().unwrap()),
        ("NOMAD_MEMORY_LIMIT", "300"),
        ("NOMAD_META_build_id", "7"),
        ("NOMAD_META_BUILD_ID", "7"),
        ("NOMAD_ADDR_my_web", &format!("127.0.0.1:{port}")),
        ("NOMAD_HOST_IP_my-web", "127.0.0.1"),
        ("WHERE", "r7 dc1 linux 80"),
        ("PATH", &format!("{}:/more", std::env::var("PATH").unwrap())),
        ("TZ", "UTC"),
    ] {
        assert_eq!(seen.get(name), Some(&value), "{name}");
    }
    assert!(
        !seen.values().any(|value| *value == "secret") && !seen.contains_key("TRUEUP_DATA_DIR")
    );
}

#[test]
fn a_task_starts_in_its_folder_or_its_work_dir_with_nothing_inherited() {
    let agent = Agent::start();
    let script = "pwd; umask; cat; grep -E 'SigBlk|SigIgn' /proc/self/status; ls /proc/self/fd";
    let output = agent.output("plain", &[&shell("t", script, "")]);
    let folder = agent.alloc_path(&agent.ended("plain"), "t");
    let none = "0".repeat(16);
    assert_eq!(
        output,
        format!("{}\n0022\nSigBlk:\t{none}\nSigIgn:\t{none}\n0\n1\n2\n3\n", folder.display())
    );

    let config = format!(
        "{}\n work_dir = \"/usr\"\n oom_score_adj = 500\n denied_envvars = [\"HO*\"]",
        script_config("pwd; cat /proc/self/oom_score_adj; echo [$HOME]")
    );
    assert_eq!(
        agent.output("elsewhere", &[&task("t", "raw_exec", &config, "")]),
        "/usr\n500\n[]\n"
    );
}

#[test]
fn a_failing_task_is_restarted_by_its_policy_and_then_fails_with_its_code() {
    let agent = Agent::start();
    let restart = "restart {\n attempts = 2\n delay = \"10ms\"\n}";
    let alloc = agent.batch("fails", &[&shell("t", "echo try; echo why >&2; exit 3", restart)]);
    assert_eq!(
        (alloc.status(), alloc.description()),
        ("failed", "task t failed: Exited with code 3")
    );
    assert_eq!(agent.log(&alloc, "t", "stdout"), "try\n".repeat(3));
    assert_eq!(agent.log(&alloc, "t", "stderr"), "why\n".repeat(3));
}

#[test]
fn a_missing_command_fails_at_once_and_by_name() {
    let agent = Agent::start();
    agent.service("typo", &[&task("t", "raw_exec", "command = \"no-such-program\"", "")]);
    let alloc = agent.ended("typo");
    assert_has(alloc.description(), "cannot run `no-such-program`: No such file");
    assert_eq!(
        (&alloc.task("t")["FailedPermanently"], &alloc.task("t")["Restarts"]),
        (&true.into(), &0.into())
    );
}

#[test]
fn stopping_sends_the_kill_signal_and_then_ends_the_whole_tree() {
    let agent = Agent::start_with(AgentOptions { unprivileged: true, ..AgentOptions::default() });
    let script =
        "trap 'echo heard' USR1; (env -i setsid sleep 600 & echo $!); while :; do sleep 0.05; done";
    agent.service(
        "stubborn",
        &[&shell("t", script, "kill_signal = \"SIGUSR1\"\n kill_timeout = \"2s\"")],
    );
    let alloc = agent.running("stubborn");
    let daemon: i32 = agent.first_line(&alloc, "t").parse().unwrap();
    assert!(is_alive(daemon));

    agent.stop("stubborn");
    let alloc = agent.ended("stubborn");
    assert_eq!(alloc.status(), "complete");
    assert_has(agent.log(&alloc, "t", "stdout"), "heard");
    assert_has(alloc.events("t"), "Still running after 2s");
    assert!(!is_alive(daemon));
}

#[test]
fn what_a_task_leaves_behind_ends_with_it() {
    let agent = Agent::start();
    let daemon = agent.output("leaver", &[&shell("t", "setsid sleep 600 & echo $!", "")]);
    assert!(!is_alive(daemon.trim().parse().unwrap()));
}

#[test]
fn raw_exec_can_be_turned_off() {
    let plugins = "plugin \"raw_exec\" {\n config { enabled = false }\n}".into();
    let agent = Agent::start_with(AgentOptions { plugins, ..AgentOptions::default() });
    let file = agent.write("barred", "", &[&shell("t", "true", "")]);
    let plan = agent.trueup(&["plan", "--local", "--detailed-exitcode", &file]);
    plan.says("the agent's settings turn raw_exec off").exits(4);
}

mod root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn another_user_reaches_its_own_folders_and_no_more_of_the_data_folder() {
        let agent = Agent::start();
        let data = agent.path("data");
        let script = format!(
            "id -un >/dev/stdout; echo a >$NOMAD_TASK_DIR/f; echo b >$NOMAD_SECRETS_DIR/f; \
             cat local/f secrets/f; stat -fc %T secrets; ls {}",
            data.display()
        );
        let output = agent.output("guest", &[&shell("t", &script, "user = \"nobody\"")]);
        assert_eq!(output, "nobody\na\nb\ntmpfs\nalloc\n");
        let alloc = agent.ended("guest");
        assert_eq!(fs::read_to_string(agent.alloc_path(&alloc, "t/local/f")).unwrap(), "a\n");
    }
}

#[test]
fn an_agent_without_root_refuses_to_switch_users() {
    let agent = Agent::start_with(AgentOptions { unprivileged: true, ..AgentOptions::default() });
    let alloc = agent.batch("climber", &[&shell("t", "id", "user = \"root\"")]);
    assert_has(alloc.description(), "only an agent that runs as root can start a task as `root`");
}
