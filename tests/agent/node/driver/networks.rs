//! Ports that others hold, host networks, and bridge mode.

use std::net::TcpListener;

use crate::agent::*;
use crate::http;

/// Two neighbouring ports, held. They are below the agents' usual range and the kernel's own, so
/// nothing else picks them once they are let go.
fn two_ports() -> (TcpListener, TcpListener) {
    let bind = |port| TcpListener::bind(("127.0.0.1", port)).ok();
    eventually("two ports are free", || {
        let first = fastrand::u16(5_000..9_900) * 2;
        bind(first).zip(bind(first + 1))
    })
}

fn port_of(listener: &TcpListener) -> u16 {
    listener.local_addr().unwrap().port()
}

pub fn free_port() -> u16 {
    port_of(&two_ports().0)
}

pub fn fetch(port: u16, path: &str) -> Result<String, String> {
    http::text(http::client().get(format!("http://127.0.0.1:{port}{path}")))
}

#[test]
fn a_dynamic_port_that_another_program_holds_is_passed_over() {
    let (held, _) = two_ports();
    let client = format!(
        "min_dynamic_port = {}\n max_dynamic_port = {}",
        port_of(&held),
        port_of(&held) + 1
    );
    let agent = Agent::start_with(Setup { client, ..Setup::default() });
    for job in ["a", "b", "c", "d"] {
        let port = agent.output(job, &[HTTP_PORT, &shell("t", "echo $NOMAD_PORT_http", "")]);
        assert_eq!(port, format!("{}\n", port_of(&held) + 1));
    }
}

#[test]
fn a_port_that_is_taken_after_placement_is_named_with_its_holder() {
    let (agent, port) = (Agent::start(), free_port());
    let network = format!("network {{\n port \"http\" {{ static = {port} }}\n}}");
    let version =
        |name| shell("t", &format!("echo $$; exec sleep 600 # {name}"), "shutdown_delay = \"1h\"");
    agent.service("web", &[NO_RESCHEDULE, &network, &version("one")]);
    let old = agent.healthy("web");
    agent.service("web", &[NO_RESCHEDULE, &network, &version("two")]);
    agent.alloc("web", |it| {
        it.description() == "waiting for the allocation that it replaces to stop"
    });

    let _holder = TcpListener::bind(("0.0.0.0", port)).unwrap();
    agent.kill_process(agent.first_line(&old, "t").parse().unwrap());
    let clash = agent.ended("web");
    assert_has(clash.description(), &format!("port {port} (`http`) on 127.0.0.1 is in use by "));
    assert_has(clash.description(), &format!("(pid {})", std::process::id()));
}

#[test]
fn a_port_on_a_named_host_network_gets_that_networks_address() {
    let client = "host_network \"inner\" { cidr = \"127.0.0.0/8\" }\n host_network \"absent\" { cidr = \"203.0.113.0/31\" }";
    let agent = Agent::start_with(Setup { client: client.into(), ..Setup::default() });
    let group = |name| {
        format!(
            "network {{\n port \"p\" {{ host_network = {name:?} }}\n}}\n{}",
            shell("t", "echo $NOMAD_IP_p", "")
        )
    };
    assert_eq!(agent.output("near", &[&group("inner")]), "127.0.0.1\n");
    let plan = agent.trueup(&[
        "plan",
        "--local",
        "--detailed-exitcode",
        &agent.write("far", "", &[&group("absent")]),
    ]);
    plan.exits(4);
}

mod docker {
    use super::*;
    use crate::checks::service;
    use crate::images::LocalImage;

    const BRIDGE: &str = r#"
        network {
          mode     = "bridge"
          hostname = "pod-${NOMAD_ALLOC_INDEX}"
          dns { servers = ["127.0.0.77"] }
          port "http" { to = 8080 }
        }"#;

    #[test]
    #[ignore = "needs docker"]
    fn the_tasks_of_a_bridge_group_share_one_network_with_mapped_ports() {
        let (image, mut agent) = (LocalImage::new(), Agent::start());
        let peer = "until wget -qO- 127.0.0.1:8080/version; do sleep 0.1; done; \
                    (hostname; grep nameserver /etc/resolv.conf; grep -o friend /etc/hosts) >/alloc/seen; echo done; sleep 600";
        agent.service(
            "pod",
            &[
                BRIDGE,
                &service("nomad", "type = \"tcp\""),
                &container("web", &image.0, "httpd -f -p $NOMAD_PORT_http -h /", "", ""),
                &container("peer", &image.0, peer, "extra_hosts = [\"friend:127.0.0.9\"]", ""),
            ],
        );
        let alloc = agent.healthy("pod");
        let port = agent.port(&alloc);
        until("the peer has reached the server", || {
            agent.log(&alloc, "peer", "stdout") == "local\ndone\n"
        });
        assert_eq!(fetch(port, "/alloc/seen").unwrap(), "pod-0\nnameserver 127.0.0.77\nfriend\n");

        agent.kill();
        agent.revive();
        agent.stop("pod");
        agent.ended("pod");
        assert!(agent.containers().is_empty() && fetch(port, "/version").is_err());
    }

    mod root {
        use super::*;

        #[test]
        #[ignore = "needs docker and root"]
        fn processes_join_a_bridge_groups_network_too() {
            let agent = Agent::start();
            let server = "grep nameserver /etc/resolv.conf >/local/f; exec busybox httpd -f -p 8080 -h /local";
            let client =
                "until busybox wget -qO- 127.0.0.1:8080/f; do sleep 0.1; done; exec sleep 600";
            let network = BRIDGE.replace("dns { servers = [\"127.0.0.77\"] }", "");
            agent.service(
                "pod",
                &[
                    &network,
                    &service("nomad", "type = \"http\"\n path = \"/f\"\n address_mode = \"alloc\""),
                    &task("web", "exec", &script_config(server), ""),
                    &shell("peer", client, ""),
                ],
            );
            let alloc = agent.healthy("pod");
            assert_has(fetch(agent.port(&alloc), "/f").unwrap(), &agent.first_line(&alloc, "peer"));
        }
    }
}
