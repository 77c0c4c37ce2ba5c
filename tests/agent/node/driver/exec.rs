//! The `exec` driver, and host volumes.

use std::fs;

use crate::support::agent::{Agent, AgentOptions};
use crate::support::blocks::{claim, host_volume, mount, script_config, task};
use crate::support::text::assert_has;

fn isolated(script: &str, config: &str, more: &str) -> String {
    task("t", "exec", &format!("{}\n{config}", script_config(script)), more)
}

#[test]
fn without_root_exec_is_unavailable_and_placement_says_why() {
    let agent = Agent::start_with(AgentOptions { unprivileged: true, ..AgentOptions::default() });
    let file = agent.write("jailed", "", &[&isolated("true", "", "")]);
    let plan = agent.trueup(&["plan", "--local", "--detailed-exitcode", &file]);
    plan.says("isolation needs an agent that runs as root").exits(4);
}

mod root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_task_has_its_own_root_pids_and_ipc_and_no_privileges() {
        let agent = Agent::start();
        let script = format!(
            "id -un; echo $$; ls {} 2>/dev/null; touch /usr/x 2>&1 | grep -o Read-only; \
             grep -E 'CapEff|CapBnd|NoNewPrivs' /proc/self/status; echo $NOMAD_TASK_DIR; \
             echo kept >/local/f; echo a >/tmp/f; echo b >/secrets/f; grep -v '#' /etc/resolv.conf | head -1; \
             readlink /proc/self/ns/ipc /proc/self/ns/mnt /proc/self/ns/pid >/local/namespaces",
            agent.path("").display()
        );
        let dns = "network {\n dns { servers = [\"127.0.0.77\"] }\n}";
        let none = "0".repeat(16);
        assert_eq!(
            agent.output("jailed", &[dns, &isolated(&script, "", "")]),
            format!(
                "nobody\n2\nRead-only\nCapEff:\t{none}\nCapBnd:\t{none}\nNoNewPrivs:\t1\n/local\nnameserver 127.0.0.77\n"
            )
        );
        let local = agent.alloc_path(&agent.ended("jailed"), "t/local");
        let namespaces = fs::read_to_string(local.join("namespaces")).unwrap();
        for kind in ["ipc", "mnt", "pid"] {
            let own = fs::read_link(format!("/proc/self/ns/{kind}")).unwrap();
            assert!(namespaces.contains(kind) && !namespaces.contains(own.to_str().unwrap()));
        }
        assert_eq!((agent.mounts(), agent.cgroups()), (vec![], vec![]));
    }

    #[test]
    #[ignore = "needs root"]
    fn capabilities_and_shared_namespaces_are_as_the_task_asks_and_the_agent_allows() {
        let agent = Agent::start();
        let script = "grep CapEff /proc/self/status";
        let added =
            agent.output("add", &[&isolated(script, "cap_add = [\"net_bind_service\"]", "")]);
        assert_eq!(added, "CapEff:\t0000000000000400\n");
        let as_root =
            agent.output("drop", &[&isolated(script, "cap_drop = [\"chown\"]", "user = \"root\"")]);
        assert_eq!(as_root, "CapEff:\t00000000a80405fa\n");
        let shared = isolated("readlink /proc/self/ns/pid", "pid_mode = \"host\"", "");
        assert_eq!(
            agent.output("shared", &[&shared]).trim(),
            fs::read_link("/proc/self/ns/pid").unwrap().as_os_str()
        );

        let plugins = "plugin \"exec\" {\n config { allow_privileged = false }\n}".into();
        let strict = Agent::start_with(AgentOptions { plugins, ..AgentOptions::default() });
        assert_has(strict.batch("shared", &[&shared]).description(), "no extra privileges");
    }

    #[test]
    #[ignore = "needs root"]
    fn without_allow_privileged_a_task_gets_none_of_roots_rights() {
        let plugins = "plugin \"exec\" {\n config { allow_privileged = false }\n}".into();
        let agent = Agent::start_with(AgentOptions { plugins, ..AgentOptions::default() });
        let asks = [
            ("", "user = \"root\""),
            ("", "user = \"00\""),
            ("cap_add = [\"dac_override\"]", ""),
            ("cap_add = [\"setuid\"]", ""),
        ];
        for (nth, (config, more)) in asks.into_iter().enumerate() {
            let alloc = agent.batch(&format!("job{nth}"), &[&isolated("true", config, more)]);
            assert_has(alloc.description(), "no extra privileges");
        }
        let groups = fs::read_to_string("/etc/group").unwrap();
        let mut ids = groups.lines().filter_map(|line| line.split(':').nth(2));
        let is_no_user =
            |id: &&str| nix::unistd::User::from_uid(id.parse::<u32>().unwrap().into()) == Ok(None);
        let user = format!("user = {:?}", ids.find(is_no_user).unwrap());
        let task = isolated("id -G", "cap_add = [\"net_bind_service\"]", &user);
        assert_eq!(agent.output("numbered", &[&task]), "65534\n");
    }

    #[test]
    #[ignore = "needs root"]
    fn a_working_folder_is_entered_with_the_tasks_own_rights_and_not_through_proc() {
        let agent = Agent::start();
        let hook = "lifecycle { hook = \"prestart\" }";
        let close = crate::support::blocks::shell(
            "close",
            "mkdir -p ../alloc/data/a/b; chmod 700 ../alloc/data/a",
            hook,
        );
        let behind = agent
            .batch("behind", &[&close, &isolated("true", "work_dir = \"/alloc/data/a/b\"", "")]);
        assert_has(behind.description(), "Permission denied");
        let linked =
            agent.batch("linked", &[&isolated("true", "work_dir = \"/proc/self/root\"", "")]);
        assert_has(linked.description(), "symbolic links");
    }

    #[test]
    #[ignore = "needs root"]
    fn memory_and_cores_are_limited_and_a_kill_for_memory_says_so() {
        let agent = Agent::start();
        let script = "exec dd if=/dev/zero of=/dev/null bs=60M count=1";
        let alloc = agent.batch("greedy", &[&isolated(script, "", "resources { memory = 30 }")]);
        assert_has(alloc.description(), "Killed for using more memory than its limit");
        agent.output(
            "roomy",
            &[&isolated(script, "", "resources {\n memory = 30\n memory_max = 100\n}")],
        );
        assert_eq!(
            agent.output("pinned", &[&isolated("nproc", "", "resources { cores = 1 }")]),
            "1\n"
        );
    }

    #[test]
    #[ignore = "needs root"]
    fn a_task_without_a_handler_stops_at_the_first_signal() {
        let agent = Agent::start();
        agent.service("web", &[&isolated("exec sleep 600", "", "kill_timeout = \"1m\"")]);
        agent.running("web");
        agent.stop("web");
        assert_has(agent.ended("web").events("t"), "Killed: Ended by signal 2");
    }

    #[test]
    #[ignore = "needs root"]
    fn a_host_volume_is_unavailable_until_its_folder_is_there_and_then_mounted_as_asked() {
        let outside = tempfile::tempdir().unwrap();
        let folder = outside.path().join("data");
        let agent = Agent::start_with(AgentOptions {
            client: host_volume("data", &folder),
            ..AgentOptions::default()
        });
        let mounts =
            mount("data", "/srv/rw", false) + &mount("data", "/srv/ro", true) + "user = \"root\"";
        let task = isolated(
            "echo kept >/srv/rw/f; cat /srv/ro/f; touch /srv/ro/g 2>&1 | grep -o Read-only",
            "",
            &mounts,
        );
        let plan =
            agent.trueup(&["plan", "--local", &agent.write("db", "", &[&claim("data"), &task])]);
        plan.says(&format!("{}: No such file", folder.display()));

        fs::create_dir(&folder).unwrap();
        assert_eq!(agent.output("db", &[&claim("data"), &task]), "kept\nRead-only\n");
        assert!(folder.join("f").exists());
    }
}
