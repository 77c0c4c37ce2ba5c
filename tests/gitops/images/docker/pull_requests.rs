//! `images --pull-request`: one history on a real Gitea, and on stand-ins for GitHub and GitLab.

use serde_json::{Value, json};
use trueup::testing::Sandbox;

use super::registry_with;
use crate::gitops::forge::fake::{FakeForge, ForgeKind};
use crate::gitops::forge::github_and_gitlab::in_a_pipeline;
use crate::support::images::{Checkout, tagged};
use crate::support::registry::Registry;

const PROPOSE: &[&str] = &["images", "--pull-request"];

/// `open` lists the title and the body of each open pull request, and `close` closes one by its number.
fn follow_two_images(sandbox: &Sandbox, open: &dyn Fn() -> Vec<[String; 2]>, close: &dyn Fn(u64)) {
    let (registry, host) = registry_with(&[("web", "1.0 1.1"), ("api", "1.0")]);
    ["web", "api"].iter().for_each(|it| {
        sandbox.write(&format!("{it}.nomad.hcl"), &tagged(it, &format!("{host}/{it}"), "1.0"))
    });
    let push = |subject| {
        sandbox.commit(subject);
        sandbox.git(&["push", "origin", "main"]);
    };
    push("Add the jobs");
    let titles = || Vec::from_iter(open().iter().map(|it| it[0].replace(&format!("{host}/"), "")));
    let branches = || sandbox.git(&["ls-remote", "origin", "refs/heads/trueup/*"]);
    let newest = || branches().split_whitespace().next().unwrap().to_owned();

    sandbox.ok(PROPOSE).says("web: opened");
    assert_eq!(titles(), ["Update web to 1.1"]);
    assert!(
        open()[0][1].contains("Plan: 1 to") && open()[0][1].contains("web:1.1"),
        "{:?}",
        open()
    );
    assert_eq!(sandbox.git(&["status", "--short"]), "");
    let before = (branches(), open());
    push("Something else");
    sandbox.ok(PROPOSE).says("is open already");
    assert_eq!((branches(), open()), before);

    registry.tag("web", "1.2", "");
    sandbox.ok(PROPOSE).says("web: updated");
    assert_eq!(titles(), ["Update web to 1.2"]);
    close(1);
    sandbox.ok(PROPOSE).says("1.2 is not proposed, because somebody has closed");
    assert_eq!(titles(), [""; 0]);

    registry.tag("web", "1.3", "");
    sandbox.ok(PROPOSE).says("web: opened");
    sandbox.ok(&["set", "web", "tag=1.3", "--push"]);
    sandbox.ok(PROPOSE).says("not needed any more");
    assert_eq!((titles(), branches()), (vec![], String::new()));
    sandbox.git(&["revert", "--no-edit", "HEAD"]);
    push("Later");
    sandbox.ok(PROPOSE).says("1.3 is not proposed, because it was reverted");

    registry.tag("api", "1.1", "");
    sandbox.ok(PROPOSE).says("api: opened");
    let (branch, own) = (branches().split_whitespace().nth(1).unwrap().to_owned(), newest());
    let theirs =
        sandbox.git(&["commit-tree", "-p", &own, "-m", "Mine", &format!("{own}^{{tree}}")]);
    sandbox.git(&["push", "origin", &format!("{theirs}:{branch}")]);
    registry.tag("api", "1.2", "");
    sandbox.ok(PROPOSE).says("somebody has pushed");
    assert_eq!((titles(), newest()), (vec!["Update api to 1.1".to_owned()], theirs));

    drop::<Registry>(registry);
    sandbox.run(PROPOSE).exits(7);
    assert_eq!(titles().len(), 1);
}

fn title_and_body(it: &Value) -> [String; 2] {
    [it["title"].as_str(), it["body"].as_str().or(it["description"].as_str())]
        .map(|it| it.unwrap().to_owned())
}

fn with_fake(kind: ForgeKind) -> (Sandbox, FakeForge) {
    let mut sandbox = Sandbox::new();
    let forge = in_a_pipeline(&mut sandbox, kind);
    sandbox.publish();
    (sandbox, forge)
}

#[test]
#[ignore = "needs docker"]
fn github_and_gitlab_get_one_pull_request_for_each_image() {
    for kind in [ForgeKind::GitHub, ForgeKind::GitLab] {
        let (sandbox, forge) = with_fake(kind);
        let open = || {
            Vec::from_iter(
                forge
                    .repository()
                    .pulls
                    .iter()
                    .filter(|it| it["state"] != "closed")
                    .map(title_and_body),
            )
        };
        follow_two_images(&sandbox, &open, &|number| {
            forge.repository().pulls[number as usize - 1]["state"] = "closed".into()
        });
    }
}

#[test]
#[ignore = "needs docker"]
fn a_version_that_has_failed_in_staging_is_not_proposed_for_production() {
    let ((sandbox, forge), mut registry) = (with_fake(ForgeKind::GitHub), Registry::start());
    registry.push("1.0", "good");
    registry.push("1.1", "bad");
    let job = trueup::testing::jobs::crashing("web").image(&registry.name("${var.tag}")).text();
    sandbox.write("web.nomad.hcl", &format!("variable \"tag\" {{ default = \"1.0\" }}\n{job}"));
    sandbox.write("trueup.hcl", "environment \"prod\" {}\nenvironment \"staging\" {\nnamespace = \"staging\"\nvars = { tag = \"1.1\" }\n}\n");
    sandbox.commit("Try 1.1");
    sandbox.git(&["push", "origin", "main"]);
    sandbox.run(&["apply", "--local", "--env", "staging"]).exits(5);
    sandbox
        .ok(&[PROPOSE, &["--local"]].concat())
        .says("1.1 is not proposed, because it has failed in staging/web");
    sandbox
        .ok(&[PROPOSE, &["--local", "--env", "prod"]].concat())
        .says("it has failed in staging/web");
    assert!(forge.repository().pulls.is_empty());

    sandbox.write("web.nomad.hcl", &format!("variable \"tag\" {{ default = \"1.0.0\" }}\n{job}"));
    sandbox.write("trueup.hcl", "environment \"prod\" {}\n");
    ["1.0.0", "1.1.0", "1.2.0"].iter().for_each(|it| drop(registry.push(it, "good")));
    sandbox.commit("Start again");
    sandbox.ok(&["set", "web", "tag=1.2.0", "--commit"]);
    sandbox.ok(&["set", "web", "tag=1.0.0", "--push"]).says("Pushed 2 commits of yours");
    sandbox
        .ok(&[PROPOSE, &["--env", "prod"]].concat())
        .says("1.2.0 is not proposed")
        .says("opened");
    assert!(title_and_body(&forge.repository().pulls[0])[0].ends_with("to 1.1.0 in prod"));
}

mod gitea {
    use super::*;
    use crate::support::gitea::Gitea;

    #[test]
    #[ignore = "needs docker and gitea"]
    fn gitea_gets_one_pull_request_for_each_image() {
        let (gitea, mut sandbox) = (Gitea::https(), Sandbox::new());
        gitea.host(&mut sandbox);
        let open = || {
            Vec::from_iter(
                gitea
                    .get("/repos/ops/jobs/pulls?state=open")
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(title_and_body),
            )
        };
        let close = |number| {
            let closed = gitea.api(
                "PATCH",
                &format!("/repos/ops/jobs/pulls/{number}"),
                &json!({"state": "closed"}),
            );
            gitea.api(
                "DELETE",
                &format!("/repos/ops/jobs/branches/{}", closed["head"]["ref"].as_str().unwrap()),
                &Value::Null,
            );
        };
        follow_two_images(&sandbox, &open, &close);
    }
}
