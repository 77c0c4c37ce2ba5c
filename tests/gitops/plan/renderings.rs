//! A plan as text, Markdown and JSON.

use insta::assert_snapshot;
use trueup::testing::Sandbox;

use crate::support::shop::{batch, container, shop};

const CHECKED: &str = r#"
count = 3
network {
  port "http" {}
}
service {
  provider = "nomad"
  port     = "http"
  check {
    type     = "tcp"
    interval = "10s"
    timeout  = "2s"
  }
}"#;

fn template(lines: &str) -> String {
    format!("template {{\ndestination = \"local/app.conf\"\ndata = <<EOT\n{lines}EOT\n}}")
}

fn two_hundred_lines() -> String {
    (1..=200).map(|line| format!("line {line}\n")).collect()
}

/// Makes a repository whose last commit has one change of each kind.
fn a_busy_pull_request() -> Sandbox {
    let sandbox = shop();
    let write = |name: &str, text: String| sandbox.write(&format!("jobs/{name}.nomad.hcl"), &text);
    let canary = format!("{CHECKED}\nupdate {{\ncanary = 1\n}}");
    let fixed_port = "network {\nport \"db\" {\nstatic = 5432\n}\n}";
    write("web", container("web", "web:1.4", CHECKED, "resources {\nmemory = 256\n}"));
    write("api", container("api", "api:7", &canary, &template(&two_hundred_lines())));
    write("db", container("db", "db:16", fixed_port, "env {\nDB_PASSWORD = \"first-one\"\n}"));
    write("worker", container("worker", "worker:2", "count = 2", "kill_timeout = \"10s\""));
    write("legacy", container("legacy", "legacy:1", "count = 4", ""));
    write("migrate", batch("migrate", "migrate 41", ""));
    write("same", container("same", "same:1", "", ""));
    sandbox.commit("Start");

    let edited = two_hundred_lines().replace("line 120\n", "line one hundred and twenty\n");
    write("web", container("web", "web:1.4", CHECKED, "resources {\nmemory = 512\n}"));
    write("api", container("api", "api:7", &canary, &template(&edited)));
    write("db", container("db", "db:16", fixed_port, "env {\nDB_PASSWORD = \"second-one\"\n}"));
    write("worker", container("worker", "worker:2", "count = 5", "kill_timeout = \"30s\""));
    write("migrate", batch("migrate", "migrate 42", ""));
    write("cache", container("cache", "cache:latest", "", ""));
    sandbox.remove("jobs/legacy.nomad.hcl");
    sandbox.commit("Change much");
    sandbox
}

#[test]
fn each_rendering_is_as_in_its_snapshot() {
    let sandbox = a_busy_pull_request();
    for format in ["text", "markdown", "json"] {
        let plan = sandbox.ok(&["plan", "--base", "HEAD~", "--format", format]);
        assert_snapshot!(format, plan.stdout);
    }
}

#[test]
fn a_block_that_comes_or_goes_brings_no_defaults_along() {
    let sandbox = shop();
    sandbox.write("web.nomad.hcl", &container("web", "web:1", "", &template("a\nb\n")));
    sandbox.commit("Start");
    let sidecar = "task \"proxy\" {\ndriver = \"docker\"\nconfig {\nimage = \"proxy:1\"\n}\n}";
    sandbox
        .write("web.nomad.hcl", &container("web", "web:1", &format!("{CHECKED}\n{sidecar}"), ""));
    assert_snapshot!("blocks", sandbox.ok(&["plan", "--base", "HEAD"]).stdout);
}

#[test]
fn a_change_to_a_file_that_a_job_reads_is_a_short_line_diff() {
    let sandbox = shop();
    let reads = |path| {
        batch(
            "web",
            "true",
            &format!("template {{\ndestination = \"local/a\"\ndata = file(\"{path}\")\n}}"),
        )
    };
    sandbox.write("web.nomad.hcl", &reads("app.conf"));
    sandbox.write("app.conf", &two_hundred_lines());
    sandbox.commit("Start");
    sandbox.write("app.conf", &two_hundred_lines().replace("line 77\n", "changed\n"));
    sandbox.commit("Change only the file");
    sandbox.write("app.conf", "not committed\n");
    let plan = sandbox.ok(&["plan", "--ref", "HEAD", "--base", "HEAD~"]);
    let plan =
        plan.says("- | line 77\n").says("+ | changed\n").says("| line 80\n").never_says("line 81");
    assert!(plan.stdout.lines().count() < 20, "{}", plan.stdout);

    std::fs::write(sandbox.path("outside"), "private").unwrap();
    sandbox.write("web.nomad.hcl", &reads("../outside"));
    sandbox.run(&["plan", "--base", "HEAD"]).exits(3).says("outside").never_says("private");
}

#[test]
fn an_oversized_plan_fits_the_limit_with_its_removals_first_and_says_what_is_left_out() {
    let sandbox = shop();
    let write_all = |version: u32| {
        for nth in 0..60 {
            let env = format!("env {{\nFLAGS = \"{}\"\n}}", version.to_string().repeat(600));
            sandbox.write(
                &format!("{nth}.nomad.hcl"),
                &container(&format!("job-{nth}"), "app:1", "", &env),
            );
        }
    };
    write_all(1);
    sandbox.write("z.nomad.hcl", &container("zebra", "app:1", "", ""));
    sandbox.commit("Start");
    write_all(2);
    sandbox.remove("z.nomad.hcl");
    let markdown = |more: &[&str]| {
        sandbox.ok(&[&["plan", "--base", "HEAD", "--format", "markdown"], more].concat()).stdout
    };

    let whole = markdown(&["--max-bytes", "1000000"]);
    assert!(whole.len() > 65_536 && !whole.contains("Left out"));
    for (text, limit) in [
        (markdown(&[]), 65_000),
        (markdown(&["--max-bytes", "4000"]), 4000),
        (markdown(&["--max-bytes", "1000"]), 1000),
    ] {
        assert!(text.len() <= limit, "{} bytes", text.len());
        assert!(
            text.contains("**Plan: 1 to remove, 60 to replace.**\n\n- **Removes**: `zebra`"),
            "{text}"
        );
        assert_eq!(text.matches("<details").count(), text.matches("</details>").count());
        assert!(
            text.contains(&format!(" {} diffs.", 60 - text.matches("```diff").count())),
            "{text}"
        );
    }
    sandbox.run(&["plan", "--base", "HEAD", "--max-bytes", "10"]).exits(3).says("at least 1000");
}

#[test]
fn a_base_that_does_not_exist_or_is_broken_is_named() {
    let sandbox = shop();
    sandbox.write("web.nomad.hcl", "job \"web\" {");
    sandbox.commit("Start");
    sandbox.write("web.nomad.hcl", &container("web", "web:1", "", ""));
    sandbox.run(&["plan", "--base", "nowhere"]).exits(3).says("nowhere");
    sandbox.ok(&["plan", "--base", "main"]).says("warning").says("web.nomad.hcl");
}

#[test]
fn a_folder_that_the_base_lacks_is_all_new() {
    let sandbox = shop();
    sandbox.commit("Start");
    sandbox.write("ops/web.nomad.hcl", &container("web", "web:1", "", ""));
    sandbox.ok(&["plan", "--base", "main", "ops"]).says("Plan: 1 to create.");
}
