//! What Nomad would refuse or drop is found by the plan. The tests hold for every version of Nomad.

use trueup::testing::Nomad;

use crate::support::target::Target;

#[test]
#[ignore = "needs nomad"]
fn a_setting_is_refused_by_name_exactly_if_nomad_does_not_know_it() {
    let nomad = Nomad::dev();
    let target = Target::on(&nomad);
    let job = target.batch("web", "true").group("count = 0");
    let in_service =
        |lines: &str| job.group(&format!("service {{\nname = \"s\"\nport = \"80\"\n{lines}\n}}"));
    let in_check = |lines: &str| {
        in_service(&format!(
            "check {{\ntype = \"tcp\"\ninterval = \"1s\"\ntimeout = \"1s\"\n{lines}\n}}"
        ))
    };
    let in_template = |lines: &str| {
        job.task(&format!("template {{\ndata = \"x\"\ndestination = \"x\"\n{lines}\n}}"))
    };
    let in_identity = |lines: &str| {
        job.task(&format!("identity {{\nname = \"i\"\naud = [\"a\"]\nfile = true\n{lines}\n}}"))
    };
    let in_artifact = |lines: &str| {
        job.task(&format!("artifact {{\nsource = \"http://127.0.0.1/a\"\n{lines}\n}}"))
    };
    let volume = "volume \"v\" {\ntype = \"host\"\nsource = \"v\"\n";
    let script =
        "change_mode = \"script\"\nchange_script {\ncommand = \"c\"\nrun_on_first_render = true\n}";
    let cases = [
        ("ui", job.head("ui { description = \"d\" }")),
        ("disconnect", job.group("disconnect { lost_after = \"1h\" }")),
        ("max_run_duration", job.group("max_run_duration = \"1h\"")),
        ("sticky", job.group(&format!("{volume}sticky = true\n}}"))),
        (
            "ignore_collision",
            job.group("network {\nport \"p\" {\nstatic = 80\nignore_collision = true\n}\n}"),
        ),
        ("kind", in_service("kind = \"api-gateway\"")),
        ("weights", in_service("weights { passing = 2 }")),
        ("notes", in_check("notes = \"n\"")),
        ("failures_before_warning", in_check("failures_before_warning = 2")),
        ("secret", job.task("secret \"s\" {\nprovider = \"nomad\"\npath = \"p\"\n}")),
        ("chown", in_artifact("chown = true")),
        ("insecure", in_artifact("insecure = true")),
        ("filepath", in_identity("filepath = \"local/t\"")),
        ("extra_claims", in_identity("extra_claims = [\"c\"]")),
        ("once", in_template("once = true")),
        ("run_on_first_render", in_template(script)),
    ];
    let mut refused = 0;
    for (name, job) in cases {
        target.put(&job);
        let file = target.repo.join("web.nomad.hcl");
        let is_unknown = nomad
            .cli(&["job", "run", "-output", file.to_str().unwrap()])
            .output()
            .contains("not expected here");
        let said = target.plan().output();
        assert_eq!(said.contains(&format!("too old for `{name}`")), is_unknown, "{name}: {said}");
        refused += usize::from(is_unknown);
    }
    assert!(refused > 0, "this Nomad knows every setting, so nothing was tested");
}

#[test]
#[ignore = "needs nomad"]
fn a_reserved_path_is_refused_by_the_plan_and_a_failed_artifact_has_its_reason() {
    let (nomad, web) = (Nomad::dev(), crate::support::web_server::WebServer::start());
    let target = Target::on(&nomad);
    target.write("trueup.hcl", "variable \"nomad/shop\" {\nitems = { a = \"b\" }\n}");
    target.plan().says("Nomad takes only nomad/jobs");
    target.remove("trueup.hcl");
    let job = target
        .batch("web", "true")
        .task(&format!("artifact {{ source = {:?} }}", web.url("/absent")));
    target.apply(&job).exits(5).says("bad response code: 404");
}
