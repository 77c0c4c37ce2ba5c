//! Vault tokens, secrets and leases, against a real Vault.

use rustix::process::Signal;
use serde_json::json;
use trueup::testing::{PrivateNetwork, Sandbox, until};

use crate::support::peers::Peer;
use crate::support::tasks::{IDLE, TaskSandbox, template};

const POLICY: &str = r#"
path "secret/data/app/*" { capabilities = ["read"] }
path "secret/metadata/app/*" { capabilities = ["list"] }
path "old/app" { capabilities = ["read"] }
path "leased/*" { capabilities = ["read", "update"] }
"#;

/// Starts Vault and an agent that uses it. The token role `tasks` and the JWT role `web` both give
/// tokens that last `period`.
fn connected(period: &str, flags: &[&str]) -> (Sandbox, Peer) {
    let sandbox = Sandbox::new();
    let vault = Peer::vault(&sandbox, flags);
    let settings = "token = \"root\"\ncreate_from_role = \"tasks\"\nrefresh_interval = \"300ms\"";
    sandbox.configure("", &format!("vault {{\naddress = {:?}\n{settings}\n}}", vault.address()));
    sandbox.start_agent();
    vault.call("PUT", "sys/policy/app", json!({"policy": POLICY}));
    vault.call(
        "POST",
        "auth/token/roles/tasks",
        json!({"allowed_policies": ["app"], "token_period": period, "orphan": true}),
    );
    vault.call("POST", "sys/auth/jwt-nomad", json!({"type": "jwt"}));
    let public = std::fs::read_to_string(sandbox.data_dir.join("identity.pub")).unwrap();
    vault.call(
        "POST",
        "auth/jwt-nomad/config",
        json!({"jwt_validation_pubkeys": [public], "jwt_supported_algs": ["EdDSA"]}),
    );
    let role = json!({
        "role_type": "jwt", "bound_audiences": ["vault.io"], "bound_claims": {"nomad_job_id": "web"},
        "user_claim": "nomad_job_id", "token_policies": ["app"], "token_period": period,
    });
    vault.call("POST", "auth/jwt-nomad/role/web", role);
    (sandbox, vault)
}

fn look_up(vault: &Peer, token: &str) -> Option<serde_json::Value> {
    let (status, body) =
        vault.send("POST", "auth/token/lookup", &json!({"token": token}).to_string())?;
    serde_json::from_str::<serde_json::Value>(&body)
        .ok()
        .filter(|_| status == 200)
        .map(|it| it["data"].clone())
}

#[test]
#[ignore = "needs vault"]
fn a_token_by_policies_reads_both_kinds_of_store_and_is_revoked_at_the_end() {
    let _network = PrivateNetwork::enter();
    let (sandbox, vault) = connected("1h", &[]);
    vault.call("POST", "sys/mounts/old", json!({"type": "kv"}));
    vault.call("POST", "old/app", json!({"port": 5_000_000}));
    let text = r#"{{ (secret "old/app").Data.port }} {{ with secret "secret/app/db" }}{{ .Data.data.password }}{{ end }} {{ (secret "secret/data/app/db?version=1").Data.data.password }} {{ secrets "secret/app" }}"#;
    let blocks =
        template("secrets/a", text, "change_mode = \"noop\"") + "vault {\npolicies = [\"app\"]\n}";
    sandbox.write_job("web", "echo -n $VAULT_TOKEN > local/token; exec sleep 600", "", &blocks);
    sandbox.write_job("greedy", IDLE, "", "vault {\npolicies = [\"admin\"]\n}");
    let apply = sandbox.spawn(&["apply", "--local"]);
    apply.until_it_says("waits for Vault secret secret/app/db");
    vault.call("POST", "secret/data/app/db", json!({"data": {"password": "one"}}));
    apply.finish().exits(5).says("cannot get a Vault token: Vault answers 400");
    sandbox.until_file_is("web", "secrets/a", "5000000 one one [db]");

    vault.call("POST", "secret/data/app/db", json!({"data": {"password": "two"}}));
    sandbox.until_file_is("web", "secrets/a", "5000000 two one [db]");
    let token = sandbox.task_file("web", "secrets/vault_token");
    assert_eq!(sandbox.task_file("web", "local/token"), token);
    assert_eq!(look_up(&vault, &token).unwrap()["policies"], json!(["app", "default"]));

    sandbox.ok(&["destroy", "--local", "--yes"]);
    until("the token is revoked", || look_up(&vault, &token).is_none().then_some(()));
}

#[test]
#[ignore = "needs vault"]
fn a_token_by_identity_is_renewed_and_replaced_when_it_is_revoked() {
    let _network = PrivateNetwork::enter();
    let (sandbox, vault) = connected("10s", &[]);
    sandbox.write_job(
        "web",
        "echo $VAULT_TOKEN >> local/tokens; exec sleep 600",
        "",
        "vault {\nrole = \"web\"\ndisable_file = true\n}",
    );
    sandbox.write_job("other", IDLE, "", "vault {\nrole = \"web\"\n}");
    sandbox.apply().exits(5).says("nomad_job_id");
    let token = sandbox.task_file("web", "local/tokens").trim().to_owned();
    assert!(!sandbox.task_path("web", "secrets/vault_token").exists());
    until("it is renewed", || {
        let found = look_up(&vault, &token).unwrap();
        (found["last_renewal_time"].as_i64()? > found["creation_time"].as_i64()? + 1).then_some(())
    });

    vault.call("POST", "auth/token/revoke", json!({"token": token}));
    let second = until("the task has restarted", || {
        sandbox.task_file("web", "local/tokens").lines().nth(1).map(String::from)
    });
    assert!(look_up(&vault, &second).is_some());
}

#[test]
#[ignore = "needs vault"]
fn a_lease_outlives_the_agent_and_an_outage_stops_nothing() {
    let _network = PrivateNetwork::enter();
    let (sandbox, vault) = connected("1h", &[]);
    vault.call("POST", "sys/mounts/leased", json!({"type": "pki"}));
    vault.call(
        "POST",
        "leased/root/generate/internal",
        json!({"common_name": "test", "key_type": "ec", "ttl": "24h"}),
    );
    vault.call(
        "POST",
        "leased/roles/web",
        json!({"allow_any_name": true, "key_type": "ec", "generate_lease": true}),
    );
    let issue = |ttl: &str| {
        format!(r#"{{{{ (secret "leased/issue/web" "common_name=a.test" "ttl={ttl}").LeaseID }}}}"#)
    };
    let blocks = template("secrets/long", &issue("1h"), "")
        + &template("secrets/short", &issue("3s"), "change_mode = \"noop\"");
    sandbox.write_job(
        "web",
        "echo start >> local/starts; exec sleep 600",
        "",
        &(blocks + "vault {\nrole = \"web\"\n}"),
    );
    sandbox.apply().exits(0);
    let [long, short, token] = ["long", "short", "vault_token"]
        .map(|it| sandbox.task_file("web", &format!("secrets/{it}")));
    assert!(long.starts_with("leased/issue/web/"));

    vault.process.signal(Signal::STOP);
    sandbox.restart_agent();
    let id = sandbox.allocations("web")[0]["ID"].as_str().unwrap().to_owned();
    until("the task is adopted", || {
        sandbox
            .try_api("PUT", &format!("/v1/client/allocation/{id}/restart"), "{}")
            .filter(|it| it.0 == 200)
    });
    sandbox.until_file_is("web", "local/starts", "start\nstart\n");
    vault.process.signal(Signal::CONT);

    until("the short lease is replaced", || {
        (sandbox.task_file("web", "secrets/short") != short).then_some(())
    });
    assert_eq!(
        [sandbox.task_file("web", "secrets/long"), sandbox.task_file("web", "secrets/vault_token")],
        [long, token]
    );
    assert_eq!(sandbox.task_state("web")["Restarts"], 1);
}

#[test]
#[ignore = "needs vault"]
fn a_lease_is_renewed_until_its_longest_life_and_then_replaced() {
    let _network = PrivateNetwork::enter();
    let (sandbox, vault) = connected("1h", &["-dev-leased-kv"]);
    vault.call(
        "POST",
        "sys/mounts/leased",
        json!({"type": "kv", "config": {"max_lease_ttl": "9s"}}),
    );
    vault.call("POST", "leased/db", json!({"ttl": "6s"}));
    let block = template(
        "secrets/lease",
        r#"{{ (secret "leased/db").LeaseID }}"#,
        "change_mode = \"noop\"",
    );
    sandbox.write_job("web", IDLE, "", &(block + "vault {\nrole = \"web\"\n}"));
    sandbox.apply().exits(0);
    let lease = until("a lease is renewed", || {
        let lease = sandbox.task_file("web", "secrets/lease");
        let (_, found) =
            vault.send("POST", "sys/leases/lookup", &json!({"lease_id": lease}).to_string())?;
        found.contains(r#""last_renewal":""#).then_some(lease)
    });
    until("it is replaced", || (sandbox.task_file("web", "secrets/lease") != lease).then_some(()));
}

/// The stand-in answers as OpenBao does, which cannot be installed here.
#[test]
fn a_token_that_is_only_denied_is_replaced_if_it_was_renewed_before() {
    let (sandbox, vault) = (Sandbox::new(), crate::support::web_server::WebServer::start());
    sandbox.configure("", &format!("vault {{\naddress = {:?}\n}}", vault.url("")));
    let issue = |token: &str| {
        vault
            .serve("/v1/auth/jwt-nomad/login", json!({"auth": {"client_token": token}}).to_string())
    };
    issue("first");
    vault.serve("/v1/auth/token/renew-self", r#"{"auth": {"lease_duration": 1}}"#);
    sandbox.write_job(
        "web",
        "echo $VAULT_TOKEN >> local/tokens; exec sleep 600",
        "",
        "vault {\nrole = \"web\"\n}",
    );
    sandbox.apply().exits(0);
    let renewal =
        until("it is renewed", || vault.requests("/v1/auth/token/renew-self").get(1).cloned());
    assert!(renewal.to_lowercase().contains("x-vault-request: true"));
    issue("second");
    for route in ["lookup-self", "renew-self"] {
        vault.reply(
            &format!("/v1/auth/token/{route}"),
            "403 Forbidden",
            br#"{"errors": ["permission denied"]}"#,
            false,
        );
    }
    sandbox.until_file_is("web", "local/tokens", "first\nsecond\n");
    assert_eq!(vault.requests("/v1/auth/jwt-nomad/login").len(), 2);
}
