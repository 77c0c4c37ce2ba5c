//! Annotations and the step summary of GitHub Actions.

use crate::support::shop::{batch, shop};

fn commands(output: &str) -> Vec<&str> {
    output.lines().filter(|line| line.trim_start().starts_with("::")).collect()
}

#[test]
fn an_error_is_an_annotation_at_its_line_from_the_repositorys_root() {
    let mut sandbox = shop();
    sandbox.write("ops/a,b.nomad.hcl", &batch("once", "true", "usr = \"100%\""));
    assert_eq!(commands(&sandbox.run(&["validate"]).exits(3).output()), [""; 0]);

    let root = sandbox.repo.to_str().unwrap().to_owned();
    sandbox.set_env("GITHUB_ACTIONS", "true");
    sandbox.set_env("GITHUB_WORKSPACE", &root);
    let output = sandbox.run(&["validate", &format!("{root}/ops")]).exits(3).output();
    let want = "::error file=ops/a%2Cb.nomad.hcl,line=19,title=trueup::unknown setting `usr` in `task`%0Adid you mean `user`?";
    assert_eq!(commands(&output)[0], want);
}

#[test]
fn the_plan_and_the_outcome_go_to_the_step_summary_and_a_failure_is_one_annotation() {
    let mut sandbox = shop();
    let summary = sandbox.path("summary.md");
    std::fs::write(&summary, "Earlier words\n").unwrap();
    sandbox.set_env("GITHUB_ACTIONS", "true");
    sandbox.set_env("GITHUB_STEP_SUMMARY", summary.to_str().unwrap());
    sandbox.write("once.nomad.hcl", &batch("once", "echo ::notice::50%0A; exit 1", ""));
    let markdown = sandbox.ok(&["plan", "--local", "--format", "markdown"]).stdout;
    let output = sandbox.run(&["apply", "--local"]).exits(5).output();
    let [annotation] = commands(&output)[..] else { panic!("{output}") };
    assert!(
        annotation.starts_with("::error title=trueup::once: failed")
            && annotation.ends_with("| ::notice::50%250A")
    );
    let want = format!("Earlier words\n{markdown}\n{markdown}\n**Outcome: 1 failed.**\n\n");
    assert_eq!(std::fs::read_to_string(summary).unwrap(), want);
}
