//! Ports that others hold, host networks, and bridge mode.

use std::net::TcpListener;

use trueup::testing::{LocalImage, PortRange, until_true};

use crate::support::agent::{Agent, AgentOptions};
use crate::support::blocks::{
    HTTP_PORT, NO_RESCHEDULE, checked_service, container, script_config, shell, task,
};
use crate::support::http::fetch;
use crate::support::text::assert_has;

#[test]
fn a_dynamic_port_that_another_program_holds_is_passed_over() {
    let ports = PortRange::reserve();
    let (held, free) = (ports.first(), ports.first() + 1);
    let _holder = TcpListener::bind(("127.0.0.1", held)).unwrap();
    let client = format!("min_dynamic_port = {held}\n max_dynamic_port = {free}");
    let agent = Agent::start_with(AgentOptions { client, ..AgentOptions::default() });
    for job in ["a", "b", "c", "d"] {
        let port = agent.output(job, &[HTTP_PORT, &shell("t", "echo $NOMAD_PORT_http", "")]);
        assert_eq!(port, format!("{free}\n"));
    }
}

#[test]
fn a_port_that_is_taken_after_placement_is_named_with_its_holder() {
    let agent = Agent::start();
    let port = agent.ports.first();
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
    let agent =
        Agent::start_with(AgentOptions { client: client.into(), ..AgentOptions::default() });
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
                &checked_service("nomad", "type = \"tcp\""),
                &container("web", &image.0, "httpd -f -p $NOMAD_PORT_http -h /", "", ""),
                &container("peer", &image.0, peer, "extra_hosts = [\"friend:127.0.0.9\"]", ""),
            ],
        );
        let alloc = agent.healthy("pod");
        let port = agent.port(&alloc);
        until_true("the peer has reached the server", || {
            agent.log(&alloc, "peer", "stdout") == "local\ndone\n"
        });
        assert_eq!(fetch(port, "/alloc/seen").unwrap(), "pod-0\nnameserver 127.0.0.77\nfriend\n");

        agent.kill();
        agent.start_again();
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
                    &checked_service(
                        "nomad",
                        "type = \"http\"\n path = \"/f\"\n address_mode = \"alloc\"",
                    ),
                    &task("web", "exec", &script_config(server), ""),
                    &shell("peer", client, ""),
                ],
            );
            let alloc = agent.healthy("pod");
            assert_has(fetch(agent.port(&alloc), "/f").unwrap(), &agent.first_line(&alloc, "peer"));
        }
    }
}
