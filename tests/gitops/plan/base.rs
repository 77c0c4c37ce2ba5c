//! `plan --base` shows a branch's own changes.

use trueup::testing::Sandbox;

use crate::support::rendering::{job, job_with_value};

#[test]
fn it_compares_with_the_merge_base_and_its_var_files_even_if_a_job_is_broken_there() {
    let sandbox = Sandbox::new();
    sandbox.write("a.nomad.hcl", &format!("variable \"v\" {{}}\n{}", job_with_value("var.v")));
    sandbox.write("values.hcl", "v = \"old\"\n");
    sandbox.write("b.nomad.hcl", "job {");
    sandbox.commit("Start");
    sandbox.git(&["branch", "ours"]);
    sandbox.write("theirs.nomad.hcl", &job("theirs", ""));
    let merged = sandbox.commit("Add a job");
    sandbox.git(&["checkout", "ours"]);
    sandbox.write("values.hcl", "v = \"new\"\n");
    sandbox.write("b.nomad.hcl", &job("b", ""));
    sandbox
        .ok(&["plan", "--base", &merged, "--var-file", "values.hcl"])
        .says("\"old\" -> \"new\"")
        .says("warning")
        .says("b.nomad.hcl")
        .never_says("theirs");
}
