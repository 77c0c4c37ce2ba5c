//! Neither a secret's old value nor its new one is shown. Every secret here contains `marker`.

use base64::Engine;
use trueup::testing::Sandbox;

use crate::support::shop::{batch, container, shop};

const FORMATS: [&str; 3] = ["text", "json", "markdown"];
const SENSITIVE: &str = "variable \"licence\" {\nsensitive = true\n}\n";

#[track_caller]
fn assert_no_marker(text: &str) {
    let encoded = base64::prelude::BASE64_STANDARD.encode("marker");
    assert!(!text.to_lowercase().contains("marker") && !text.contains(&encoded), "{text}");
}

fn plans(sandbox: &Sandbox, against: &[&str]) -> [String; 3] {
    FORMATS.map(|format| sandbox.ok(&[&["plan", "--format", format], against].concat()).output())
}

fn with_secrets(age: &str) -> String {
    let task = format!(
        r#"env {{
  DB_PASSWORD = "marker-env-{age}"
  DB_URL      = "postgres://shop:marker-url-{age}@db/shop"
  PLAIN       = var.licence
  ENCODED     = base64encode(var.licence)
  SHOUTED     = "x${{local.loud}}x"
  OPEN        = "{age}"
}}
template {{
  destination = "local/by-name"
  data        = "port = 80\napi_token = marker-template-{age}\nworkers = {age}\n"
}}
template {{
  destination = "local/by-value"
  data        = "first\nlicensed to ${{var.licence}}\nlast {age}\n"
}}"#
    );
    format!("{SENSITIVE}locals {{\nloud = upper(var.licence)\n}}\n{}", batch("app", "true", &task))
}

#[test]
fn a_secret_that_changes_or_goes_shows_as_a_change_and_no_more() {
    let mut sandbox = shop();
    sandbox.write("app.nomad.hcl", &with_secrets("old"));
    sandbox.set_env("NOMAD_VAR_licence", "marker-variable-old");
    assert_no_marker(&sandbox.ok(&["apply", "--local"]).output());

    sandbox.write("app.nomad.hcl", &with_secrets("new"));
    sandbox.set_env("NOMAD_VAR_licence", "marker-variable-new");
    let changed = plans(&sandbox, &["--local"]);
    changed.iter().for_each(|plan| assert_no_marker(plan));
    insta::assert_snapshot!("secrets", &changed[0][changed[0].find("~ run again").unwrap()..]);

    // With the variable gone, only the record knows which fields held it.
    sandbox.write("app.nomad.hcl", &batch("app", "true", ""));
    for plan in plans(&sandbox, &["--local"]) {
        assert_no_marker(&plan);
        assert!(plan.contains("env.ENCODED") && plan.contains("local/by-value"), "{plan}");
    }
    assert_no_marker(&sandbox.ok(&["apply", "--local", "--format", "json"]).output());
    assert_no_marker(&sandbox.ok(&["history", "--local", "app"]).output());
    assert_no_marker(&std::fs::read_to_string(sandbox.data_dir.join("agent.log")).unwrap());
}

#[test]
fn registry_credentials_and_flags_are_hidden() {
    let sandbox = shop();
    let job = |age| {
        let more = format!(
            "args = [\"--token\", \"marker-{age}\", \"-v\"]\nauth {{\nusername = \"marker-user\"\npassword = \"marker-pw-{age}\"\n}}\nimage"
        );
        container("web", "web:1", "", "").replace("image", &more)
    };
    sandbox.write("web.nomad.hcl", &job("old"));
    sandbox.commit("Start");
    sandbox.write("web.nomad.hcl", &job("new"));
    for plan in plans(&sandbox, &["--base", "HEAD"]) {
        assert_no_marker(&plan);
        assert!(plan.contains("config.auth.password") && plan.contains("--token"), "{plan}");
    }
}

#[test]
fn markdown_hides_what_the_pipeline_supplied_even_if_the_pull_request_says_it_is_no_secret() {
    let mut sandbox = shop();
    let job = |task: &str| format!("variable \"given\" {{}}\n{}", batch("app", "true", task));
    sandbox.write("app.nomad.hcl", &job("env {\nFIRST = var.given\n}"));
    sandbox.set_env("NOMAD_VAR_given", "marker-old");
    sandbox.ok(&["apply", "--local"]);

    let moved = "env = { SECOND = base64encode(var.given), (var.given) = \"as a key\", THIRD = join(\" \", split(\"\", var.given)) }";
    sandbox.write("app.nomad.hcl", &job(moved));
    sandbox.set_env("NOMAD_VAR_given", "marker-new");
    let [text, _, markdown] = plans(&sandbox, &["--local"]);
    assert!(text.contains("env.FIRST: \"marker-old\""), "{text}");
    assert_no_marker(&markdown.replace(' ', ""));
}

#[test]
fn a_variable_that_is_declared_sensitive_later_is_remembered() {
    let sandbox = shop();
    let job = batch("app", "true", "env {\nPLAIN = var.licence\n}");
    sandbox.write("app.nomad.hcl", &format!("variable \"licence\" {{}}\n{job}"));
    sandbox.ok(&["apply", "--local", "--var", "licence=marker-1"]);
    sandbox.write("trueup.hcl", "name = \"shop\"\nsensitive = [\"licence\"]");
    sandbox.ok(&["apply", "--local", "--var", "licence=marker-1"]);
    sandbox.write("trueup.hcl", "name = \"shop\"");
    sandbox.write("app.nomad.hcl", &batch("app", "true", ""));
    assert_no_marker(&sandbox.ok(&["plan", "--local"]).says("- env.PLAIN").output());
}

#[test]
fn the_tail_of_a_log_hides_secrets_and_logs_itself_shows_them() {
    let mut sandbox = shop();
    let task =
        "env {\nA = var.licence\nB = base64encode(var.licence)\nAPI_KEY = \"marker-named\"\n}";
    sandbox.write(
        "app.nomad.hcl",
        &format!("{SENSITIVE}{}", batch("app", "echo got $A $B $API_KEY; exit 1", task)),
    );
    sandbox.set_env("NOMAD_VAR_licence", "marker one\nmarker two");
    sandbox.set_env("GITHUB_ACTIONS", "true");
    for format in ["text", "json"] {
        let apply =
            sandbox.run(&["apply", "--local", "--retry", "app", "--format", format]).exits(5);
        assert_no_marker(&apply.says("got (sensitive)").output());
    }
    sandbox.ok(&["logs", "--local", "app"]).says("marker-named");
}

#[test]
fn an_errors_snippet_hides_the_secret_on_its_line() {
    let sandbox = shop();
    let default = |rest| {
        format!("variable \"licence\" {{\n  default = \"marker-1\"{rest}\n  sensitive = true\n}}\n")
    };
    let valid = batch("app", "true", "");
    for file in [
        batch("app", "true", "env {\nDB_PASSWORD = \"marker-1\" oops\n}"),
        batch("app", "true", "env = { DB_PASSWORD = \"marker-1\", B = nope() }"),
        batch("app", "true", "artifact {\nsorce = \"https://u:marker-1@host/a\"\n}"),
        default(" oops") + &valid,
        default("\n  type = number") + &valid,
        default("") + &batch("app", "true", "kill_timeout = upper(var.licence)"),
        default("") + &batch("app", "true", "user = {a = 1}[var.licence]"),
    ] {
        sandbox.write("app.nomad.hcl", &file);
        assert_no_marker(&sandbox.run(&["validate"]).exits(3).says("app.nomad.hcl:").output());
    }
    sandbox.write("app.nomad.hcl", &format!("{SENSITIVE}{valid}"));
    for values in ["licence = \"marker-1\" oops", "licence=\"marker-1", "licence = marker"] {
        std::fs::write(sandbox.path("values"), values).unwrap();
        assert_no_marker(
            &sandbox
                .run(&["validate", "--var-file", "../values"])
                .exits(3)
                .says("values:1")
                .output(),
        );
    }
}

#[test]
fn passwords_in_dsns_and_command_lines_are_hidden_and_harmless_text_is_not() {
    let sandbox = shop();
    let secret = [
        "shop:marker-1@tcp(db:3306)/shop",
        "curl -sSu ada:marker-2 https://example.com",
        "mysql -u shop -pmarker-3 shop",
        "redis-cli -a marker-4 ping",
    ];
    let harmless =
        ["mkdir -p /data/cache", "git@git.example:shop/jobs.git", "mysql -p shop", "sort -u a:b"];
    let lines =
        secret.iter().chain(&harmless).enumerate().map(|(nth, it)| format!("V{nth} = {it:?}\n"));
    sandbox.write(
        "web.nomad.hcl",
        &container(
            "web",
            "web:1",
            "",
            &format!("env {{\n{}DB_PASSWORD = \"shown-on-request\"\n}}", String::from_iter(lines)),
        ),
    );
    sandbox.write("trueup.hcl", "not_sensitive = [\"DB_PASSWORD\"]\n");
    for plan in plans(&sandbox, &["--local"]) {
        assert_no_marker(&plan);
        assert!(harmless.iter().chain(&["shown-on-request"]).all(|it| plan.contains(it)), "{plan}");
    }
}
