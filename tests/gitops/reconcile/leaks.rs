//! Secrets stay out of saved plans, failure reports and the process list.

use trueup::testing::Sandbox;
use trueup::testing::jobs::{JobFile, batch, service};

use crate::support::tasks::template;

const SECRET: &str = "Zq81vKx07mWp3Rt5Yb9Lc2Nd4Hf6Jg";

fn with_variable(sandbox: &Sandbox, name: &str, job: JobFile) {
    let job = job.task(&format!("env {{\nP = var.{name}\n}}"));
    sandbox.write("web.nomad.hcl", &format!("variable \"{name}\" {{}}\n{}", job.text()));
}

#[test]
fn a_saved_plan_with_a_secret_opens_only_where_a_key_is() {
    let mut sandbox = Sandbox::new();
    with_variable(&sandbox, "db_password", service("web", "1"));
    let (saved, value) = (sandbox.path("shop.plan"), format!("db_password={SECRET}"));
    let saved = saved.to_str().unwrap();
    let plan = |sandbox: &Sandbox| {
        sandbox.ok(&["plan", "--var", &value, "--out", saved]).never_says(SECRET);
        assert!(!std::fs::read_to_string(saved).unwrap().contains(SECRET));
    };
    let move_to =
        |sandbox: &mut Sandbox, machine| sandbox.set_env("XDG_CONFIG_HOME", sandbox.path(machine));
    move_to(&mut sandbox, "first");
    plan(&sandbox);
    move_to(&mut sandbox, "second");
    sandbox.run(&["apply", "--plan", saved]).exits(3).says("SOPS_AGE_KEY");
    move_to(&mut sandbox, "first");
    sandbox.ok(&["apply", "--plan", saved]);
    assert_eq!(sandbox.get("/v1/job/web")["TaskGroups"][0]["Tasks"][0]["Env"]["P"], SECRET);

    // A plan that leaves that job alone needs no key.
    sandbox.put(service("api", "1"));
    plan(&sandbox);
    move_to(&mut sandbox, "second");
    sandbox.ok(&["apply", "--plan", saved]);

    with_variable(&sandbox, "db_password", service("web", "2"));
    sandbox.set_env("SOPS_AGE_KEY", include_str!("../../../examples/stack/demo-key.txt"));
    plan(&sandbox);
    move_to(&mut sandbox, "third");
    sandbox.ok(&["apply", "--plan", saved]);
}

#[test]
fn a_saved_plan_past_the_limit_is_refused_unread() {
    let sandbox = Sandbox::new();
    std::fs::File::create(sandbox.repo.join("large.plan")).unwrap().set_len(1 << 40).unwrap();
    sandbox.run(&["apply", "--plan", "large.plan"]).exits(3).says("limit of 256 MiB");
}

#[test]
fn a_failure_report_masks_a_variable_that_the_task_read_wherever_its_log_is_cut() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["var", "put", "nomad/jobs/web", &format!("licence={SECRET}")]);
    let reads = template(
        "secrets/env",
        r#"{{ with nomadVar "nomad/jobs/web" }}P={{ .licence }}{{ end }}"#,
        "env = true",
    );
    let script = "for i in $(seq 3000); do printf $P,; done; echo giving-$((0+1))-up; echo $P | fold -w 15; printf %.9s $P; exit 1";
    sandbox.put(batch("web", script).task(&reads));
    let output = sandbox.run(&["apply"]).exits(5).says("giving-1-up").output();
    assert!((0..SECRET.len() - 4).all(|at| !output.contains(&SECRET[at..at + 5])), "{output}");
}

#[test]
fn a_log_is_not_shown_if_the_task_may_have_had_a_value_that_is_gone() {
    let sandbox = Sandbox::new();
    let (started, go_on) = (sandbox.path("started"), sandbox.path("go-on"));
    sandbox.ok(&["var", "put", "nomad/jobs/web", &format!("licence={SECRET}")]);
    let reads = template(
        "secrets/env",
        r#"{{ with nomadVar "nomad/jobs/web" }}P={{ .licence }}{{ end }}"#,
        "env = true\nchange_mode = \"noop\"",
    );
    let script = format!(
        "echo $P; touch {}; until [ -e {} ]; do sleep 0.1; done; exit 1",
        started.display(),
        go_on.display()
    );
    sandbox.put(batch("web", &script).task(&reads));
    let apply = sandbox.spawn(&["apply"]);
    trueup::testing::until_true("the task starts", || started.exists());
    sandbox.ok(&["var", "put", "nomad/jobs/web", "licence=another-value"]);
    std::fs::write(go_on, "").unwrap();
    apply.finish().exits(5).says("see `trueup logs web --alloc ").never_says(SECRET);
}

#[test]
fn the_process_list_shows_no_value_of_a_flag_that_may_be_secret() {
    let sandbox = Sandbox::new();
    with_variable(&sandbox, "licence", service("web", "1"));
    let url = format!("--notify-url=http://ci:{SECRET}@127.0.0.1:9/");
    let watcher =
        sandbox.spawn(&["reconcile", "--watch", "--var", &format!("licence={SECRET}"), &url]);
    sandbox.until_it_runs("web", "1");
    let arguments = std::fs::read_to_string(format!("/proc/{}/cmdline", watcher.pid())).unwrap();
    assert!(arguments.contains("--watch") && !arguments.contains(SECRET), "{arguments}");
    assert_eq!(sandbox.get("/v1/job/web")["TaskGroups"][0]["Tasks"][0]["Env"]["P"], SECRET);
}

#[test]
fn a_failure_report_masks_short_cut_and_escaped_values_and_shows_no_log_after_a_transformation() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["var", "put", "nomad/jobs/web", "pin=48213", "cut=mark1 #rest", "odd=mk'2 x&y<z"]);
    let run = |lines: &str| {
        let reads = template(
            "secrets/env",
            &format!("{{{{ with nomadVar \"nomad/jobs/web\" }}}}{lines}{{{{ end }}}}"),
            "env = true",
        );
        let script = "echo seen-$((0+1)) $PIN $CUT; bash -xc 'printf %q \"$ODD\"'; exit 1";
        sandbox.put(batch("web", script).task(&reads));
        sandbox.run(&["apply"]).exits(5)
    };
    let report = run("PIN={{ .pin }}\nCUT={{ .cut }}\nODD={{ .odd | toJSON }}").says("seen-1");
    report.never_says("48213").never_says("mark1").never_says("mk'").never_says("mk\\'");
    run("PIN={{ .pin | base64Encode }}").says("see `trueup logs web --alloc ").never_says("seen-1");
}
