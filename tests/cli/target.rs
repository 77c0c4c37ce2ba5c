//! Choosing the target: a command never falls back to a cluster that the user did not name.

use trueup::testing::jobs::service;
use trueup::testing::{PortRange, Sandbox};

fn with(variable: &str, value: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.env.push((variable.into(), value.into()));
    sandbox.put(service("web", "1"));
    sandbox
}

#[test]
fn a_pipeline_that_lost_its_address_does_not_deploy_to_its_runner() {
    let unused_ports = PortRange::reserve();
    let closed = format!("http://127.0.0.1:{}", unused_ports.first());
    for (variable, value, code) in
        [("CI", "true", 3), ("NOMAD_ADDR", "", 3), ("TRUEUP_ADDR", &closed, 7)]
    {
        let sandbox = with(variable, value);
        sandbox.run(&["apply"]).exits(code);
        assert_eq!(sandbox.agent_pid(), None, "{variable}");
    }
    with("CI", "true").ok(&["apply", "--local"]).says("target: local");
}

#[test]
fn a_variable_and_a_repository_that_disagree_are_an_error() {
    let sandbox = with("TRUEUP_ADDR", "local");
    sandbox.write("trueup.hcl", "address = \"https://cluster.example:4646\"");
    sandbox.run(&["plan"]).exits(3).says("cluster.example");
    sandbox.ok(&["plan", "--local"]);
}

#[test]
fn a_usage_error_is_not_the_code_for_pending_changes() {
    let sandbox = Sandbox::new();
    for args in [
        &["plan", "--no-such-flag"][..],
        &["apply", "--timeout", "soon"],
        &[],
        &["plan", "no-such-folder"],
    ] {
        assert_eq!(sandbox.run(args).exits(3).stdout, "");
    }
}

#[test]
fn a_socket_gets_the_token_that_was_given_for_it_and_no_other() {
    use std::io::{BufRead, Write};
    let mut sandbox = with("NOMAD_TOKEN", "t0ken");
    let (socket, (heard, heads)) = (sandbox.path("api.sock"), std::sync::mpsc::channel());
    let listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = std::io::BufReader::new(&stream).lines().map_while(Result::ok);
            heard.send(String::from_iter(lines.take_while(|it| !it.is_empty()))).unwrap();
            let _ = stream.write_all(b"HTTP/1.0 403 Forbidden\r\n\r\n");
        }
    });
    let address = format!("unix://{}", socket.display());
    for (home, is_sent) in [(&*address, true), ("https://cluster.example:4646", false)] {
        sandbox.set_env("NOMAD_ADDR", home);
        sandbox.run(&["status", "--address", &address]).exits(7);
        let sent = Vec::from_iter(heads.try_iter().map(|it| it.contains("t0ken")));
        assert!(!sent.is_empty() && sent.iter().all(|it| *it == is_sent), "{home}: {sent:?}");
    }
}
