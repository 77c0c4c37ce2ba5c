//! Listing and writing, with Docker's own registry.

mod pull_requests;

use base64::Engine;
use serde_json::json;
use trueup::testing::Sandbox;

use super::{JSON, rows};
use crate::support::images::{Checkout, idle, tagged};
use crate::support::registry::{LOGIN, Registry};

/// Returns the registry, and its host.
fn registry_with(tags: &[(&str, &str)]) -> (Registry, String) {
    let registry = Registry::start();
    for (repository, tags) in tags {
        tags.split(' ').for_each(|tag| drop(registry.tag(repository, tag, tag)));
    }
    let host = registry.proxy.address.to_string();
    (registry, host)
}

#[test]
#[ignore = "needs docker"]
fn a_tag_is_changed_where_it_is_written_and_what_cannot_be_traced_is_named() {
    let names =
        ["plain", "default", "local", "file", "json", "block", "map", "template", "given", "read"];
    let (_registry, host) =
        registry_with(&names.map(|it| (it, "1.4-alpine 1.5-alpine 1.6 2.0-alpine")));
    let mut sandbox = Sandbox::new();
    let job = |name: &str, head: &str, tag: &str| {
        (
            format!("{name}.nomad.hcl"),
            idle(name, head, &format!("{host}/{name}:{tag}"), "env { OTHER = \"1.4-alpine\" }"),
        )
    };
    let declared = "variable \"tag\" { default = \"1.4-alpine\" }";
    let files = |new: &str| {
        let settings = format!(
            "job \"file\" {{ var_files = [\"file.vars\"] }}\njob \"json\" {{ var_files = [\"json.json\"] }}\n\
             job \"block\" {{ vars = {{ tag = \"{new}-alpine\" }} }}\n\
             job \"template\" {{\n templatefile = \"job.tpl\"\n vars = {{ version = \"{new}\" }}\n}}\n"
        );
        vec![
            job("plain", "# was 1.4-alpine", &format!("{new}-alpine")),
            job("default", &format!("variable \"v\" {{ default = \"{new}\" }}"), "${var.v}-alpine"),
            job(
                "local",
                &format!(
                    "locals {{\n a = \"{new}\"\n b = format(\"%s-%s\", local.a, \"alpine\")\n}}"
                ),
                "${local.b}",
            ),
            job(
                "map",
                &format!(
                    "variable \"all\" {{ default = {{ a = \"1.4-alpine\", b = \"{new}-alpine\" }} }}"
                ),
                "${var.all.b}",
            ),
            job("file", declared, "${var.tag}"),
            job("json", declared, "${var.tag}"),
            job("block", declared, "${var.tag}"),
            job("given", "variable \"given\" { default = \"1.4-alpine\" }", "${var.given}"),
            job("read", "", "${file(\"version\")}"),
            job("node", "", "${meta.tag}"),
            job("floating", "", "stable"),
            ("job.tpl".into(), job("template", "", "${version}-alpine").1),
            ("version".into(), "1.4-alpine".into()),
            ("file.vars".into(), format!("# 1.4-alpine\r\ntag = \"{new}-alpine\"\r\n")),
            ("json.json".into(), format!("{{\"tag\":\"{new}-alpine\"}}")),
            ("trueup.hcl".into(), settings),
        ]
    };
    files("1.4").iter().for_each(|(path, text)| sandbox.write(path, text));
    sandbox.set_env("NOMAD_VAR_given", "1.4-alpine");

    let listed = sandbox.run(&[JSON, &["--detailed-exitcode"]].concat()).exits(2);
    let state = |name| if ["given", "read"].contains(&name) { "untraced" } else { "outdated" };
    let mut wanted = names.map(|it| format!("{it} 1.4-alpine 1.5-alpine {}", state(it))).to_vec();
    wanted.extend(["floating stable stable skipped".into(), "node ${meta.tag} ? untraced".into()]);
    wanted.sort();
    assert_eq!(rows(&listed), wanted);
    assert_eq!(
        (&listed.json()["format_version"], &listed.json()["images"][0]["jobs"]),
        (&json!(1), &json!(["block"]))
    );

    sandbox
        .ok(&["images", "--write"])
        .says("file.vars:2")
        .says("Updated 8 images in 7 files")
        .says("gives read this version");
    files("1.5").iter().for_each(|(path, text)| assert_eq!(sandbox.read(path), *text));
    sandbox.ok(&["images", "--write"]).says("Updated 0 images");
}

#[test]
#[ignore = "needs docker"]
fn policies_choose_the_tag_and_a_pin_follows_its_digest() {
    let (registry, host) = registry_with(&[
        ("range", "1.4.0 1.4.7 1.5.0"),
        ("build", "main-9 main-10 dev-11"),
        ("pinned", "latest"),
        ("both", "1.0"),
    ]);
    let (old, new) = (registry.tag("both", "1.0", "1.0"), registry.tag("both", "1.1", "1.1"));
    let sandbox = Sandbox::new();
    let both = format!(":1.0@{old}");
    for (name, version) in [
        ("range", ":1.4.0"),
        ("build", ":main-9"),
        ("pinned", ""),
        ("both", &both),
        ("own", ":1.0"),
    ] {
        sandbox.write(
            &format!("{name}.nomad.hcl"),
            &idle(name, "", &format!("{host}/{name}{version}"), ""),
        );
    }
    let policies = [
        ("range", "range = \"~1.4\""),
        ("build", "pattern = \"^main-\""),
        ("pinned", "pin = true"),
        ("own", "ignore = true"),
    ];
    let settings = String::from_iter(
        policies.map(|(name, it)| format!("image \"{host}/{name}\" {{ {it} }}\n")),
    );
    sandbox.write("trueup.hcl", &settings);
    for content in ["first", "second"] {
        let digest = registry.tag("pinned", "latest", content);
        sandbox.ok(&["images", "--write"]);
        assert!(sandbox.read("pinned.nomad.hcl").contains(&format!("/pinned:latest@{digest}\"")));
    }
    for (name, version) in
        [("range", "1.4.7"), ("build", "main-10"), ("both", &format!("1.1@{new}"))]
    {
        assert!(
            sandbox.read(&format!("{name}.nomad.hcl")).contains(&format!("/{name}:{version}\""))
        );
    }
    sandbox.ok(&["images", "--detailed-exitcode"]);
    let log = registry.requests();
    let asked = |method: &str| {
        log.lines()
            .any(|it| it.contains(&format!("method={method} ")) && it.contains("/manifests/"))
    };
    assert!(asked("HEAD") && !asked("GET"), "{log}");

    sandbox.write("trueup.hcl", &settings.replace("^main-", "^mian-"));
    sandbox.ok(&["images"]).says("allows neither its tag nor a later one");
    sandbox.write("trueup.hcl", &settings.replace("/range", "/rnage"));
    sandbox.run(&["images", "--write"]).exits(3).says("this policy has no effect");
    assert!(sandbox.read("range.nomad.hcl").contains(":1.4.7"));
}

#[test]
#[ignore = "needs docker"]
fn a_shared_tag_moves_only_if_all_that_share_it_may() {
    let (registry, host) = registry_with(&[("web", "1.0 1.1"), ("api", "1.0")]);
    let sandbox = Sandbox::new();
    ["web", "api"].iter().for_each(|it| {
        sandbox.write(&format!("{it}.nomad.hcl"), &tagged(it, &format!("{host}/{it}"), "1.0"))
    });
    let settings = "environment \"a\" { vars = { tag = \"1.0\" } }\nenvironment \"b\" {}\nenvironment \"c\" {}\n";
    sandbox.write("trueup.hcl", settings);
    sandbox
        .ok(&["images", "--write", "--env", "a"])
        .says("shares its tag with api in a")
        .says("Updated 0");
    sandbox
        .ok(&["images", "--write", "--env", "b"])
        .says("shares its tag with web in c")
        .says("Updated 0");
    registry.tag("api", "1.1", "");
    sandbox.ok(&["images", "--write", "--env", "a"]).says("Updated 2 images in 1 file");
    assert_eq!(sandbox.read("trueup.hcl"), settings.replace("1.0", "1.1"));

    sandbox.remove("api.nomad.hcl");
    sandbox.write("shared.hcl", "tag = \"1.0\"");
    sandbox.write("team/trueup.hcl", "job \"web\" { var_files = [\"../shared.hcl\"] }");
    sandbox.write("team/web.nomad.hcl", &sandbox.read("web.nomad.hcl"));
    sandbox.commit("Share a file");
    sandbox.ok(&["images", "--write", "team"]).says("in this folder").says("Updated 0");
    std::fs::remove_dir_all(sandbox.repo.join("team")).unwrap();
    sandbox.remove("shared.hcl");
    sandbox.write("trueup.hcl", &format!("image \"{host}/web\" {{ pin = true }}"));
    let shown = idle(
        "web",
        "variable \"tag\" { default = \"1.1\" }",
        &format!("{host}/web:${{var.tag}}"),
        "env { VERSION = var.tag }",
    );
    sandbox.write("web.nomad.hcl", &shown);
    sandbox.ok(&["images", "--write"]).says("for more than an image");
    assert_eq!(sandbox.read("web.nomad.hcl"), shown);
}

#[test]
#[ignore = "needs docker"]
fn it_logs_in_as_docker_would() {
    let (registry, mut sandbox) = (Registry::start_with_login(), Sandbox::new());
    let host = registry.proxy.address.to_string();
    ["1.0", "1.1"].iter().for_each(|it| drop(registry.tag("web", it, it)));
    sandbox.write("web.nomad.hcl", &tagged("web", &format!("{host}/web"), "1.0"));
    sandbox.write("trueup.hcl", &format!("image \"{host}/web\" {{ pin = true }}"));
    sandbox.run(&["images"]).exits(7).says("docker login").never_says("up to date");

    let auth = base64::engine::general_purpose::STANDARD.encode(format!("{}:{}", LOGIN.0, LOGIN.1));
    sandbox.write("../.docker/config.json", &json!({"auths": {&host: {"auth": auth}}}).to_string());
    sandbox.ok(&["images"]).says("1.1@sha256:");

    let reply = json!({"Username": LOGIN.0, "Secret": LOGIN.1});
    sandbox.write("../bin/docker-credential-ours", &format!("#!/bin/sh\necho '{reply}'\n"));
    trueup::testing::output_of(
        sandbox.program("chmod").args(["+x", "../bin/docker-credential-ours"]),
    );
    sandbox.write("../.docker/config.json", &json!({"credHelpers": {&host: "ours"}}).to_string());
    sandbox.set_env(
        "PATH",
        format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap()),
    );
    sandbox.ok(&["images"]).says("1.1@sha256:").never_says(LOGIN.1);
}
