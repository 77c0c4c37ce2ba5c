//! Completion, through the script that bash is given.

use std::path::Path;

use trueup::testing::{Background, Sandbox, binary};

/// Returns what bash offers for the last word. The words must be split as bash splits them.
fn offered(sandbox: &Sandbox, words: &[&str]) -> Vec<String> {
    let script = r#"PATH=$0:$PATH; source <(trueup completions bash)
        COMP_WORDS=(trueup "$@"); COMP_CWORD=$#
        _clap_complete_trueup trueup "${!#}"; printf '%s\n' "${COMPREPLY[@]}""#;
    let mut bash = sandbox.program("bash");
    bash.args(["-c", script]).arg(Path::new(binary()).parent().unwrap()).args(words);
    let result = Background::start(&mut bash).finish().exits(0);
    assert_eq!(result.stderr, "");
    let is_wanted = |word: &&str| words.last().unwrap().starts_with('-') == word.starts_with('-');
    result.stdout.split_whitespace().filter(is_wanted).map(str::to_owned).collect()
}

#[test]
fn commands_flags_environments_jobs_and_nodes_are_offered() {
    let sandbox = Sandbox::new();
    sandbox.configure("", "name = \"first-node\"");
    sandbox.ok(&["init", "shop"]);
    assert_eq!(offered(&sandbox, &["app"]), ["apply"]);
    assert_eq!(offered(&sandbox, &["plan", "--det"]), ["--detailed-exitcode"]);
    assert_eq!(offered(&sandbox, &["plan", "sh"]), ["shop/"]);
    assert_eq!(offered(&sandbox, &["logs", "--local", ""]), [""; 0]);
    assert_eq!(sandbox.agent_pid(), None);

    sandbox.write("shop/trueup.hcl", "environment \"prod\" {}\nenvironment \"$(oops)\" {}");
    assert_eq!(offered(&sandbox, &["plan", "shop", "--env", ""]), ["prod"]);
    assert_eq!(offered(&sandbox, &["plan", "shop", "--env", "=", "p"]), ["prod"]);
    sandbox.ok(&["apply", "--local", "--detach", "shop", "--env", "prod"]);
    assert_eq!(offered(&sandbox, &["logs", ""]), ["clock", "greet"]);
    assert_eq!(offered(&sandbox, &["apply", "--local", "--retry", "g"]), ["greet"]);
    assert_eq!(offered(&sandbox, &["node", "drain", "f"]), ["first-node"]);
}

#[test]
fn tasks_allocations_namespaces_variables_refs_and_commits_are_offered() {
    use trueup::testing::jobs::service;
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    sandbox.write(
        "api.nomad.hcl",
        &service("api", "1")
            .job("namespace = \"staging\"")
            .text()
            .replace("task \"t\"", "task \"server\""),
    );
    let commit = sandbox.commit("first");
    sandbox.git(&["tag", "v1.0"]);
    sandbox.ok(&["apply", "--local"]);
    sandbox.ok(&["var", "put", "--local", "nomad/jobs/web", "key=value"]);

    assert_eq!(offered(&sandbox, &["logs", "api", "--task", ""]), ["server"]);
    let id = sandbox.running("web")[0]["ID"].as_str().unwrap()[..8].to_owned();
    assert_eq!(offered(&sandbox, &["exec", "web", "--alloc", ""]), [id]);
    assert_eq!(offered(&sandbox, &["status", "--namespace", ""]), ["default", "staging"]);
    assert_eq!(offered(&sandbox, &["var", "get", ""]), ["nomad/jobs/web"]);
    assert_eq!(offered(&sandbox, &["rollback", "web", "--to", ""]), ["0"]);
    assert_eq!(offered(&sandbox, &["apply", "--retry", "nomad/"]), ["nomad/jobs/web"]);
    assert_eq!(offered(&sandbox, &["status", "--namespace", "staging", "w"]), [""; 0]);
    assert_eq!(offered(&sandbox, &["plan", "--base", "v"]), ["v1.0"]);
    assert_eq!(offered(&sandbox, &["rollback", "--to", &commit[..3]]), [&commit[..8]]);
}

#[test]
fn a_target_that_never_answers_is_given_up_in_silence() {
    let (sandbox, silent) = (Sandbox::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let port = silent.local_addr().unwrap().port().to_string();
    let words = ["status", "--address", "http", ":", "//127.0.0.1", ":", &port, ""];
    assert_eq!(offered(&sandbox, &words), [""; 0]);
    silent.set_nonblocking(true).unwrap();
    silent.accept().expect("it was never asked");
}

#[test]
fn bash_is_told_to_quote_a_file_name_that_has_shell_syntax() {
    let sandbox = Sandbox::new();
    ["web $(touch ran).nomad", "plain.nomad"].iter().for_each(|name| sandbox.write(name, ""));
    let options = |typed: &str| {
        let script = r#"PATH=$0:$PATH; source <(trueup completions bash); compopt() { echo "$@"; }
            COMP_WORDS=(trueup validate "$1"); COMP_CWORD=2; _clap_complete_trueup trueup "$1""#;
        let mut bash = sandbox.program("bash");
        bash.args(["-c", script]).arg(Path::new(binary()).parent().unwrap()).arg(typed);
        Background::start(&mut bash).finish().exits(0)
    };
    options("web").says("-o filenames");
    options("web\\ ").says("-o filenames");
    options("plain").never_says("-o filenames");
}
