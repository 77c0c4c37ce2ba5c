//! Data that earlier releases wrote opens completely, and data from a later release is left alone.
//!
//! A release that changes a stored format adds a sample, and never replaces one:
//! `TRUEUP_WRITE_SAMPLE=testdata/stored/data-folder-N.tar.gz cargo test --test main
//! stored_formats`.
//! The keys and the token in a sample were made for it, and guard nothing.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::Value;
use trueup::testing::{Cluster, Machine, until};

use crate::support::https::{HttpsClient, MachineCredentials};

const JOBS: [(&str, &str); 3] = [
    ("web", "update {\n min_healthy_time = \"100ms\"\n }"),
    ("once", "type = \"batch\""),
    ("yearly", "type = \"batch\"\n periodic {\n crons = [\"0 0 1 1 *\"]\n }"),
];
const SETTINGS: &str = "agent.hcl";

/// Archives the data folder of a server that has a snapshot and a log, a worker, a token, a
/// variable and three jobs. The archive also holds the jobs' source, the token, the certificate
/// authority and a saved snapshot.
fn write_sample(archive: &Path) {
    let mut cluster = Cluster::of(1, 1);
    let server = &cluster[0];
    server.ok(&["node", "disable", "m1"]);
    server.write("trueup.hcl", "name = \"sample\"\n");
    for (name, head) in JOBS {
        let script = if name == "web" { "echo started; exec sleep 7200" } else { "true" };
        let config =
            format!("config {{\n command = \"/bin/sh\"\n args = [\"-c\", \"{script}\"]\n }}");
        let restart = "restart {\n delay = \"100ms\"\n }";
        let group = format!(
            "group \"main\" {{\n {restart}\n task \"main\" {{\n driver = \"raw_exec\"\n {config}\n }}\n }}"
        );
        server.write(
            &format!("{name}.nomad.hcl"),
            &format!("job \"{name}\" {{\n {head}\n {group}\n}}\n"),
        );
    }
    server.ok(&["apply", "--local"]);
    (0..520).for_each(|nth| server.set_variable("counter", &nth.to_string()));
    server.set_variable("secret", "kept");
    server.write(".token", &server.token("read"));
    server.write(".authority", &server.ok(&["cluster", "ca"]).stdout);
    server.ok(&["cluster", "snapshot", "save", ".snapshot"]);
    server.ok(&["restart", "web"]);
    cluster.machines.iter_mut().for_each(Machine::kill);

    let mut tar =
        tar::Builder::new(GzEncoder::new(File::create(archive).unwrap(), Compression::best()));
    tar.mode(tar::HeaderMode::Deterministic);
    let root = cluster[0].path("");
    let mut paths = vec![cluster[0].repo.clone(), cluster[0].data_dir.clone()];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        }
        if (path.is_dir() || path.is_file()) && !path.ends_with(SETTINGS) {
            tar.append_path_with_name(&path, path.strip_prefix(&root).unwrap()).unwrap();
        }
    }
    tar.into_inner().unwrap().finish().unwrap();
}

fn samples() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/stored");
    let all = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    all.filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with("data-folder-"))
        .collect()
}

fn unpack(sample: &Path, machine: &Machine) {
    tar::Archive::new(GzDecoder::new(File::open(sample).unwrap()))
        .unpack(machine.path(""))
        .unwrap();
}

fn has_everything(machine: &Machine) {
    machine.ok(&["plan", "--local", "--detailed-exitcode"]);
    assert_eq!(
        (machine.variable("secret"), machine.variable("counter")),
        ("kept".into(), "519".into())
    );
    assert_eq!(
        machine
            .get("/v1/jobs")
            .as_array()
            .unwrap()
            .iter()
            .filter(|job| job["ID"] != "once" && job["ParentID"] == "")
            .count(),
        2
    );
    machine.ok(&["token", "list"]).says("read");
    until("the service runs", || {
        machine.run(&["exec", "web", "--", "true"]).code.eq(&0).then_some(())
    });
}

#[test]
fn every_releases_data_folder_and_snapshot_open_whole() {
    if let Some(archive) = std::env::var_os("TRUEUP_WRITE_SAMPLE") {
        write_sample(archive.as_ref());
    }
    assert!(!samples().is_empty());
    for sample in samples() {
        let mut cluster = Cluster::empty();
        unpack(&sample, cluster.add());
        let read = |name: &str| fs::read_to_string(cluster[0].repo.join(name)).unwrap();
        let client = HttpsClient::new(&read(".authority"), None, &read(".token"));
        cluster[0].ok(&["plan", "--local", "--detailed-exitcode"]);

        cluster[0].listen(&[]);
        has_everything(&cluster[0]);
        assert_eq!(client.status(&cluster[0], "GET", "/v1/allocations"), Some(200));
        cluster[0].ok(&["cluster", "status"]).says("worker");

        cluster[0].stop();
        cluster[0].ok(&["cluster", "snapshot", "restore", ".snapshot", "--yes"]);
        cluster[0].start(&[]);
        has_everything(&cluster[0]);
    }
}

#[test]
fn a_newer_membership_is_refused_and_left_untouched() {
    let mut cluster = Cluster::of(1, 0);
    cluster[0].stop();
    let mut membership = cluster[0].membership();
    membership["format"] = Value::from(2);
    fs::write(cluster[0].data_dir.join("member.json"), membership.to_string()).unwrap();
    let files =
        || ["member.json", "state.redb"].map(|it| fs::read(cluster[0].data_dir.join(it)).unwrap());
    let before = files();

    let refused = cluster[0].run(&["agent"]).says("use a newer trueup");

    assert!(refused.code != 0 && files() == before);
}
