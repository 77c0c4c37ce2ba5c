//! What is written has an effect, or is an error.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use trueup::testing::Sandbox;
use trueup::testing::jobs::{batch, service};

/// A source with the jobs `storefront` and `jobs/migrate`, and the variable `database`.
fn shop(settings: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let declaration = "variable \"database\" {\ndefault = \"staging\"\n}\n";
    sandbox.write(
        "storefront.nomad.hcl",
        &(declaration.to_owned() + &service("storefront", "1").text()),
    );
    sandbox.write("jobs/migrate.nomad.hcl", &batch("migrate", "true").text());
    sandbox.write("trueup.hcl", settings);
    sandbox
}

#[test]
fn a_name_that_matches_nothing_is_an_error_with_a_hint() {
    for (settings, hint) in [
        ("job \"stroefront\" { after = [\"migrate\"] }", "did you mean `storefront`?"),
        ("job \"stroefront\" { prune = false }", "did you mean `storefront`?"),
        ("job \"gone\" { self_heal = false }", "delete the block"),
        ("sensitive = [\"databse\"]", "did you mean `database`?"),
        ("deploy_window {\ncron = \"0 0 30 2 *\"\nduration = \"1h\"\n}", "never open"),
    ] {
        let sandbox = shop(settings);
        for command in [&["validate"][..], &["apply"], &["apply", "storefront.nomad.hcl"]] {
            sandbox.run(command).exits(3).says(hint);
        }
    }
    for pattern in
        ["migrate.nomad.hcl", "jbos/**", "jobs/migarte.nomad.hcl", "jobs\\**", "jobs/*.nomad"]
    {
        shop(&format!("exclude = [{pattern:?}]"))
            .run(&["validate"])
            .exits(3)
            .says("excludes nothing");
    }
}

#[test]
fn settings_that_wait_for_something_or_outlast_it_are_legal() {
    for settings in [
        "job \"gone\" { prune = false }",
        "job \"storefront2\" { prune = false }",
        "job \"stroefront\" { prune = false }\njob \"storefront\" {}",
        "exclude = [\"drafts/**\"]",
    ] {
        shop(settings).ok(&["validate"]);
    }
}

#[test]
fn a_value_that_no_job_declares_is_an_error() {
    let mut sandbox = shop("environment \"prod\" { var_files = [\"prod.vars.hcl\"] }");
    sandbox.write("prod.vars.hcl", "databse = \"prod\"");
    for source in [".", "storefront.nomad.hcl"] {
        sandbox
            .run(&["validate", "--env", "prod", source])
            .exits(3)
            .says("did you mean `database`?");
    }
    sandbox.set_env("NOMAD_VAR_of_another_source", "x");
    sandbox.ok(&["validate"]);
    sandbox.set_env("NOMAD_VAR_DATABASE", "prod");
    sandbox.run(&["validate"]).exits(3).says("did you mean NOMAD_VAR_database?");
}

#[test]
fn a_settings_file_below_or_above_the_root_is_an_error_until_it_is_excluded() {
    let sandbox = shop("max_prune = 1");
    sandbox.run(&["validate", "jobs"]).exits(3).says("add it to `sources` or `exclude` there");
    sandbox.write("jobs/trueup.hcl", "name = \"jobs\"");
    sandbox.run(&["validate"]).exits(3).says("exclude = [\"jobs\"]");
    sandbox.write("trueup.hcl", "exclude = [\"jobs\"]");
    for source in [".", "jobs"] {
        sandbox.ok(&["validate", source]).says("1 job");
    }
}

#[test]
fn another_tools_placeholder_is_an_error_unless_it_is_escaped() {
    let sandbox = Sandbox::new();
    let validate = |task: &str| {
        sandbox.put(service("web", "1").task(task));
        sandbox.run(&["validate"])
    };
    let env = |value: &str| format!("env {{\nDB = \"{value}\"\n}}");
    let template = |more: &str| {
        format!("template {{\ndestination = \"local/a\"\n{more}\ndata = <<E\n[[ .db ]]\nE\n}}")
    };
    for (task, tool) in [
        (env("[[ .database ]]"), "Levant"),
        (env("[[ var `database` . ]]"), "Nomad Pack"),
        (template(""), "Levant"),
        (env("{{ database }}"), "Jinja"),
        (env("${database}"), "Terraform"),
    ] {
        validate(&task).exits(3).says(tool);
        sandbox.ok(&["render", "web.nomad.hcl"]);
    }
    for task in [
        env("${\"[\"}[ .database ]]"),
        env("${\"{\"}{ database }}"),
        env("$${database}"),
        env("{{ .Name }} ${HOME} [[ -f .env ]] [[table]]"),
        "# [[ .database ]]".to_owned(),
        template("left_delimiter = \"[[\"\nright_delimiter = \"]]\""),
    ] {
        validate(&task).exits(0);
    }
    sandbox.put(service("web", "1").image("shop:${TAG}"));
    sandbox.run(&["validate"]).exits(3).says("envsubst");
}

#[test]
fn a_list_or_a_blob_past_its_limit_is_refused_by_name() {
    let names = |count| format!("{:?}", Vec::from_iter((0..count).map(|nth| format!("j{nth}"))));
    let after = format!("job \"storefront\" {{ after = {} }}", names(501));
    shop(&after).run(&["validate"]).exits(3).says("`after` is past the limit of 500");
    let exclude = format!("exclude = {}", names(1001));
    shop(&exclude).run(&["validate"]).exits(3).says("`exclude` is past the limit of 1000");
    let sandbox = shop("");
    sandbox.write("large.nomad.hcl", &" ".repeat(17 << 20));
    sandbox.commit("large");
    sandbox.run(&["validate", "--ref", "HEAD"]).exits(3).says("over the limit of 4 MiB");
    sandbox.remove("large.nomad.hcl");
    sandbox.write(&format!("{}a", "d/".repeat(102)), "");
    sandbox.run(&["validate"]).exits(3).says("100 levels");
}

#[test]
fn file_names_that_are_not_utf8_are_read_from_disk_and_from_a_commit() {
    let sandbox = Sandbox::new();
    let folder = sandbox.repo.join(OsStr::from_bytes(b"caf\xe9"));
    std::fs::create_dir(&folder).unwrap();
    for (file, job) in
        [(&b"\xff.nomad"[..], "a"), (b"\xfe.nomad", "b"), (b"$(touch ran).nomad", "c")]
    {
        std::fs::write(folder.join(OsStr::from_bytes(file)), service(job, "1").text()).unwrap();
    }
    sandbox.commit("odd names");
    sandbox.ok(&["apply"]);
    assert_eq!(["a", "b", "c"].map(|job| sandbox.running(job).len()), [1; 3]);
    sandbox.ok(&["plan", "--ref", "HEAD", "--detailed-exitcode"]);
    assert!(!sandbox.repo.join("ran").exists());
}

#[test]
fn a_slip_in_the_name_of_a_file_is_an_error() {
    for file in ["trueup.hcl.txt", "Trueup.hcl", "db.nomad.hcl.txt", "jobs/db.nomad.hlc"] {
        let sandbox = shop("");
        sandbox.write(file, "");
        sandbox.run(&["validate"]).exits(3).says("rename it to");
    }
}
