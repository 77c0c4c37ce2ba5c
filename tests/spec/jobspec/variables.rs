//! Where variables get their values.

use trueup::testing::Sandbox;

use crate::support::rendering::{RenderSandbox, job_with_value};

fn with_variable(declaration: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let job = job_with_value("jsonencode(var.v)");
    sandbox.write("a.nomad", &format!("variable \"v\" {{\n{declaration}\n}}\n{job}"));
    sandbox
}

#[test]
fn each_source_of_a_value_overrides_the_one_before() {
    let mut sandbox = with_variable("default = 1");
    sandbox.write("trueup.hcl", "environment \"e\" { var_files = [\"e.hcl\"] }");
    sandbox.write("e.hcl", "v = 3");
    sandbox.write("first.hcl", "v = 4");
    sandbox.write("second.json", "{\"v\": 5}");
    assert_eq!(sandbox.rendered_value(&["a.nomad"]), "1");
    sandbox.env.push(("NOMAD_VAR_v".into(), "2".into()));
    let flags = ["--env=e", "--var-file=first.hcl", "--var-file=second.json", "--var=v=6"];
    for count in 0..=flags.len() {
        let value = sandbox.rendered_value(&[&["a.nomad"], &flags[..count]].concat());
        assert_eq!(value, (count + 2).to_string());
    }
}

#[test]
fn text_from_a_flag_is_read_by_the_variables_type() {
    for (kind, text, wanted) in [
        ("string", "[1]=${x}", "\"[1]=${x}\""),
        ("bool", "true", "true"),
        ("list(string)", "[1, \"b\"]", "[\"1\",\"b\"]"),
        ("map(number)", "{a = \"1\"}", "{\"a\":1}"),
    ] {
        let sandbox = with_variable(&format!("type = {kind}"));
        assert_eq!(sandbox.rendered_value(&["a.nomad", "--var", &format!("v={text}")]), wanted);
    }
}

#[test]
fn a_wrong_missing_or_stray_value_is_an_error_that_does_not_quote_it() {
    let rule = "validation {\ncondition = var.v < 10\nerror_message = \"Too many.\"\n}";
    let sandbox = with_variable(&format!("type = number\nsensitive = true\n{rule}"));
    let with = |flags: &[&str]| sandbox.run(&[&["validate"], flags].concat());
    with(&["--var", "v=3"]).exits(0);
    with(&[]).exits(3).says("variable `v` has no value");
    with(&["--var", "v=s3cret"]).exits(3).says("does not fit its type").never_says("s3cret");
    with(&["--var", "v=12345"]).exits(3).says("Too many.").never_says("12345");
    with(&["--var", "v=3", "--var", "vv=1"]).exits(3).says("did you mean `v`?");
    with(&["--var-file", "missing.hcl"]).exits(3).says("missing.hcl does not exist");
}
