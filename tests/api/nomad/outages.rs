//! The client when Nomad restarts, or reaches its limit on connections.

use std::fs;

use serde_json::json;
use trueup::testing::{Nomad, until};

use crate::support::target::Target;

#[test]
#[ignore = "needs nomad"]
fn a_wait_rides_out_a_restart_and_its_election() {
    let mut nomad = Nomad::durable();
    let (sandbox, target) = (nomad.sandbox(), Target::on(&nomad));
    let (signal_file, notes) = (sandbox.path("go"), sandbox.path("notes"));
    let job = target.batch(
        "slow",
        &format!("echo ran >>{notes:?}; until test -e {signal_file:?}; do sleep 0.1; done"),
    );
    drop(target);
    sandbox.write("slow.nomad.hcl", &job.text());
    let apply = sandbox.spawn(&["apply"]);
    until("the task runs", || {
        (nomad.get("/v1/job/slow/allocations")[0]["ClientStatus"] == "running").then_some(())
    });
    apply.until_it_says("0/1 succeeded");
    nomad.kill();
    apply.until_it_says("cannot reach");
    nomad.start_again();
    fs::write(signal_file, "").unwrap();
    apply.finish().exits(0).says("Done: 1 job.");
    assert_eq!(fs::read_to_string(notes).unwrap(), "ran\n");
}

#[test]
#[ignore = "needs nomad"]
fn a_rejection_that_quotes_the_words_of_an_outage_is_still_a_rejection() {
    let nomad = Nomad::server_only();
    let target = Target::on(&nomad);
    target.apply(&target.batch("backup", "true").head("parameterized {}")).exits(0);
    for key in ["keyring", "EOF", "No cluster leader", "Permission denied", "enforcing version"] {
        target.run(&["run", "backup", "--meta", &format!("{key}=x")]).exits(3).says(key);
    }
}

fn has_refused_a_connection(nomad: &Nomad) -> bool {
    let log = fs::read_to_string(nomad.folder().join("nomad.log")).unwrap();
    log.to_lowercase().contains("too many concurrent connections")
}

#[test]
#[ignore = "needs nomad"]
fn waiting_for_many_jobs_stays_under_the_connection_limit() {
    let nomad = Nomad::server_only();
    let target = Target::on(&nomad);
    let text = target.service("NAME", "up").text();
    (0..60).for_each(|nth| {
        target.write(&format!("{nth}.nomad.hcl"), &text.replace("NAME", &format!("job-{nth}")))
    });
    let applied = target.run(&["apply", "--placement-timeout", "2s"]).exits(4);
    assert_eq!(
        applied.stdout.matches("cannot be placed: no node").count(),
        60,
        "{}",
        applied.stdout
    );
    assert!(!has_refused_a_connection(&nomad));
    assert_ne!(nomad.get("/v1/jobs"), json!([]));

    // Reaching the limit on purpose shows that the log would have reported it.
    let address = nomad.address.trim_start_matches("http://");
    let _crowd: Vec<_> = (0..110).map(|_| std::net::TcpStream::connect(address).unwrap()).collect();
    until("Nomad logs a refusal", || has_refused_a_connection(&nomad).then_some(()));
}

#[test]
#[ignore = "needs nomad"]
fn a_read_over_tls_outlasts_a_crowd_at_the_connection_limit() {
    let nomad = Nomad::secured();
    let sandbox = nomad.sandbox();
    let address = nomad.address.trim_start_matches("https://");
    let crowd: Vec<_> = (0..100).map(|_| std::net::TcpStream::connect(address).unwrap()).collect();

    let status = sandbox.spawn(&["status"]);
    until("Nomad refuses it", || has_refused_a_connection(&nomad).then_some(()));
    drop(crowd);

    status.finish().exits(0);
}
