//! Where credentials go, and where they do not.

use std::fs;

use trueup::testing::{Background, Sandbox};

use crate::support::git_server::{Behaviour, GitServer};
use crate::support::repository::GitSandbox;
use crate::support::web_server::{port_of, tls_in_front_of};

const HELPER: &str = "!f() { echo username=helper; echo password=helper-s3cret; }; f";

#[test]
fn refused_credentials_are_each_tried_once_and_never_shown() {
    let (mut sandbox, host) = (Sandbox::with_jobs(&["a"]), GitServer::new());
    let url = host.serve("jobs", &sandbox.repo).replace("://", "://ci:url-s3cret@");
    host.state().behaviour = Behaviour::RequiresLogin("somebody:else");
    sandbox.set_env("TRUEUP_GIT_TOKEN", "token-s3cret");
    sandbox.git(&["config", "--global", "credential.helper", HELPER]);
    sandbox.run(&["validate", "-v", &url]).exits(7).says("access was refused").never_says("s3cret");
    assert_eq!(host.state().logins, ["ci:url-s3cret", "ci:token-s3cret", "helper:helper-s3cret"]);
}

#[test]
fn a_password_in_the_url_reaches_no_output_no_cache_and_no_record() {
    let (sandbox, host) = (Sandbox::with_jobs(&["a"]), GitServer::new());
    let url = host.serve("jobs", &sandbox.repo).replace("://", "://ci:s3cret%2F@");
    host.state().behaviour = Behaviour::RequiresLogin("ci:s3cret/");
    sandbox.ok(&["apply", "--local", "-v", &url]).never_says("s3cret");
    let mut grep = sandbox.program("grep");
    grep.args(["-rl", "-D", "skip", "s3cret"]).args([&sandbox.data_dir, &sandbox.path(".cache")]);
    Background::start(&mut grep).finish().exits(1);
    sandbox.plan_json(&[&url.replace("%2F", "/")]).exits(7).never_says("s3cret");
}

#[test]
fn a_token_file_is_read_for_each_fetch() {
    let (mut sandbox, host) = (Sandbox::with_jobs(&["a"]), GitServer::new());
    let url = host.serve("jobs", &sandbox.repo);
    host.state().behaviour = Behaviour::RequiresLogin("x-access-token:s3cret");
    sandbox.set_env("TRUEUP_GIT_TOKEN_FILE", sandbox.path("token"));
    sandbox.run(&["validate", &url]).exits(7).says("cannot read TRUEUP_GIT_TOKEN_FILE");
    fs::write(sandbox.path("token"), "\u{feff}s3cret\r\n").unwrap();
    sandbox.ok(&["validate", &url]);
}

#[test]
fn a_redirect_to_another_host_is_not_followed() {
    let (mut sandbox, host, other) =
        (Sandbox::with_jobs(&["a"]), GitServer::new(), GitServer::new());
    let elsewhere = other.serve("jobs", &sandbox.repo).replace("127.0.0.1", "localhost");
    host.state().behaviour = Behaviour::MovedTo(elsewhere);
    sandbox.set_env("TRUEUP_GIT_TOKEN", "s3cret");
    sandbox.run(&["validate", &host.serve("jobs", &sandbox.repo)]).exits(7).says("redirect");
    assert_eq!(other.state().requests, 0);
}

#[test]
fn a_submodule_on_another_server_gets_only_what_is_set_for_that_server() {
    let (mut sandbox, library) = (Sandbox::with_jobs(&["a"]), Sandbox::with_jobs(&["b"]));
    let (host, other) = (GitServer::new(), GitServer::new());
    let url = host.serve("jobs", &sandbox.repo).replace("://", "://ci:url-s3cret@");
    let elsewhere = other.serve("library", &library.repo);
    sandbox.pin("library", &elsewhere, &library.git(&["rev-parse", "HEAD"]));
    host.state().behaviour = Behaviour::RequiresLogin("ci:token-s3cret");
    other.state().behaviour = Behaviour::RequiresLogin("own:pass");
    sandbox.set_env("TRUEUP_GIT_TOKEN", "token-s3cret");
    sandbox.git(&["config", "--global", "credential.helper", HELPER]);
    sandbox.run(&["validate", &url]).exits(7).says("helper of its own").never_says("s3cret");
    assert!(other.state().requests > 0);
    assert_eq!(other.state().logins, [""; 0]);

    let setting = format!("credential.{}.helper", elsewhere.trim_end_matches("/library.git"));
    let own_helper = "!f() { echo username=own; echo password=pass; }; f";
    sandbox.git(&["config", "--global", &setting, own_helper]);
    sandbox.ok(&["validate", &url]).says("2 jobs are valid");
    assert!(other.state().logins.iter().all(|login| login == "own:pass"));
}

#[test]
fn a_submodule_on_the_same_server_shares_the_sources_login() {
    let (sandbox, library) = (Sandbox::with_jobs(&["a"]), Sandbox::with_jobs(&["b"]));
    let host = GitServer::new();
    let url = host.serve("jobs", &sandbox.repo).replace("://", "://ci:s3cret@");
    let commit = library.git(&["rev-parse", "HEAD"]);
    sandbox.pin("library", &host.serve("library", &library.repo), &commit);
    host.state().behaviour = Behaviour::RequiresLogin("ci:s3cret");
    sandbox.ok(&["validate", &url]).says("2 jobs are valid");
}

#[test]
fn an_extra_header_goes_only_to_the_server_that_it_is_for() {
    let (sandbox, library) = (Sandbox::with_jobs(&["a"]), Sandbox::with_jobs(&["b"]));
    let (host, other) = (GitServer::new(), GitServer::new());
    let (url, elsewhere) =
        (host.serve("jobs", &sandbox.repo), other.serve("library", &library.repo));
    sandbox.pin("library", &elsewhere, &library.git(&["rev-parse", "HEAD"]));
    host.state().behaviour = Behaviour::RequiresLogin("ci:pass");
    for setting in ["http.extraHeader".to_owned(), format!("http.{url}.extraHeader")] {
        sandbox.run(&["validate", &url]).exits(7);
        sandbox.git(&["config", "--global", &setting, "Authorization: Basic Y2k6cGFzcw=="]);
        sandbox.ok(&["validate", &url]).says("2 jobs");
        sandbox.git(&["config", "--global", "--unset", &setting]);
    }
    assert_eq!(other.state().logins, [""; 0]);
}

#[test]
fn a_client_certificate_is_shown() {
    let (mut sandbox, host) = (Sandbox::with_jobs(&["a"]), GitServer::new());
    let own = rcgen::generate_simple_self_signed(["ci".to_owned()]).unwrap();
    let (port, authority) = tls_in_front_of(
        port_of(&host.serve("jobs", &sandbox.repo)),
        "localhost",
        Some(own.cert.der()),
    );
    let url = format!("https://localhost:{port}/jobs.git");
    for (variable, pem) in [
        ("GIT_SSL_CAINFO", authority),
        ("GIT_SSL_KEY", own.signing_key.serialize_pem()),
        ("GIT_SSL_CERT", own.cert.pem()),
    ] {
        sandbox.run(&["validate", &url]).exits(7);
        fs::write(sandbox.path(variable), pem).unwrap();
        sandbox.set_env(variable, sandbox.path(variable));
    }
    sandbox.ok(&["validate", &url]);
}
