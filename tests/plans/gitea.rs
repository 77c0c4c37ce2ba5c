//! Comments and statuses on a real Gitea.

use crate::forge_server::Gitea;
use crate::support::Sandbox;

#[test]
#[ignore = "needs gitea"]
fn a_pull_request_is_planned_against_its_base() {
    let (gitea, mut sandbox) = (Gitea::https(), Sandbox::new());
    sandbox.env.push(("GIT_SSL_CAINFO".into(), gitea.authority.to_str().unwrap().into()));
    gitea.repository("jobs", true);
    sandbox.commit("Start");
    sandbox.write("clock.nomad.hcl", include_str!("../../examples/hello/clock.nomad.hcl"));
    sandbox.commit("Add a clock");
    sandbox.git(&[
        "push",
        &gitea.push_url("jobs"),
        "HEAD~:refs/heads/main",
        "HEAD:refs/heads/clock",
    ]);
    assert_eq!(gitea.pull_request("jobs", "clock"), 1);
    sandbox.ok(&["plan", "--base", "HEAD~"]).says("+ create clock");
}
