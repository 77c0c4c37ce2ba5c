//! Runs the scripts of the pipelines that `init --ci` writes, with a folder in the place of a release.

use trueup::testing::{Background, CommandOutput, Sandbox, binary};
use yaml_rust2::{Yaml, YamlLoader};

use super::fake::{FakeForge, ForgeKind};
use super::github_and_gitlab::in_a_pipeline;
use crate::support::images::{Checkout, idle};
use crate::support::shop::{batch, shop};
use crate::support::web_server::WebServer;

const KINDS: [(ForgeKind, &str); 2] =
    [(ForgeKind::GitHub, "github"), (ForgeKind::GitLab, "gitlab")];

fn runner(kind: ForgeKind, host: &str) -> (Sandbox, FakeForge) {
    let mut sandbox = shop();
    let forge = in_a_pipeline(&mut sandbox, kind);
    sandbox.ok(&["init", "--ci", host]);
    let (remote, base) = (sandbox.publish(), sandbox.git(&["rev-parse", "HEAD"]));
    sandbox.git(&["fetch", "origin"]);
    sandbox.write(
        "../release/trueup-linux-x86_64",
        &format!("#!/bin/sh\nexec '{}' \"$@\"\n", binary()),
    );
    let (release, repo) = (sandbox.path("release"), sandbox.repo.clone());
    let release = release.to_str().unwrap();
    for (name, value) in [
        ("TRUEUP_RELEASE_URL", &*format!("file://{release}")),
        ("TRUEUP_ADDR", "local"),
        ("CI", "true"),
        ("CI_PROJECT_DIR", repo.to_str().unwrap()),
        ("CI_PROJECT_URL", remote.trim_end_matches(".git")),
        ("CI_REPOSITORY_URL", &format!("file://{remote}")),
        ("CI_MERGE_REQUEST_DIFF_BASE_SHA", &base),
        ("TRUEUP_IMAGES_TOKEN", super::fake::TOKEN),
        ("GITHUB_BASE_REF", "main"),
        ("GITHUB_PATH", &format!("{release}/path")),
        ("NUMBER", "7"),
        ("TMPDIR", release),
    ] {
        sandbox.set_env(name, value);
    }
    (sandbox, forge)
}

fn read(sandbox: &Sandbox, path: &str) -> Yaml {
    YamlLoader::load_from_str(&sandbox.read(path)).unwrap().remove(0)
}

/// Runs every step of some jobs, whatever its condition: those of one of GitHub's workflows, or of GitLab's file.
fn run(
    sandbox: &Sandbox,
    kind: ForgeKind,
    (workflow, on_github): (&str, &[&str]),
    on_gitlab: &[&str],
) -> CommandOutput {
    let mut script = "(cd ../release; sha256sum trueup* > SHA256SUMS)\n".to_owned();
    if kind == ForgeKind::GitHub {
        let file = read(sandbox, &format!(".github/workflows/{workflow}"));
        let steps = on_github.iter().flat_map(|&job| file["jobs"][job]["steps"].clone());
        for step in steps.filter_map(|step| step["run"].clone().into_string()) {
            script += &format!(
                "(RUNNER_TEMP=$(mktemp -d)\n{step}\n)\nPATH=$(tail -1 \"$GITHUB_PATH\"):$PATH\n"
            );
        }
    } else {
        let file = read(sandbox, ".gitlab-ci.yml");
        let scripts = on_gitlab.iter().flat_map(|&job| file[job]["script"].clone());
        script.extend(
            file[".trueup"]["before_script"]
                .clone()
                .into_iter()
                .chain(scripts)
                .map(|it| it.into_string().unwrap() + "\n"),
        );
    }
    Background::start(sandbox.program("bash").args(["-ec", &script])).finish().exits(0)
}

#[test]
fn they_install_plan_and_apply() {
    for (kind, host) in KINDS {
        let (sandbox, forge) = runner(kind, host);
        sandbox.write("once.nomad.hcl", &batch("once", "true", ""));
        sandbox.commit("Add a job");
        let result = run(
            &sandbox,
            kind,
            ("trueup.yml", &["plan", "apply"]),
            &["plan", "plan a fork", "apply"],
        );
        result
            .says("x86_64: OK")
            .says("created the comment")
            .says("comparing with")
            .says("Done: 1 job.");
        assert_eq!(forge.repository().comments.len(), 1);
    }
}

#[test]
fn they_run_previews_for_no_fork_and_propose_images_on_a_schedule() {
    for (kind, host) in KINDS {
        let ((sandbox, forge), registry) = (runner(kind, host), WebServer::start());
        registry.serve("/v2/web/tags/list", r#"{"tags": ["1.0", "1.1"]}"#);
        sandbox.write("trueup.hcl", "name = \"shop\"\nenvironment \"pr-*\" {\npreview {}\n}\n");
        sandbox.write(
            "web.nomad.hcl",
            &idle("web", "", &format!("127.0.0.1:{}/web:1.0", registry.port), ""),
        );
        sandbox.commit("Add a job");
        sandbox.git(&["push", "origin", "main"]);
        let previews = run(
            &sandbox,
            kind,
            ("trueup-previews.yml", &["preview"]),
            &["preview", "destroy the preview"],
        );
        previews.says("pr-7 is ready").says("pr-7 is removed");
        run(&sandbox, kind, ("trueup-images.yml", &["images"]), &["images"]).says("opened");
        assert_eq!(forge.repository().pulls.len(), 1);

        let has =
            |value: &Yaml, text: &str| assert!(value.as_str().unwrap().contains(text), "{value:?}");
        if kind == ForgeKind::GitHub {
            let file = read(&sandbox, ".github/workflows/trueup-previews.yml");
            has(
                &file["jobs"]["preview"]["if"],
                "&& github.event.pull_request.head.repo.full_name == github.repository",
            );
            has(
                &read(&sandbox, ".github/workflows/trueup-images.yml")["on"]["schedule"][0]["cron"],
                "*",
            );
        } else {
            let file = read(&sandbox, ".gitlab-ci.yml");
            for job in ["preview", "destroy the preview"] {
                has(
                    &file[job]["rules"][0]["if"],
                    "&& $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_MERGE_REQUEST_PROJECT_ID",
                );
            }
            has(&file["images"]["rules"][0]["if"], "== \"schedule\"");
        }
    }
}
