//! The `docker` driver's settings, seen from inside the container and from the engine.

use std::fs;

use serde_json::{Value, json};
use trueup::testing::{LocalImage, docker, engine_has};

use crate::support::agent::{Agent, AgentOptions};
use crate::support::blocks::{
    HTTP_PORT, checked_service, claim, container, host_volume, mount, script_config, shell, task,
};
use crate::support::http::fetch;
use crate::support::text::assert_has;

#[test]
#[ignore = "needs docker"]
fn a_service_is_healthy_only_when_the_container_listens_and_goes_when_stopped() {
    let (image, agent) = (LocalImage::new(), Agent::start());
    let script = "until [ -e /local/go ]; do sleep 0.05; done; httpd -f -p $NOMAD_PORT_http -h /";
    let network = "network {\n port \"http\" { to = 8080 }\n}";
    agent.service(
        "web",
        &[
            network,
            &checked_service("nomad", "type = \"tcp\""),
            &container("t", &image.0, script, "ports = [\"http\"]", ""),
        ],
    );
    let alloc = agent.alloc("web", |it| {
        it.description().contains("connection refused") || it.healthy().is_some()
    });
    assert_eq!(alloc.healthy(), None);

    fs::write(agent.alloc_path(&alloc, "t/local/go"), "").unwrap();
    agent.healthy("web");
    assert_eq!(fetch(agent.port(&alloc), "/version").unwrap(), "local\n");
    agent.stop("web");
    assert_eq!(agent.ended("web").status(), "complete");
    assert!(agent.containers().is_empty() && engine_has(&image.0));
}

#[test]
#[ignore = "needs docker"]
fn host_networking_and_the_legacy_port_map_both_serve() {
    let (image, agent) = (LocalImage::new(), Agent::start());
    let check = checked_service("consul", "type = \"http\"\n path = \"/version\"");
    let serve = "httpd -f -p 127.0.0.1:$NOMAD_PORT_http -h /";
    agent.service(
        "host",
        &[HTTP_PORT, &check, &container("t", &image.0, serve, "network_mode = \"host\"", "")],
    );
    let legacy = format!("resources {{\n{HTTP_PORT}\n}}\n{check}");
    let serve = "[ $NOMAD_PORT_http = 81 ] && httpd -f -p 81 -h /";
    agent.service("old", &[&container("t", &image.0, serve, "port_map { http = 81 }", &legacy)]);
    for job in ["host", "old"] {
        assert_eq!(fetch(agent.port(&agent.healthy(job)), "/version").unwrap(), "local\n");
    }
}

#[test]
#[ignore = "needs docker"]
fn exits_are_told_apart() {
    let (image, agent) = (LocalImage::new(), Agent::start());
    let failed = agent.batch(
        "code",
        &[&container("odd name", &image.0, "echo out; printf err >&2; exit 3", "", "")],
    );
    assert_eq!(failed.description(), "task odd name failed: Exited with code 3");
    assert_eq!(
        [agent.log(&failed, "odd name", "stdout"), agent.log(&failed, "odd name", "stderr")],
        ["out\n", "err"]
    );

    let script = "exec dd if=/dev/zero of=/dev/null bs=60M count=1";
    let greedy = agent
        .batch("greedy", &[&container("t", &image.0, script, "", "resources { memory = 30 }")]);
    assert_has(greedy.description(), "Killed for using more memory than its limit");
    agent.output(
        "roomy",
        &[&container("t", &image.0, script, "", "resources {\n memory = 30\n memory_max = 100\n}")],
    );

    let typo = agent.batch(
        "typo",
        &[&task("t", "docker", &format!("image = {:?}\n command = \"nope\"", image.0), "")],
    );
    assert_has(typo.description(), "executable file not found");
    assert_eq!(typo.task("t")["FailedPermanently"], true);
    assert!(agent.containers().is_empty());
}

#[test]
#[ignore = "needs docker"]
fn a_container_is_asked_to_stop_before_it_is_killed() {
    let (image, agent) = (LocalImage::new(), Agent::start());
    let script = script_config("trap 'echo heard' TERM; echo up; while :; do sleep 0.05; done");
    agent.service(
        "web",
        &[&task(
            "t",
            "docker",
            &format!("image = {:?}\n{script}", image.0),
            "kill_timeout = \"3s\"",
        )],
    );
    let alloc = agent.running("web");
    agent.first_line(&alloc, "t");
    agent.stop("web");
    assert_has(agent.ended("web").events("t"), "Killed: Exited with code 137");
    assert_eq!(agent.log(&alloc, "t", "stdout"), "up\nheard\n");
}

#[test]
#[ignore = "needs docker"]
fn settings_take_effect_inside_the_container() {
    let (image, outside) = (LocalImage::new(), tempfile::tempdir().unwrap());
    fs::write(outside.path().join("f"), "outside\n").unwrap();
    let agent = Agent::start_with(AgentOptions {
        client: host_volume("data", outside.path()),
        ..AgentOptions::default()
    });
    let lines = [
        ("echo $FROM_ENTRYPOINT $NOMAD_TASK_DIR", "yes /local"),
        ("hostname", "box-0"),
        ("pwd", "/bin"),
        ("ulimit -n; ulimit -Hn", "100\n200"),
        ("cat /proc/sys/net/core/somaxconn", "777"),
        ("cat /proc/self/oom_score_adj", "600"),
        ("grep -c -e 127.0.0.77 -e example.test -e ndots:3 /etc/resolv.conf", "3"),
        ("grep -o friend /etc/hosts", "friend"),
        ("id -G", "0 4242"),
        ("ip link set lo mtu 1500 && echo may", "may"),
        ("chown 1 /scratch 2>&- || echo may not", "may not"),
        ("touch /f 2>&- || echo read-only", "read-only"),
        ("cat /short/f /long/f /claimed/f", "outside\noutside\noutside"),
        ("touch /short/g 2>&- || touch /long/g 2>&- || touch /claimed/g 2>&- || echo none", "none"),
        ("echo own >/local/f; cat /own/f", "own"),
        ("df -k /scratch /dev/shm | awk 'NR>1 {print $2}'", "1024\n2048"),
        ("head -c1 /dev/other | wc -c", "1"),
        ("cat /sys/class/net/eth0/mtu >/dev/null && [ $$ != 1 ] && echo under init", "under init"),
    ];
    let config = format!(
        r#"
        entrypoint         = ["env", "FROM_ENTRYPOINT=yes"]
        hostname           = "box-${{NOMAD_ALLOC_INDEX}}"
        work_dir           = "/bin"
        ulimit             {{ nofile = "100:200" }}
        sysctl             = {{ "net.core.somaxconn" = 777 }}
        oom_score_adj      = 600
        dns_servers        = ["127.0.0.77"]
        dns_search_domains = ["example.test"]
        dns_options        = ["ndots:3"]
        extra_hosts        = ["friend:127.0.0.9"]
        group_add          = ["4242"]
        cap_add            = ["net_admin"]
        cap_drop           = ["chown"]
        readonly_rootfs    = "true"
        init               = true
        shm_size           = 2097152
        volumes            = ["{0}:/short:ro", "local:/own"]
        devices            = [{{ host_path = "/dev/zero", container_path = "/dev/other" }}]
        mount {{
          type     = "bind"
          source   = "{0}"
          target   = "/long"
          readonly = true
        }}
        mount {{
          type   = "tmpfs"
          target = "/scratch"
          tmpfs_options {{ size = 1048576 }}
        }}"#,
        outside.path().display()
    );
    let task = container(
        "t",
        &image.0,
        &lines.map(|it| it.0).join("\n"),
        &config,
        &mount("data", "/claimed", true),
    );
    assert_eq!(
        agent.output("all", &[&claim("data"), &task]),
        lines.map(|it| it.1).join("\n") + "\n"
    );
}

#[test]
#[ignore = "needs docker"]
fn the_other_settings_reach_the_engine() {
    let (image, agent) = (LocalImage::new(), Agent::start());
    let config = r#"
        labels         { team = "blue" }
        healthchecks   { disable = true }
        tty            = true
        interactive    = true
        pids_limit     = 50
        cpu_hard_limit = true
        cpu_cfs_period = 50000
        cpuset_cpus    = "0"
        ipc_mode       = "host"
        uts_mode       = "host"
        pid_mode       = "host"
        runtime        = "runc"
        security_opt   = ["no-new-privileges"]
        mac_address    = "02:00:00:00:00:07"
        memory_hard_limit = 400
        logging {
          type = "local"
          config { max-size = "1m" }
        }
        mount { target = "/anonymous" }"#;
    let more = "user = \"7:8\"\n resources { cpu = 25000 }";
    agent.service(
        "web",
        &[&container(
            "t",
            &image.0,
            "cat /sys/class/net/eth0/address; exec sleep 600",
            config,
            more,
        )],
    );
    assert_eq!(agent.first_line(&agent.healthy("web"), "t"), "02:00:00:00:00:07\r");
    let seen: Value = serde_json::from_str(&docker(&["inspect", &agent.containers()[0]])).unwrap();
    let cores = std::thread::available_parallelism().unwrap().get();
    for (path, expected) in [
        ("Config/Labels/team", json!("blue")),
        ("Config/Healthcheck/Test", json!(["NONE"])),
        ("Config/OpenStdin", json!(true)),
        ("Config/User", json!("7:8")),
        ("HostConfig/PidsLimit", json!(50)),
        ("HostConfig/CpuShares", json!(25000)),
        ("HostConfig/CpuPeriod", json!(50000)),
        ("HostConfig/CpuQuota", json!(50_000 * 25_000 / (100_000 / cores))),
        ("HostConfig/CpusetCpus", json!("0")),
        ("HostConfig/Memory", json!(400 << 20)),
        ("HostConfig/MemoryReservation", json!(300 << 20)),
        ("HostConfig/IpcMode", json!("host")),
        ("HostConfig/UTSMode", json!("host")),
        ("HostConfig/PidMode", json!("host")),
        ("HostConfig/SecurityOpt/0", json!("no-new-privileges")),
        ("HostConfig/LogConfig", json!({"Type": "local", "Config": {"max-size": "1m"}})),
        ("HostConfig/Mounts/0/Type", json!("volume")),
    ] {
        assert_eq!(seen[0].pointer(&format!("/{path}")), Some(&expected), "{path}");
    }
    agent.stop("web");
    agent.ended("web");
}

#[test]
#[ignore = "needs docker"]
fn privileges_and_host_paths_can_be_turned_off() {
    let image = LocalImage::new();
    let (open, strict) = (
        Agent::start(),
        Agent::start_with_docker("allow_privileged = false\n volumes { enabled = false }"),
    );
    let privileged =
        container("t", &image.0, "mount -t tmpfs none /local && echo may", "privileged = true", "");
    let free = open.batch("free", &[&privileged]);
    // If the engine itself lacks a capability, it cannot start a privileged container.
    if !free.description().contains("unable to apply caps") {
        assert_eq!(open.log(&free, "t", "stdout"), "may\n");
    }
    assert_has(
        strict.batch("free", &[&privileged]).description(),
        "`privileged` needs allow_privileged",
    );

    let with = |volume: &str| {
        container("t", &image.0, "true", &format!("volumes = [\"{volume}:/v\"]"), "")
    };
    let link = shell(
        "link",
        &format!("ln -s {} ../alloc/data/out", strict.path("").display()),
        "lifecycle { hook = \"prestart\" }",
    );
    for (job, source) in [
        ("absolute", strict.path("").to_str().unwrap()),
        ("up", "../../.."),
        ("linked", "../alloc/data/out"),
    ] {
        assert_has(
            strict.batch(job, &[&link, &with(source)]).description(),
            "is outside the allocation",
        );
    }
    strict.output("inside", &[&with("local")]);
}

#[test]
#[ignore = "needs docker"]
fn an_image_is_loaded_from_an_archive() {
    let (image, agent) = (LocalImage::new(), Agent::start());
    let archive = agent.path("image.tar");
    docker(&["save", "--output", archive.to_str().unwrap(), &image.0]);
    docker(&["rmi", &image.0]);
    let copy = shell(
        "copy",
        &format!("cp {} ../alloc/image.tar", archive.display()),
        "lifecycle { hook = \"prestart\" }",
    );
    let load = container("t", &image.0, "cat /version", "load = \"../../alloc/image.tar\"", "");
    assert_eq!(agent.output("loaded", &[&copy, &load]), "local\n");
}
