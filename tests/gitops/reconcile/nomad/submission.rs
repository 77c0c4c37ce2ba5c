//! The source that Nomad's UI shows for a job.

use trueup::testing::Nomad;

use crate::support::target::Target;

#[test]
#[ignore = "needs nomad"]
fn each_version_has_its_own_source_without_a_secret() {
    let nomad = Nomad::dev();
    let target = Target::on(&nomad);
    let job = target
        .service("web", "up")
        .group("count = 0")
        .task("meta {\nA = var.licence\nB = var.tag\nDB_PASSWORD = \"written-in-the-file\"\n}");
    target.write(
        "web.nomad.hcl",
        &format!("variable \"licence\" {{}}\nvariable \"tag\" {{}}\n{}", job.text()),
    );
    for version in 0..2 {
        target.write("trueup.hcl", &format!("sensitive = [\"licence\"]\njob \"web\" {{ vars = {{ tag = \"release-{version}\" }} }}\n"));
        target.ok(&["apply", "--var", "licence=given-by-a-flag"]);
        let shown = target.get(&format!("/v1/job/web/submission?version={version}")).to_string();
        assert!(
            shown.contains("var.tag") && shown.contains(&format!("release-{version}")),
            "{shown}"
        );
        assert!(
            !shown.contains("given-by-a-flag") && !shown.contains("written-in-the-file"),
            "{shown}"
        );
    }
}
