//! DNS for the catalogue, as `dig`, the C library and a real Consul see it.

use std::process::Command;

use trueup::testing::{Cluster, Sandbox, output_of, until, until_true};

use crate::support::agent::{Agent, AgentOptions};
use crate::support::blocks::{script_config, service_at, shell, task};
use crate::support::namespaces::{NAME_SERVER, in_namespaces_of_its_own};
use crate::support::tasks::{IDLE, TaskSandbox};
use crate::support::text::assert_has;

/// Returns the status, and then the records in sorted order.
fn dig(server: &str, query: &str) -> Vec<String> {
    let (address, port) = server.split_once(':').unwrap();
    let options = [
        "-r",
        "+noall",
        "+comments",
        "+answer",
        "+additional",
        "+nocookie",
        "+time=20",
        "+tries=1",
    ];
    let said = output_of(
        Command::new("dig")
            .args(options)
            .arg(format!("@{address}"))
            .args(["-p", port])
            .args(query.split(' ')),
    );
    let status = said.split("status: ").nth(1).unwrap().split(',').next().unwrap();
    let records = said.lines().filter(|it| !it.is_empty() && !it.starts_with(';'));
    let mut records =
        Vec::from_iter(records.map(|it| Vec::from_iter(it.split_whitespace()).join(" ")));
    records.sort();
    records.insert(0, status.to_owned());
    records
}

fn listening(address: &str) -> String {
    format!("dns {{\n listen = {address:?}\n}}\n")
}

fn with_db(agent: Agent) -> Agent {
    agent.service("db", &[&service_at("db", "192.0.2.7", ""), &shell("t", IDLE, "")]);
    agent.healthy("db");
    agent
}

mod dig {
    use super::*;

    #[test]
    #[ignore = "needs dig"]
    fn a_node_answers_from_what_it_last_knew_without_a_quorum() {
        let mut cluster = Cluster::empty();
        cluster.add();
        let server = format!("{}.2:8600", cluster.subnet);
        cluster.add().configure("", &format!("name = \"m1\"\n{}", listening(&server)));
        let mut cluster = cluster.started(1, 1);
        cluster.apply(0, "db", 1, &service_at("db", "192.0.2.7", ""));
        let expected = ["NOERROR", "db.service.trueup. 0 IN A 192.0.2.7"];
        until_true("the worker knows the service", || {
            dig(&server, "db.service.trueup") == expected
        });
        cluster[0].kill();
        assert_eq!(dig(&server, "db.service.trueup"), expected);
        cluster[1].kill();
        cluster[1].start(&[]);
        assert_eq!(dig(&server, "db.service.trueup"), expected);
    }

    #[test]
    #[ignore = "needs dig"]
    fn a_large_answer_is_whole_over_tcp_and_namespaces_are_apart() {
        let sandbox = Sandbox::new();
        let server = format!("127.0.0.1:{}", sandbox.ports.first());
        sandbox.configure("", &listening(&server));
        let many = String::from_iter((1..=100).map(|nth| {
            service_at("many", &format!("192.0.2.{nth}"), &format!("tags = [\"n{nth}\"]"))
                .replace("5432", &nth.to_string())
        }));
        sandbox.write_job("many", IDLE, &many, "");
        sandbox.put(
            trueup::testing::jobs::service("db", "1")
                .job("namespace = \"team\"")
                .group(&service_at("db", "192.0.2.7", "provider = \"nomad\"")),
        );
        sandbox.apply().exits(0);
        until_true("all are listed", || dig(&server, "many.service.consul").len() == 101);
        assert!((2..101).contains(&dig(&server, "+ignore +noedns many.service.consul").len()));
        until_true("the other namespace is known", || {
            dig(&server, "db.service.team.ns.trueup").len() == 2
        });
        assert_eq!(dig(&server, "db.service.trueup"), ["NXDOMAIN"]);
    }

    mod root {
        mod consul {
            use serde_json::json;

            use super::super::*;
            use crate::support::peers::Peer;

            const OURS: &str = "127.0.0.1:8600";

            #[test]
            #[ignore = "needs dig, root and consul"]
            fn the_answers_are_those_of_consul() {
                in_namespaces_of_its_own(|| {
                    let sandbox = Sandbox::with_settings("", &listening(OURS));
                    let consul = Peer::consul_with_dns(&sandbox, NAME_SERVER);
                    let failing = "check {\n type = \"tcp\"\n port = \"1\"\n interval = \"1s\"\n timeout = \"1s\"\n on_update = \"ignore\"\n}";
                    let instances = [
                        ("db", "192.0.2.1", "main", true),
                        ("db", "192.0.2.2", "copy", true),
                        ("db", "2001:db8::1", "six", true),
                        ("db", "192.0.2.3", "copy", false),
                        ("down", "192.0.2.4", "main", false),
                        ("four", "192.0.2.5", "v1.2", true),
                    ];
                    for (nth, (name, address, tag, passes)) in instances.into_iter().enumerate() {
                        let check = (!passes).then(|| json!({"TTL": "1h"}));
                        consul.call("PUT", "agent/service/register", json!({"ID": nth.to_string(), "Name": name, "Address": address, "Port": 5432, "Tags": [tag], "Check": check}));
                        let more =
                            format!("tags = [{tag:?}]\n{}", if passes { "" } else { failing });
                        sandbox.write_job(
                            &format!("job{nth}"),
                            IDLE,
                            &service_at(name, address, &more),
                            "",
                        );
                    }
                    sandbox.apply();
                    let theirs = format!("{NAME_SERVER}:53");
                    for server in [OURS, &theirs] {
                        until_true("all are registered", || {
                            dig(server, "db.service.consul SRV")
                                .iter()
                                .filter(|it| it.contains(" SRV "))
                                .count()
                                == 3
                                && dig(server, "four.service.consul").len() == 2
                        });
                    }
                    let names = [
                        "db.service",
                        "DB.Service",
                        "main.db.service",
                        "MAIN.db.service",
                        "six.db.service",
                        "none.db.service",
                        "copy.db.service.dc1",
                        "db.service.dc1",
                        "_db._tcp.service",
                        "_db._copy.service",
                        "v1.2.four.service",
                        "four.service",
                        "down.service",
                        "unknown.service",
                        "c0000201.addr.dc1",
                        "db",
                    ];
                    for name in names {
                        for (kind, transport) in [
                            ("A", "+notcp"),
                            ("AAAA", "+notcp"),
                            ("SRV", "+notcp"),
                            ("A", "+tcp"),
                            ("SRV", "+tcp"),
                        ] {
                            let query = format!("{transport} {name}.consul {kind}");
                            // Consul adds its node's metadata, which has no counterpart.
                            let expected = Vec::from_iter(
                                dig(&theirs, &query)
                                    .into_iter()
                                    .filter(|it| !it.contains(" IN TXT ")),
                            );
                            if !name.contains(".addr.") || kind == "A" {
                                assert_eq!(dig(OURS, &query), expected, "{query}");
                            }
                        }
                    }
                    assert_eq!(dig(&theirs, "consul.service.example").len(), 2);
                    assert_eq!(dig(OURS, "consul.service.example"), ["REFUSED"]);
                });
            }

            #[test]
            #[ignore = "needs dig, root and consul"]
            fn a_task_loses_no_name_while_the_agent_is_away_and_strangers_are_refused() {
                in_namespaces_of_its_own(|| {
                    let sandbox = Sandbox::new();
                    let _upstream = Peer::consul_with_dns(&sandbox, NAME_SERVER);
                    let mut agent = with_db(Agent::start());
                    let script = "awk '/nameserver/ {print $2}' /etc/resolv.conf; while :; do echo $(getent hosts db.service.consul consul.service.example | cut -d' ' -f1) >>/local/seen; sleep 0.05; done";
                    agent.service("ask", &[&task("t", "exec", &script_config(script), "")]);
                    let alloc = agent.healthy("ask");
                    let (resolver, file) =
                        (agent.first_line(&alloc, "t"), agent.alloc_path(&alloc, "t/local/seen"));
                    let seen = || {
                        Vec::from_iter(
                            std::fs::read_to_string(&file)
                                .unwrap_or_default()
                                .lines()
                                .map(str::to_owned),
                        )
                    };
                    let until_it_has_asked_again = || {
                        let before = seen().len();
                        until_true("it has asked again", || seen().len() > before + 3);
                    };
                    until_it_has_asked_again();
                    agent.kill();
                    until_it_has_asked_again();
                    let first = agent.resolvers();
                    agent.start_again();
                    until_true("a new resolver has taken over", || {
                        let now = agent.resolvers();
                        now.len() == 1 && now != first
                    });
                    until_it_has_asked_again();
                    assert!(seen().iter().all(|it| it == "192.0.2.7 127.0.0.1"), "{:?}", seen());

                    let server = format!("{resolver}:53");
                    assert_eq!(dig(&server, "+tcp consul.service.example").len(), 2);
                    for name in ["consul.service.example", "db.service.consul"] {
                        assert_eq!(dig(&server, &format!("-b {NAME_SERVER} {name}")), ["REFUSED"]);
                    }

                    let killed = agent.resolvers();
                    trueup::testing::signal(killed[0], rustix::process::Signal::KILL);
                    until("the resolver is back", || {
                        agent.resolvers().pop().filter(|it| *it != killed[0])
                    });
                    agent.trueup(&["agent", "stop", "--drain"]).exits(0);
                    until_true("the resolver is gone", || agent.resolvers().is_empty());
                    assert!(
                        !output_of(Command::new("ip").args(["route", "show", "table", "local"]))
                            .contains(&resolver)
                    );
                });
            }

            #[test]
            #[ignore = "needs dig, root and consul"]
            fn with_a_real_consul_its_domain_stays_its_own() {
                in_namespaces_of_its_own(|| {
                    let sandbox = Sandbox::new();
                    let consul = Peer::consul_with_dns(&sandbox, NAME_SERVER);
                    consul.call(
                        "PUT",
                        "agent/service/register",
                        json!({"Name": "db", "Address": "192.0.2.1"}),
                    );
                    let plugins = format!(
                        "consul {{\n address = {:?}\n}}\n{}",
                        consul.address(),
                        listening(OURS)
                    );
                    let agent =
                        Agent::start_with(AgentOptions { plugins, ..AgentOptions::default() });
                    agent.service(
                        "db",
                        &[
                            &service_at("db", "192.0.2.7", "provider = \"nomad\""),
                            &shell("t", IDLE, ""),
                        ],
                    );
                    until_true("it is listed", || dig(OURS, "db.service.trueup").len() == 2);
                    let script = "getent hosts db.service.consul db.service.trueup | cut -d' ' -f1";
                    assert_eq!(
                        agent.output("ask", &[&task("t", "exec", &script_config(script), "")]),
                        "192.0.2.1\n192.0.2.7\n"
                    );
                    assert_eq!(dig(OURS, "db.service.consul"), ["REFUSED"]);
                });
            }
        }
    }
}

mod root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_task_keeps_its_servers_and_says_why_if_port_53_is_taken() {
        in_namespaces_of_its_own(|| {
            let _holder = std::net::UdpSocket::bind("0.0.0.0:53").unwrap();
            let agent = Agent::start();
            let alloc = agent
                .batch("ask", &[&task("t", "exec", &script_config("cat /etc/resolv.conf"), "")]);
            assert_has(agent.log(&alloc, "t", "stdout"), NAME_SERVER);
            assert_has(alloc.events("t"), "cannot listen on 169.254.");
        });
    }

    #[test]
    #[ignore = "needs root"]
    fn without_dns_for_tasks_the_resolver_ends_with_its_last_user() {
        in_namespaces_of_its_own(|| {
            let mut agent = Agent::start();
            agent.service("ask", &[&task("t", "exec", &script_config(IDLE), "")]);
            agent.healthy("ask");
            let first = agent.resolvers();
            agent.kill();
            let settings = std::fs::read_to_string(agent.path("agent.hcl")).unwrap();
            std::fs::write(agent.path("agent.hcl"), settings + "dns {\n tasks = false\n}\n")
                .unwrap();
            agent.start_again();
            until("it is still served", || {
                agent.resolvers().into_iter().find(|it| !first.contains(it))
            });
            agent.stop("ask");
            until("port 53 is free", || std::net::UdpSocket::bind("0.0.0.0:53").ok());
        });
    }

    mod docker {
        use trueup::testing::LocalImage;

        use super::*;
        use crate::support::blocks::container;

        /// These ask only for names of the catalogue, so no query leaves the machine.
        #[test]
        #[ignore = "needs root and docker"]
        fn containers_and_bridged_groups_resolve_the_catalogue() {
            let (image, agent) = (LocalImage::new(), with_db(Agent::start()));
            let script = "nslookup -type=a db.service.consul.";
            let bridge = "network {\n mode = \"bridge\"\n}";
            let groups = [
                ("default", "", container("t", &image.0, script, "", "")),
                ("host", "", container("t", &image.0, script, "network_mode = \"host\"", "")),
                ("bridged", bridge, container("t", &image.0, script, "", "")),
                (
                    "bridged-exec",
                    bridge,
                    task("t", "exec", &script_config(&format!("busybox {script}")), ""),
                ),
            ];
            for (name, network, task) in groups {
                assert_has(agent.output(name, &[network, &task]), "Address: 192.0.2.7");
            }
            let own = container(
                "t",
                &image.0,
                "grep nameserver /etc/resolv.conf",
                "dns_servers = [\"192.0.2.53\"]",
                "",
            );
            assert_eq!(agent.output("own", &[&own]), "nameserver 192.0.2.53\n");
        }
    }
}
