//! What a token, a certificate, or the lack of either, gives access to.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use rcgen::{CertificateParams, DnType, Issuer, KeyPair};
use serde_json::{Value, json};
use trueup::testing::{Cluster, ONE_ON_EACH, exchange, preferring, until};

use crate::support::https::outsider;
use crate::support::https::{HttpsClient, Identity, MachineCredentials};

const MEMBER_ROUTES: &str = "/v1/trueup/member/";

/// Finds every route in the agent's source, so that a new one is tested without being listed here.
pub fn routes() -> BTreeSet<String> {
    fn gather(path: &Path, found: &mut BTreeSet<String>) {
        if path.is_dir() {
            return fs::read_dir(path).unwrap().for_each(|it| gather(&it.unwrap().path(), found));
        }
        if path.extension().is_none_or(|it| it != "rs") {
            return;
        }
        let text = fs::read_to_string(path).unwrap();
        let literals = text
            .split(".route(")
            .skip(1)
            .filter_map(|call| call.trim_start().strip_prefix('"')?.split('"').next());
        for route in literals.filter(|route| route.starts_with("/v1/")) {
            let parts = route.split('/').map(|part| if part.starts_with('{') { "x" } else { part });
            found.insert(parts.collect::<Vec<_>>().join("/"));
        }
    }
    let mut found = BTreeSet::new();
    gather(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/agent"), &mut found);
    assert!(found.len() > 60, "{found:?}");
    // The count alone would not show that a whole family of routes is missing.
    for family in
        [MEMBER_ROUTES, "/v1/trueup/agent/", "/v1/trueup/token", "/v1/client/", "/v1/var/"]
    {
        assert!(found.iter().any(|route| route.starts_with(family)), "no {family} in {found:?}");
    }
    found
}

/// Makes a key, and has it certified by an authority that has the same name as the cluster's.
fn certified_by(authority: &KeyPair) -> Identity {
    let mut named = CertificateParams::default();
    named.distinguished_name.push(DnType::CommonName, "trueup cluster authority");
    let (key, names) =
        (KeyPair::generate().unwrap(), ["member.trueup".to_owned(), "server.trueup".to_owned()]);
    let certificate =
        CertificateParams::new(names).unwrap().signed_by(&key, &Issuer::new(named, authority));
    Identity(certificate.unwrap().pem(), key.serialize_pem())
}

#[test]
fn every_route_refuses_no_token_a_wrong_role_and_a_foreign_certificate() {
    let cluster = Cluster::of(1, 1);
    let (server, worker) = (&cluster[0], &cluster[1]);
    let authority = server.ok(&["cluster", "ca"]).stdout;
    let with = |token: &str| HttpsClient::new(&authority, None, token);
    let (nobody, guesser) = (with(""), with("trueup_0000"));
    let [plan, read, deploy, admin] =
        ["plan", "read", "deploy", "admin"].map(|role| with(&server.token(role)));
    let foreign = certified_by(&KeyPair::generate().unwrap());
    let foreign = HttpsClient::new(&authority, Some(&foreign), &server.token("admin"));
    let member = HttpsClient::new(&authority, Some(&worker.identity()), "");
    let refused = |who: &HttpsClient, method, route: &str| {
        matches!(who.status(server, method, route), Some(403 | 405))
    };

    for route in routes().iter().filter(|route| !route.ends_with("/join")) {
        let is_read_only = ["/plan", "/parse", "/validate/job", "/search", "/job-views"]
            .iter()
            .any(|it| route.ends_with(it));
        let is_admins = [
            "/token",
            "/snapshot",
            "/invitations",
            "/cluster/member/",
            "/drain",
            "/eligibility",
            "/release",
        ];
        let is_private = [
            "/var/",
            "/logs/",
            "/exec",
            "/fs/",
            "/submission",
            "/event/",
            "/versions",
            "/allocation",
            "/job-views",
        ];
        let is_hidden = route.starts_with(MEMBER_ROUTES) || route.starts_with("/v1/trueup/agent/");
        assert_eq!(foreign.status(server, "GET", route), None, "{route}");
        assert_eq!(guesser.status(server, "GET", route), Some(403), "{route}");
        if is_private.iter().any(|it| route.contains(it)) {
            assert!(["GET", "POST"].iter().all(|it| refused(&plan, it, route)), "{route}");
        }
        let needs_admin = is_hidden || is_admins.iter().any(|it| route.contains(it));
        let is_allowed = |method| deploy.status(server, method, route).is_some_and(|it| it != 403);
        let has_rule = || ["GET", "POST"].into_iter().any(is_allowed);
        assert!(
            needs_admin || route.ends_with("/stream") || has_rule(),
            "no role is given {route}"
        );
        for method in ["GET", "POST", "DELETE"] {
            let what = format!("{method} {route}");
            assert_eq!(nobody.status(server, method, route), Some(403), "{what}");
            assert!(route.ends_with("/member/node") || refused(&member, method, route), "{what}");
            if is_hidden {
                assert_eq!(admin.status(server, method, route), Some(404), "{what}");
            } else if needs_admin {
                assert_eq!(deploy.status(server, method, route), Some(403), "{what}");
            } else if method != "GET" && !is_read_only {
                assert!(refused(&read, method, route) && refused(&plan, method, route), "{what}");
            }
        }
        assert_eq!(admin.status(worker, "GET", route), Some(403), "{route}");
    }
    for route in [
        "/v1/var/x",
        "/v1/vars?items=true",
        "/v1/vars?prefix=trueup&items=true",
        "/v1/client/allocation/x/exec",
    ] {
        assert_eq!(read.status(server, "GET", route), Some(403), "{route}");
    }
    assert_eq!(plan.status(server, "GET", "/v1/jobs"), Some(200));
    assert_eq!(read.status(server, "GET", "/v1/allocations"), Some(200));
    assert_eq!(deploy.status(server, "PUT", "/v1/system/gc"), Some(200));
    assert_eq!(admin.status(server, "GET", "/v1/trueup/tokens"), Some(200));
    assert_eq!(nobody.status(server, "GET", "/.well-known/jwks.json"), Some(200));
    let plain =
        exchange(std::net::TcpStream::connect(&server.address).unwrap(), "GET", "/v1/jobs", "");
    assert_eq!(plain.unwrap().0, 400);
}

#[test]
fn a_pull_requests_token_plans_and_learns_no_secret() {
    let cluster = Cluster::of(2, 0);
    let job = |version| {
        let job = cluster
            .job("web", 1, version, "")
            .replace("VERSION =", "PHRASE = var.phrase\nVERSION =");
        cluster.declare("web", &format!("variable \"phrase\" {{}}\n{job}"))
    };
    let source = job(1);
    fs::write(format!("{source}/trueup.hcl"), "sensitive = [\"phrase\"]").unwrap();
    let deployer = outsider(&cluster, 1, &cluster[0].token("admin"));
    deployer.ok(&["apply", &source, "--var", "phrase=open-sesame"]);
    deployer.ok(&["logs", "web"]).says("running on");
    deployer.ok(&["var", "put", "db", "password=open-sesame"]);

    let token = cluster[0].token("plan");
    let reviewer = outsider(&cluster, 1, &token);
    // The pull request also removes the variable from the `sensitive` list.
    fs::remove_file(format!("{}/trueup.hcl", job(2))).unwrap();
    let flags = [&source, "--var", "phrase=unknown"];
    reviewer
        .run(&[&["plan", "--detailed-exitcode"], &flags[..]].concat())
        .exits(2)
        .says("VERSION")
        .never_says("open-sesame");
    for command in [&[&["apply"], &flags[..]].concat()[..], &["logs", "web"], &["var", "get", "db"]]
    {
        reviewer.run(command).exits(7).never_says("open-sesame");
    }
    let https = HttpsClient::new(&cluster[0].ok(&["cluster", "ca"]).stdout, None, &token);
    let (_, live) = https.request(&cluster[1], "GET", "/v1/job/web", "").unwrap();
    let request = format!(r#"{{"Job": {live}, "Diff": true}}"#);
    let (status, plan) = https.request(&cluster[1], "PUT", "/v1/job/web/plan", &request).unwrap();
    assert!(
        status == 200 && live.contains("PHRASE") && !(live + &plan).contains("open-sesame"),
        "{plan}"
    );
    assert_eq!(cluster[0].get("/v1/job/web")["Version"], 0);
}

#[test]
fn tokens_are_stored_hashed_and_end_on_every_server() {
    let cluster = Cluster::of(2, 0);
    let token = cluster[0].token("read");
    let brief = cluster[0].ok(&["token", "create", "--role", "read", "--ttl", "1ms"]).stdout;
    let reader = outsider(&cluster, 1, &token);
    reader.ok(&["node", "list"]).says("m1");
    reader.run(&["token", "create", "--role", "admin"]).exits(7);
    outsider(&cluster, 1, &brief).run(&["cluster", "status"]).exits(7);
    cluster[1].ok(&["token", "list"]).says("expired").never_says(&token);
    let store = fs::read(cluster[0].data_dir.join("state.redb")).unwrap();
    assert!(!String::from_utf8_lossy(&store).contains(&token));

    cluster[0].ok(&["token", "revoke", "read"]);

    reader.run(&["node", "list"]).exits(7);
}

#[test]
fn a_worker_acts_only_as_itself_and_a_removed_member_is_locked_out() {
    let mut cluster = Cluster::of(3, 1);
    cluster.apply(0, "other", 1, &preferring("m0"));
    cluster[0].set_variable("nomad/jobs/other", "not-for-the-worker");
    let authority = cluster[0].ok(&["cluster", "ca"]).stdout;
    let as_member = |identity: Identity| HttpsClient::new(&authority, Some(&identity), "");
    let call = |who: &HttpsClient, cluster: &Cluster, body: Value| {
        who.request(&cluster[0], "POST", "/v1/trueup/member/node", &body.to_string()).unwrap()
    };
    let worker = as_member(cluster[3].identity());
    let foreign = cluster[0].running("other")[0].clone();

    let (status, assignment) = call(&worker, &cluster, json!({"Assignment": {"after": 0}}));
    assert!(status == 200 && !assignment.contains("other"), "{assignment}");
    let report = json!({"id": foreign["ID"], "status": "failed", "description": "", "tasks": {}, "health": null});
    assert_eq!(call(&worker, &cluster, json!({"Report": [report]})).0, 200);
    assert_eq!(cluster[0].running("other").len(), 1);
    let described = json!({"ID": foreign["NodeID"], "Name": "taken"});
    assert_eq!(
        call(
            &worker,
            &cluster,
            json!({"Register": {"described": described, "is_starting": false}})
        )
        .0,
        403
    );
    let query = json!({"subject": "Variable", "name": "nomad/jobs/other", "options": {}});
    let lookup =
        json!({"alloc": foreign["ID"], "task": "sleep", "queries": [query], "known": null});
    let (status, answer) = call(&worker, &cluster, json!({"LookUp": lookup}));
    assert!(
        status == 200 && answer.contains("\"Err\"") && !answer.contains("not-for-the-worker"),
        "{answer}"
    );
    assert!(
        !cluster[3].data_dir.join("cluster.key").exists()
            && cluster[3].membership()["authority_pem"].is_null()
    );

    // A server keeps the authority's key when it is removed, and can certify itself anew.
    let server = as_member(cluster[2].identity());
    let minted = as_member(certified_by(
        &KeyPair::from_pem(cluster[2].membership()["authority_pem"].as_str().unwrap()).unwrap(),
    ));
    assert_eq!(server.status(&cluster[0], "POST", "/v1/trueup/member/secrets"), Some(200));
    [2, 3].iter().for_each(|&nth| cluster[nth].kill());
    ["m2", "m3"].iter().for_each(|name| drop(cluster[0].ok(&["cluster", "remove", name])));
    for (removed, told) in [(&worker, "Removed"), (&server, "Removed"), (&minted, "does not know")]
    {
        assert!(call(removed, &cluster, json!({"Assignment": {"after": 0}})).1.contains(told));
        for route in
            routes().iter().filter(|it| it.starts_with(MEMBER_ROUTES) && !it.ends_with("/node"))
        {
            assert_eq!(removed.status(&cluster[0], "POST", route), Some(403), "{route}");
        }
    }
}

#[test]
fn certificates_are_renewed_even_after_they_have_expired() {
    let mut cluster = Cluster::empty();
    cluster.add().listen(&["--certificate-ttl", "3s"]);
    cluster.add();
    cluster.join(1, 0, false);
    let authority = cluster[0].ok(&["cluster", "ca"]).stdout;
    cluster
        .machines
        .iter()
        .for_each(|machine| machine.agent().until_it_says("renewed this member's certificate"));

    cluster[1].stop();
    let old = HttpsClient::new(&authority, Some(&cluster[1].identity()), "");
    until("it has expired", || {
        old.status(&cluster[0], "POST", "/v1/trueup/member/node").is_none().then_some(())
    });
    cluster[1].start(&[]);

    cluster.apply(0, "web", 2, ONE_ON_EACH);
}
