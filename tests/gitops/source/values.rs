//! The values that `trueup.hcl` gives to jobs, and the jobs that it makes from one file.

use trueup::testing::Sandbox;

use crate::support::rendering::{RenderSandbox, job, job_with_value};

fn with_a_variable() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.nomad.hcl",
        &format!("variable \"v\" {{ default = \"0\" }}\n{}", job_with_value("var.v")),
    );
    sandbox
}

#[test]
fn each_source_of_a_value_overrides_those_before_it_and_is_named() {
    let origins = [
        "its default",
        "NOMAD_VAR_v",
        "2.hcl",
        "environment \"prod\"",
        "4.hcl",
        "job \"a\"",
        "6.hcl",
        "job \"a\" in environment \"prod\"",
        "8.hcl",
        "--var",
    ];
    for (last, origin) in origins.into_iter().enumerate() {
        let mut sandbox = with_a_variable();
        let values = |nth: usize| {
            sandbox.write(&format!("{nth}.hcl"), &format!("v = \"{nth}\"\n"));
            let lines = [
                format!("var_files = [\"{nth}.hcl\"]\n"),
                format!("vars = {{ v = \"{}\" }}\n", nth + 1),
            ];
            String::from_iter(lines.into_iter().take((last + 1).saturating_sub(nth)))
        };
        let settings = format!(
            "environment \"prod\" {{\n{}job \"a\" {{\n{}}}\n}}\njob \"a\" {{\n{}}}\n",
            values(2),
            values(6),
            values(4)
        );
        values(8);
        sandbox.write("trueup.hcl", &settings);
        if last > 0 {
            sandbox.set_env("NOMAD_VAR_v", "1");
        }
        let args = &["-v", "--env", "prod", "--var-file", "8.hcl", "--var", "v=9"]
            [..3 + 2 * last.saturating_sub(7)];
        assert_eq!(sandbox.rendered_value(args), last.to_string());
        let said = sandbox.ok(&[&["render"], args].concat()).stderr;
        assert!(
            said.lines().any(|it| it.contains("a: v is from") && it.contains(origin)),
            "{said}"
        );
    }
}

#[test]
fn an_environment_has_a_namespace_and_leaves_files_out() {
    let mut sandbox = with_a_variable();
    sandbox.write("debug/b.nomad.hcl", &job("b", ""));
    sandbox.write("trueup.hcl", "environment \"prod\" {\nnamespace = env\nexclude = [\"debug/**\"]\nvars = { v = \"${env}.example\" }\n}\n");
    assert_eq!(sandbox.render(&["--env", "prod"])["Job"]["Namespace"], "prod");
    assert_eq!(sandbox.rendered_value(&["--env", "prod"]), "prod.example");
    sandbox.set_env("NOMAD_NAMESPACE", "staging");
    sandbox
        .run(&["validate", "--env", "prod"])
        .exits(3)
        .says("NOMAD_NAMESPACE")
        .says("trueup.hcl:2");
}

#[test]
fn a_bad_setting_is_an_error_at_its_line() {
    let sandbox = with_a_variable();
    sandbox.write("ns.hcl", "name = \"other\"\n");
    for (settings, hint) in [
        ("job \"a\" { vars = { vv = 1 } }", "vv"),
        ("job \"a\" { vars = [1] }", "vars"),
        ("job \"a\" { var_files = [\"none.hcl\"] }", "none.hcl"),
        ("job \"b\" { file = \"none.nomad\" }", "none.nomad"),
        ("job \"b c\" { file = \"a.nomad.hcl\" }", "without spaces"),
        ("job \"b\" { templatefile = \"../../outside.tpl\" }", "outside"),
        ("sources = [\"teams/*\"]", "matches no folder"),
        ("sources = [\"**\"]", "one depth"),
        ("node_pool \"default\" { file = \"ns.hcl\" }", "built in"),
        ("namespace \"a b\" { file = \"ns.hcl\" }", "letters, digits"),
        ("variable \"trueup/x\" { items = { a = \"b\" } }", "trueup's own"),
        ("variable \"x\" {}", "items"),
    ] {
        sandbox.write("trueup.hcl", &format!("name = \"shop\"\n{settings}\n"));
        sandbox.run(&["apply", "--local"]).exits(3).says("trueup.hcl:2").says(hint);
    }
    sandbox.write("trueup.hcl", "namespace \"prod\" { file = \"ns.hcl\" }\n");
    sandbox.run(&["apply", "--local"]).exits(3).says("ns.hcl:1");
    sandbox.write("trueup.hcl", "acl_policy \"readers\" { file = \"ns.hcl\" }\n");
    sandbox.write("ns.hcl", "node {\npolicy = \"raed\"\n}\n");
    sandbox.run(&["validate"]).exits(3).says("ns.hcl:2").says("did you mean `read`");
    assert_eq!(sandbox.agent_pid(), None);
}

#[test]
fn the_embedded_agent_refuses_by_name_what_it_has_no_meaning_for() {
    let sandbox = with_a_variable();
    for (block, text, name) in [
        ("acl_policy", "node { policy = \"read\" }", "ACL polic"),
        ("namespace", "quota = \"small\"", "`quota`"),
        (
            "volume",
            "type = \"csi\"\nplugin_id = \"disks\"\ncapability {\naccess_mode = \"single-node-writer\"\nattachment_mode = \"file-system\"\n}",
            "CSI",
        ),
    ] {
        sandbox.write("trueup.hcl", &format!("{block} \"x\" {{ file = \"x.hcl\" }}\n"));
        sandbox.write("x.hcl", text);
        sandbox.ok(&["validate"]);
        sandbox.run(&["plan", "--local"]).exits(3).says(name);
    }
}

mod nomad {
    use serde_json::Value;
    use trueup::testing::{Sandbox, nomad_command, output_of};

    use crate::support::rendering::RenderSandbox;

    fn without_nulls(value: Value) -> Value {
        match value {
            Value::Object(map) => map
                .into_iter()
                .filter(|it| !it.1.is_null())
                .map(|(key, it)| (key, without_nulls(it)))
                .collect(),
            Value::Array(list) => list.into_iter().map(without_nulls).collect(),
            other => other,
        }
    }

    #[test]
    #[ignore = "needs nomad"]
    fn an_instance_is_what_nomad_makes_of_its_values() {
        let sandbox = Sandbox::new();
        sandbox.write(
            "worker.nomad.hcl",
            include_str!("../../../examples/teams/shared/worker.nomad.hcl"),
        );
        let instances = [("mail", 3), ("orders", 0)];
        let block = |(queue, count)| {
            format!(
                "job {queue:?} {{\nfile = \"worker.nomad.hcl\"\nvars = {{ queue = {queue:?}, replicas = {count} }}\n}}\n"
            )
        };
        sandbox.write("trueup.hcl", &instances.map(block).concat());
        for (queue, count) in instances {
            let values = [format!("-var=queue={queue}"), format!("-var=replicas={count}")];
            let text = output_of(
                nomad_command(&sandbox.repo)
                    .args(["job", "run", "-output"])
                    .args(values)
                    .arg(sandbox.repo.join("worker.nomad.hcl")),
            );
            let mut expected: Value = serde_json::from_str(&text).unwrap();
            (expected["Job"]["ID"], expected["Job"]["Name"]) = (queue.into(), queue.into());
            assert_eq!(without_nulls(sandbox.render(&["--job", queue])), without_nulls(expected));
        }
    }
}
