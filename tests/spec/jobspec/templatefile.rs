//! Job files that are Terraform templates.

use trueup::testing::Sandbox;

use crate::support::rendering::job_with_value;

const VALUES: &str = r#"{ name = "wéb", n = 3, half = 0.5, on = true, none = null, list = ["b", "a", "b"], empty = [], map = { y = 2, x = "one" }, deep = [{ k = "p", v = [1, 2] }, { k = "q", v = [] }] }"#;

fn with_template(text: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("a.tpl", text);
    sandbox.write(
        "trueup.hcl",
        &format!("job \"a\" {{\ntemplatefile = \"a.tpl\"\nvars = {VALUES}\n}}\n"),
    );
    sandbox
}

#[test]
fn an_error_points_at_the_templates_line() {
    let padding = "%{ for it in list ~}\n# ${it}\n# more\n%{ endfor ~}\n";
    for (value, message) in [
        ("\"${nmae}\"", "did you mean `name`"),
        ("\"${NOMAD_PORT_http}\"", "write `$${`"),
        ("\"${map.z}\"", "z"),
        ("\"${timestamp()}\"", "at every pass"),
        ("${name} ${name}", "error"),
        ("[${n}]", "string"),
    ] {
        with_template(&format!("{padding}{}", job_with_value(value)))
            .run(&["validate"])
            .exits(3)
            .says("a.tpl:12:")
            .says(message);
    }
}

#[test]
fn a_secret_stays_masked_through_a_template() {
    let sandbox = with_template(&job_with_value("\"${base64encode(db_password)}\""));
    sandbox
        .ok(&["plan", "--local", "--var", "db_password=hunter2hunter2"])
        .says("(sensitive)")
        .never_says("aHVudGVyMmh1bnRlcjI");
}

#[test]
fn no_piece_of_a_secret_is_shown() {
    let sandbox = with_template(&job_with_value("\"${db_password}\""));
    sandbox
        .run(&["validate", "--var", "db_password=a${hunter2}b"])
        .exits(3)
        .says("a.tpl:8")
        .never_says("hunter2");
    sandbox.write(
        "trueup.hcl",
        "job \"a\" {\ntemplatefile = \"a.tpl\"\nvars = { db = { password = \"hunter2\" } }\n}\n",
    );
    sandbox.write(
        "a.tpl",
        &format!(
            "locals {{ api_token = \"hunter3\" }}\n{}",
            job_with_value("\"${db.password} $${local.api_token}\"")
        ),
    );
    sandbox.ok(&["plan", "--local"]).says("(sensitive)").never_says("hunter");
}

mod tofu {
    use trueup::testing::output_of;

    use super::*;
    use crate::support::rendering::RenderSandbox;

    const SAMPLE: &str = include_str!("../../../testdata/templatefile.tpl");

    #[test]
    #[ignore = "needs tofu"]
    fn a_template_renders_as_in_opentofu() {
        let sandbox = with_template(
            &job_with_value("null")
                .replace("env { V = null }", &format!("env {{\nV = <<EOT\n{SAMPLE}EOT\n}}")),
        );
        sandbox.write("tofu/sample.tpl", SAMPLE);
        sandbox.write(
            "tofu/main.tf",
            &format!("output \"text\" {{ value = templatefile(\"sample.tpl\", {VALUES}) }}\n"),
        );
        let tofu = |args: &[&str]| {
            output_of(
                sandbox
                    .program("tofu")
                    .env("CHECKPOINT_DISABLE", "1")
                    .arg("-chdir=tofu")
                    .args(args),
            )
        };
        tofu(&["apply", "-auto-approve"]);
        let (expected, rendered) = (tofu(&["output", "-raw", "text"]), sandbox.rendered_value(&[]));
        let differing =
            Vec::from_iter(expected.lines().zip(rendered.lines()).filter(|(a, b)| a != b));
        assert_eq!(differing, []);
        assert_eq!(rendered.trim_end(), expected.trim_end());
    }
}
