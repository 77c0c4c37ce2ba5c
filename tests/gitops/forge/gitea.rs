//! Comments and statuses on a real Gitea.

use serde_json::{Value, json};

use crate::support::gitea::Gitea;
use crate::support::shop::{batch, shop};

#[test]
#[ignore = "needs gitea"]
fn a_pull_request_has_one_comment_for_each_environment_and_its_merge_gets_a_status() {
    let (gitea, mut sandbox) = (Gitea::https(), shop());
    let authority = gitea.authority.to_str().unwrap();
    for (name, value) in [
        ("GIT_SSL_CAINFO", authority),
        ("SSL_CERT_FILE", authority),
        ("GITEA_ACTIONS", "true"),
        ("GITHUB_SERVER_URL", &gitea.url),
        ("GITHUB_REPOSITORY", "ops/jobs"),
        ("GITHUB_REF", "refs/pull/1/head"),
        ("GITEA_TOKEN", &gitea.token),
    ] {
        sandbox.set_env(name, value);
    }
    gitea.repository("jobs", false);
    let stranger = gitea.add_user("stranger");
    sandbox.commit("Start");
    sandbox.write("once.nomad.hcl", &batch("@stranger|`<img>", "echo first ``` @stranger", ""));
    sandbox.commit("Add a job");
    sandbox.git(&["push", &gitea.push_url("jobs"), "HEAD~:refs/heads/main", "HEAD:refs/heads/job"]);
    assert_eq!(gitea.pull_request("jobs", "job"), 1);
    let comments = || gitea.get("/repos/ops/jobs/issues/1/comments").as_array().unwrap().clone();
    let body = |comment: &Value| comment["body"].as_str().unwrap().to_owned();
    let comment = ["plan", "--local", "--comment"];

    sandbox.set_env("TRUEUP_FORGE_TOKEN", &stranger);
    sandbox.ok(&comment).says("created the comment");
    sandbox.set_env("TRUEUP_FORGE_TOKEN", "");
    sandbox.ok(&comment).says("created the comment");
    sandbox.write("trueup.hcl", "name = \"shop\"\nenvironment \"prod\" {}\n");
    sandbox.ok(&[&comment[..], &["--env", "prod"]].concat()).says("created the comment");
    sandbox.write("trueup.hcl", "name = \"shop\"\n");
    let request = json!({"Text": body(&comments()[1]), "Mode": "comment", "Context": "/ops/jobs"});
    let html = gitea.api("POST", "/markdown", &request).to_string();
    assert!(html.contains("<table") && html.contains("@stranger|`&lt;img"), "{html}");
    assert!(
        !html.contains("<a ") && !html.contains("<img") && !html.contains("trueup plan"),
        "{html}"
    );

    sandbox.write("once.nomad.hcl", "job {");
    sandbox.run(&comment).exits(3).says("updated the comment");
    assert!(body(&comments()[1]).contains("No plan could be made"));
    sandbox.write("once.nomad.hcl", &batch("once", "echo second", ""));
    sandbox.ok(&comment).says("updated the comment");
    let has_second = Vec::from_iter(comments().iter().map(|it| body(it).contains("echo second")));
    assert_eq!(has_second, [false, true, false]);

    let commit = sandbox.commit("Mend the job");
    sandbox.git(&["push", &gitea.push_url("jobs"), "HEAD:main"]);
    sandbox.ok(&["apply", "--local", "--commit-status"]);
    let statuses = gitea.statuses("jobs", &commit);
    let said = |it: &Value| {
        ["context", "status", "description"].map(|key| it[key].as_str().unwrap().to_owned())
    };
    let want = [["trueup/shop", "pending", "Applying"], ["trueup/shop", "success", "1 done"]];
    assert_eq!(Vec::from_iter(statuses.iter().map(said)), want);
}
