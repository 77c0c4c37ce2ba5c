//! A private repository on a real Gitea, over HTTPS.

use std::fs;

use trueup::testing::Sandbox;

use crate::support::gitea::Gitea;
use crate::support::repository::GitSandbox;

#[test]
#[ignore = "needs gitea"]
fn a_private_repository_and_its_submodule_are_read_with_a_token_or_a_helper() {
    let gitea = Gitea::https();
    let (mut sandbox, library) = (Sandbox::with_jobs(&["a"]), Sandbox::with_jobs(&["b"]));
    let url = gitea.repository("jobs", true);
    gitea.repository("library", true);
    let trust = format!("http.sslCAInfo={}", gitea.authority.display());
    let push =
        |from: &Sandbox, name, refs| from.git(&["-c", &trust, "push", &gitea.push_url(name), refs]);
    push(&library, "library", "main");
    // No branch or tag leads to this commit, as when a review has not been merged.
    let pinned = library.add_jobs(&["c"]);
    push(&library, "library", "HEAD:refs/review/one");
    sandbox.pin("library", "../library.git", &pinned);
    push(&sandbox, "jobs", "main");
    let all = ["create a", "create b", "create c"];

    sandbox.set_env("TRUEUP_GIT_TOKEN", &gitea.token);
    sandbox.plan_json(&[&url]).exits(7).says("certificate").says("GIT_SSL_CAINFO");
    sandbox.set_env("GIT_SSL_CAINFO", &gitea.authority);
    assert_eq!(sandbox.changes(&[&url]), all);
    sandbox.set_env("TRUEUP_GIT_TOKEN", "wrong-token");
    sandbox.plan_json(&[&url]).exits(7).says("access was refused").never_says("wrong-token");

    sandbox.env.clear();
    sandbox.set_env("SSL_CERT_FILE", &gitea.authority);
    sandbox.plan_json(&[&gitea.push_url("jobs")]).exits(0).never_says(&gitea.token);
    sandbox.plan_json(&[&url]).exits(7).says("TRUEUP_GIT_TOKEN");
    fs::write(sandbox.path(".git-credentials"), gitea.push_url("jobs") + "\n").unwrap();
    sandbox.git(&["config", "--global", "credential.helper", "store"]);
    fs::remove_dir_all(sandbox.path(".cache")).unwrap();
    assert_eq!(sandbox.changes(&[&url]), all);
}
