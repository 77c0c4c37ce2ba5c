//! Errors and warnings: what they say, and where they point.

use trueup::testing::Sandbox;

use crate::support::rendering::job;

/// Each line has text to put in a task, with `;;` for a line break, then ` => ` and the expected
/// message.
const ERRORS_IN_A_TASK: &str = r#"
user = "[[ .user ]]" => Levant
user = nobody => becomes the text `${nobody}`
kill_timout = "5s" => did you mean `kill_timeout`?
resource { cpu = 1 } => did you mean `resources`?
resources = { cpu = 1 } => `resources` is a block
resources { memory = "1GB" } => a number without a unit
resources { memory = 5 } => must be at least 10
resources { cores = 0 } => of 0 needs `cpu`
kill_timeout = 30s => a value with a unit must be quoted
kill_timeout = "1d" => invalid `kill_timeout`
kill_signal = "TERM" => did you mean `SIGTERM`?
driver = "exec" => `driver` is set twice
user = 'app' => strings take double quotes
user = “app” => typographic quotes
user = "app => not closed on its line
user = "a\d" => unknown escape sequence
user = "${USER:-app}" => write `$${...}`
user = var.name => `var.name` is not declared
user = uper("a") => did you mean `upper`?
user = toset([]) => use convert(
user = file("missing") => `missing` does not exist
user = 1 / 0 => division by zero
env {;; a.b = 1;; } => must be quoted
<<<<<<< HEAD => unresolved merge conflict
user = [[ .user ]] => Levant
user = ${user} => Terraform template
service { port = "http" } => the group has no port `http`
service {;; task = "other";; } => only the task that the service is in
volume_mount {;; volume = "data";; destination = "/d";; } => the group has no volume `data`
template {;; destination = "a";; data = "{{ if true }}";; } => invalid template
template {;; destination = "../../a";; data = "a";; } => leads out of the allocation's folder
constraint {;; attribute = "${node.klass}";; value = "a";; } => did you mean `${node.class}`?
lifecycle { hook = "prestat" } => did you mean `prestart`?
"#;

const ERRORS_IN_A_GROUP: &str = r#"
vault { rol = "a" } => did you mean `role`?
update { auto_promote = true } => needs a `canary`
restart {;; attempts = 9;; interval = "1m";; } => too short for 9 attempts
reschedule {;; unlimited = false;; attempts = 20;; interval = "2h";; delay_function = "fibonacci";; max_delay = "10m";; } => must be at least 2h10m
scaling {;; min = 2;; max = 1;; } => must be at least the group's count
volume "v" {;; type = "host";; source = "v";; access_mode = "single-node";; } => `access_mode` must be
network {;; port "a" { static = 80 };; port "b" { static = 80 };; } => already taken by `a`
service {;; connect {;; sidecar_service {};; };; } => in bridge or cni mode
service {;; connect {;; gateway {;; mesh {};; };; };; } => is required for a mesh gateway
task "d" {;; driver = "docker";; } => `image` is required
task "d" {;; driver = "docker";; config { volume = [] };; } => did you mean `volumes`?
task "d" {;; driver = "docker";; config { args = "a" };; } => must be a list of strings
task "d" {;; driver = "docker";; config { ports = ["web"] };; } => the group has no port `web`
task "p" {;; driver = "podman";; config { work_dir = "/" };; } => unknown podman setting
task "e" {;; driver = "exec";; config { pid_mode = "hots" };; } => `private` or `host`
"#;

const WARNINGS_IN_A_TASK: &str = r#"
user = upper(node.class) => upper() sees this run-time name as text
user = meta.tier == "a" ? "b" : "c" => the operator sees this run-time name as text
env = { A = 1, A = 2 } => overrides an earlier key
user = uuidv4() => another value each time
user = bcrypt("a", 4) => another value each time
user = "${NOMAD_PORT_web}";; env { A = "${NOMAD_PORT_web}" } => the group has no port `web`
"#;

const WARNINGS_IN_A_GROUP: &str = r#"
vault {};; vault {} => overrides an earlier one
task "o" {;; driver = "other";; config {;; dynamic "a" {};; };; } => `dynamic` is not expanded here
task "o" {;; driver = "dokcer";; } => did you mean `docker`?
"#;

/// One run must report every case, in its own file and within the lines of the mistake.
fn assert_reported(severity: &str, code: i32, in_a_task: &str, in_a_group: &str) {
    let sandbox = Sandbox::new();
    let cases = in_a_task.lines().map(|it| (it, 8)).chain(in_a_group.lines().map(|it| (it, 3)));
    let mut expectations = Vec::new();
    for (index, (case, line)) in cases.filter(|(case, _)| !case.is_empty()).enumerate() {
        let (text, message) = case.split_once(" => ").unwrap();
        let (name, text) = (format!("job-{index}"), text.replace(";;", "\n"));
        let mut lines: Vec<_> = job(&name, "").lines().map(str::to_owned).collect();
        lines.insert(line - 1, text.clone());
        sandbox.write(&format!("{name}.nomad"), &lines.join("\n"));
        expectations.push((name, line..line + text.lines().count(), message));
    }
    let said = sandbox.run(&["validate"]).exits(code).stderr;
    let is_missing = |(name, lines, message): &(String, std::ops::Range<usize>, &str)| {
        !said.split("\n\n").any(|it| {
            let is_there = lines.clone().any(|line| it.contains(&format!(" {name}.nomad:{line}:")));
            it.starts_with(severity) && is_there && it.contains(message)
        })
    };
    expectations.retain(is_missing);
    assert!(expectations.is_empty(), "{expectations:#?} not in:\n{said}");
}

#[test]
fn one_run_reports_the_errors_of_every_file() {
    assert_reported("error", 3, ERRORS_IN_A_TASK, ERRORS_IN_A_GROUP);
}

#[test]
fn what_nomad_lets_pass_in_silence_gets_a_warning() {
    assert_reported("warning", 0, WARNINGS_IN_A_TASK, WARNINGS_IN_A_GROUP);
}

#[test]
fn an_error_shows_its_place_and_one_file_can_have_several() {
    let sandbox = Sandbox::new();
    let text = job("a", "leader = 3").replace("command", "comand");
    sandbox.write("jobs/a.nomad.hcl", &text);
    let wanted = "\
error: unknown raw_exec setting `comand`
 --> jobs/a.nomad.hcl:6:9
  |
6 |         comand = \"true\"
  |         ^^^^^^ did you mean `command`?
";
    sandbox.run(&["validate"]).exits(3).says(wanted).says("a.nomad.hcl:8:").says("found 3 errors");
}

#[test]
fn a_job_in_json_has_places_too() {
    let sandbox = Sandbox::new();
    let text =
        "{\"Job\": {\"ID\": \"a\",\n\"Priority\": 500,\n\"Tpye\": \"batch\", \"TaskGroups\": []}}";
    sandbox.write("a.json", text);
    sandbox.run(&["validate"]).exits(3).says("a.json:2:").says("did you mean `Type`?");
}

#[test]
fn render_does_not_validate_and_a_files_text_cannot_drive_the_terminal() {
    let sandbox = Sandbox::new();
    sandbox.write("a.nomad", &job("a", "kill_signal = \"\x1b[2J\u{9b}\""));
    sandbox.ok(&["render", "a.nomad"]).never_says("\x1b").never_says("\u{9b}");
    sandbox.run(&["validate"]).exits(3).never_says("\x1b").never_says("\u{9b}");
}

#[test]
fn embedded_also_refuses_what_only_nomad_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("a.nomad", &job("a", "").replace("raw_exec", "qemu"));
    sandbox.ok(&["validate"]);
    sandbox.run(&["validate", "--embedded"]).exits(3).says("a.nomad:4:");
}
