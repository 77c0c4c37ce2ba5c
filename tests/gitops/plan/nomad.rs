//! Jobs that the embedded agent refuses, and that Nomad rewrites as it stores them. The server has
//! no client, so nothing runs.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixListener;

use trueup::testing::{Nomad, NomadKind, NomadOptions};

use crate::support::target::Target;

const JOBS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/nomad");
const SETTINGS: &str = r#"
region = "north"

vault {
  enabled = true
  default_identity {
    aud = ["vault.io"]
    ttl = "1h"
  }
}

consul {
  address          = "unix://SOCKET"
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
  service_identity {
    aud = ["consul.io"]
    ttl = "1h"
  }
  task_identity {
    aud = ["consul.io"]
    ttl = "1h"
  }
}
"#;

/// Fakes Consul, to which a Nomad server sends the configuration of each gateway.
fn fake_consul(listener: UnixListener) {
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]);
            let _ = stream.write_all(
                b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 4\r\n\r\ntrue",
            );
            let _ = stream.read_to_end(&mut Vec::new());
        }
    });
}

#[test]
#[ignore = "needs nomad"]
fn what_nomad_makes_of_a_job_is_no_change_and_hides_none() {
    let folder = tempfile::tempdir().unwrap();
    let consul = folder.path().join("consul.sock");
    fake_consul(UnixListener::bind(&consul).unwrap());
    let settings = SETTINGS.replace("SOCKET", consul.to_str().unwrap());
    let nomad = Nomad::start(NomadOptions {
        kind: NomadKind::ServerOnly,
        settings,
        ..NomadOptions::default()
    });
    let target = Target::on(&nomad);
    for file in fs::read_dir(JOBS).unwrap().flatten() {
        nomad.cli(&["job", "run", "-detach", file.path().to_str().unwrap()]).exits(0);
        fs::copy(file.path(), target.repo.join(file.file_name())).unwrap();
    }
    target.run(&["validate", "--embedded"]).exits(3);
    let changes =
        |flags: &[&str]| {
            let plan = target.ok(&[&["plan", "--format", "json"], flags].concat()).json();
            let fields = plan["changes"]
                .as_array()
                .unwrap()
                .iter()
                .flat_map(|it| it["fields"].as_array().unwrap());
            Vec::from_iter(fields.map(|it| {
                format!("{}: {} -> {}", it["field"].as_str().unwrap(), it["old"], it["new"])
            }))
        };
    assert_eq!(changes(&["--adopt"]), [""; 0]);
    target.ok(&["apply", "--adopt", "--detach"]);
    target.plan().exits(0);

    let edit = |file: &str, old, new| {
        target.write(
            file,
            &fs::read_to_string(target.repo.join(file)).unwrap().replacen(old, new, 1),
        );
    };
    edit("identities.nomad.hcl", "limit = 2", "limit = 3");
    edit("mesh.nomad.hcl", "memory = 48", "memory = 64");
    edit("scaled.nomad.hcl", "target = 70", "target = 80");
    edit("storage.nomad.hcl", "type = \"node\"", "type = \"node\"\nmount_dir = \"/socket\"");
    let changed = changes(&[]);
    let mut values: Vec<_> =
        changed.iter().map(|change| change.rsplit(": ").next().unwrap()).collect();
    values.sort();
    assert_eq!(
        values,
        [r#""/csi" -> "/socket""#, "2 -> 3", "48 -> 64", "70 -> 80"],
        "{changed:#?}"
    );
    target.ok(&["apply", "--detach"]);
    assert_eq!(changes(&[]), [""; 0]);
    let versions = ["gateways", "identities", "mesh", "nightly", "scaled", "storage"]
        .map(|job| target.version(job));
    assert_eq!(versions, [0, 1, 1, 0, 1, 1]);

    // Nomad would forward the job to that region, where this run cannot see it.
    let visitor = target.service("visitor", "up");
    target.put(&visitor.head("region = \"south\""));
    target.run(&["plan"]).exits(3).says("its region is south, and the target's is north");
    target.put(&visitor.head("region = \"north\""));
    target.ok(&["plan"]);
    Target::on(&nomad)
        .with_env("NOMAD_REGION", "south")
        .run(&["status"])
        .exits(3)
        .says("No path to region");
}
