//! A container and a process are deployed from a git repository, and answer HTTP.

use trueup::testing::jobs::service;
use trueup::testing::{LocalImage, Sandbox, http_get};

const CHECKED_PORT: &str = r#"network {
  port "http" {}
}
service {
  provider = "nomad"
  port     = "http"
  check {
    type     = "http"
    path     = "/"
    interval = "1s"
    timeout  = "1s"
  }
}"#;

fn serving(text: &str) -> String {
    format!(
        "cd $NOMAD_TASK_DIR; echo {text} > index.html; exec busybox httpd -f -p $NOMAD_PORT_http"
    )
}

#[test]
#[ignore = "needs Docker"]
fn a_repository_becomes_a_container_and_a_process_and_a_commit_rolls_one() {
    let image = LocalImage::new();
    let sandbox = Sandbox::new();
    let web = |text: &str| {
        let settings = format!("image = \"{}\"\nports = [\"http\"]\ncommand =", image.0);
        let job = service("web", "").script(&serving(text)).group(CHECKED_PORT).text();
        sandbox.write(
            "web.nomad.hcl",
            &job.replace("raw_exec", "docker").replace("command =", &settings),
        );
    };
    let page = |job: &str| http_get(sandbox.port(job, "http"), "/").unwrap();
    web("one");
    sandbox.put(service("api", "").script(&serving("api")).group(CHECKED_PORT));
    sandbox.commit("Start");

    sandbox.ok(&["plan"]).says("create api").says("create web");
    sandbox.ok(&["apply"]);
    assert_eq!([page("web"), page("api")], ["one\n", "api\n"]);
    sandbox.ok(&["plan", "--detailed-exitcode"]);

    let (watcher, api) =
        (sandbox.spawn(&["reconcile", "--watch", "--ref", "main"]), sandbox.processes("api"));
    watcher.until_it_says("in sync");
    web("two");
    sandbox.commit("Change the page");
    watcher.until_it_says("web: healthy at version 1");
    assert_eq!((page("web"), sandbox.processes("api")), ("two\n".to_owned(), api));
}
