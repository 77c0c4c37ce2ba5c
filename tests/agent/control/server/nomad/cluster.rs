//! Nomad's own command against a cluster of agents, and `trueup node` against a real Nomad.

use std::fs;

use trueup::testing::{
    Background, Cluster, Nomad, PrivateNetwork, nomad_command, preferring, until,
};

use crate::support::https::MachineCredentials;

#[test]
#[ignore = "needs nomad"]
fn nomads_command_lists_members_reads_remote_logs_and_drains() {
    let _network = PrivateNetwork::enter();
    let cluster = Cluster::of(2, 1);
    cluster.apply(0, "web", 1, &preferring("m2"));
    let (authority, token) = (cluster[0].path("ca.pem"), cluster[0].token("admin"));
    fs::write(&authority, cluster[0].ok(&["cluster", "ca"]).stdout).unwrap();
    let nomad = |words: &str| {
        let mut command = nomad_command(&cluster[0].repo);
        command.env("NOMAD_ADDR", format!("https://{}", cluster[1].address));
        command.env("NOMAD_CACERT", &authority).env("NOMAD_TOKEN", &token);
        Background::start(command.args(words.split(' '))).finish().exits(0)
    };
    let (allocation, node) = (cluster[0].running("web").remove(0), cluster[0].node("m2"));
    let (allocation, node) = (allocation["ID"].as_str().unwrap(), node["ID"].as_str().unwrap());

    nomad("server members").says("m1.global").says("alive").says("true");
    nomad("operator raft list-peers").says(&cluster[1].address).says("leader").says("follower");
    nomad(&format!("alloc logs {allocation}")).says("running on m2");
    nomad(&format!("alloc exec -i=false {allocation} printenv NOMAD_ALLOC_ID")).says(allocation);
    nomad(&format!("node status -stats {node}")).says("m2");
    nomad(&format!("node drain -enable -yes {node}")).says("Drain complete");
    assert_ne!(cluster.until_exactly(0, "web", 1), ["m2"]);
    assert_eq!(cluster[0].node("m2")["SchedulingEligibility"], "ineligible");
    until("the drain is over", || (cluster[0].node("m2")["Drain"] == false).then_some(()));
    nomad(&format!("node eligibility -enable {node}"));
    assert_eq!(cluster[0].node("m2")["SchedulingEligibility"], "eligible");
}

#[test]
#[ignore = "needs nomad"]
fn node_commands_work_on_nomad_and_cluster_commands_say_that_they_do_not() {
    let nomad = Nomad::dev();
    let (client, jobs) = (nomad.sandbox(), Cluster::empty());
    client.ok(&["apply", &jobs.declare("web", &jobs.job("web", 1, 1, ""))]);
    let node = client.ok(&["node", "list", "--format", "json"]).json()["nodes"][0].clone();
    let id = node["id"].as_str().unwrap();
    assert_eq!(node["allocation_count"], 1);
    client
        .ok(&["node", "status", id])
        .says("web.main[0]")
        .says("raw_exec")
        .says("16 of 1000000 MiB");

    client.ok(&["node", "drain", id, "--deadline", "0s"]).says("is drained");
    assert_eq!(jobs.processes("web").len(), 0);
    client.ok(&["node", "enable", id]);
    until("it runs again", || (jobs.processes("web").len() == 1).then_some(()));

    client.run(&["cluster", "invite"]).exits(3).says("not a trueup agent");
    client.ok(&["destroy", "--yes", &jobs.declare("web", &jobs.job("web", 1, 1, ""))]);
}
