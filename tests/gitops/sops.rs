//! Files that the real `sops` has encrypted, reconciled into variables.

use serde_json::{Value, json};
use trueup::testing::{Background, Nomad, Sandbox, until};

use crate::support::tasks::{IDLE, TaskSandbox, job, template};

const SETTINGS: &str = "name = \"shop\"\nsecret \"nomad/jobs/web\" {\nfile = \"web.yaml\"\n}\n";

fn with_key(mut sandbox: Sandbox) -> (Sandbox, String) {
    let key = Background::start(&mut sandbox.program("age-keygen")).finish().exits(0).stdout;
    let recipient = key.split_whitespace().find(|it| it.starts_with("age1")).unwrap().to_owned();
    sandbox.env.retain(|(name, _)| name != "SOPS_AGE_KEY");
    sandbox.env.push(("SOPS_AGE_KEY".into(), key));
    (sandbox, recipient)
}

fn encrypt(sandbox: &Sandbox, recipient: &str, file: &str, text: &str, flags: &[&str]) -> String {
    let plain_file = sandbox.path(file);
    std::fs::write(&plain_file, text).unwrap();
    let mut sops = sandbox.program("sops");
    sops.env("SOPS_DISABLE_VERSION_CHECK", "1")
        .args(["encrypt", "--age", recipient])
        .args(flags)
        .arg(plain_file);
    let encrypted = Background::start(&mut sops).finish().exits(0).stdout;
    sandbox.write(file, &encrypted);
    encrypted
}

#[track_caller]
fn items(sandbox: &Sandbox, path: &str) -> Value {
    sandbox.ok(&["var", "get", path, "--format", "json"]).json()["Items"].clone()
}

fn create_change_heal_and_prune(sandbox: Sandbox) {
    let (sandbox, recipient) = with_key(sandbox);
    sandbox.write("trueup.hcl", SETTINGS);
    encrypt(
        &sandbox,
        &recipient,
        "web.yaml",
        "password: marker-one\nkept: marker-kept\nold: marker-old\n",
        &[],
    );
    let text = r#"{{ with nomadVar "nomad/jobs/web" }}P={{ .password }}{{ end }}"#;
    let script = format!("echo $P >> {}; exec sleep 600", sandbox.path("seen").display());
    sandbox.write_job("web", &script, "", &template("secrets/env", text, "env = true"));
    let until_seen = |expected: &str| {
        until("the task has it", || {
            std::fs::read_to_string(sandbox.path("seen")).ok().filter(|it| it == expected)
        })
    };
    sandbox.ok(&["apply"]).says("nomad/jobs/web").never_says("marker");
    until_seen("marker-one\n");
    sandbox.ok(&["plan", "--detailed-exitcode"]);

    encrypt(
        &sandbox,
        &recipient,
        "web.yaml",
        "password: marker-two\nkept: marker-kept\nnew: marker-new\n",
        &[],
    );
    for format in ["text", "markdown", "json"] {
        sandbox
            .run(&["plan", "--detailed-exitcode", "--format", format])
            .exits(2)
            .says("password")
            .says("new")
            .says("old")
            .never_says("kept")
            .never_says("marker");
    }
    let saved = sandbox.path("saved").to_str().unwrap().to_owned();
    sandbox.ok(&["plan", "--out", &saved]);
    assert!(!String::from_utf8_lossy(&std::fs::read(&saved).unwrap()).contains("marker"));
    sandbox.ok(&["apply", "--plan", &saved]).never_says("marker");
    until_seen("marker-one\nmarker-two\n");

    sandbox.ok(&["var", "put", "nomad/jobs/web", "stray=1"]);
    sandbox.ok(&["reconcile"]);
    assert_eq!(
        items(&sandbox, "nomad/jobs/web"),
        json!({"password": "marker-two", "kept": "marker-kept", "new": "marker-new"})
    );

    sandbox.write("trueup.hcl", "name = \"shop\"\n");
    sandbox.remove("web.nomad.hcl");
    sandbox.run(&["apply"]).exits(8);
    items(&sandbox, "nomad/jobs/web");
    sandbox.ok(&["apply", "--force-prune"]);
    sandbox.run(&["var", "get", "nomad/jobs/web"]).exits(3);
    sandbox.ok(&["var", "list", "trueup/secrets"]).says("No variables");
}

#[test]
#[ignore = "needs sops"]
fn a_secret_is_created_changed_healed_and_pruned() {
    create_change_heal_and_prune(Sandbox::new());
}

mod nomad {
    #[test]
    #[ignore = "needs nomad and sops"]
    fn the_policy_for_plans_is_enough_for_a_source_with_secrets() {
        use super::*;
        let nomad = Nomad::secured();
        let (mut sandbox, recipient) = with_key(nomad.sandbox());
        sandbox.write("trueup.hcl", SETTINGS);
        encrypt(&sandbox, &recipient, "web.yaml", "password: marker-one\n", &[]);
        sandbox.write_job("web", IDLE, "count = 0", "");
        sandbox.ok(&["apply"]);

        sandbox.env.retain(|(name, _)| name != "SOPS_AGE_KEY");
        let policy = crate::support::peers::documented_policy("plan.policy.hcl");
        sandbox.set_env("NOMAD_TOKEN", nomad.token("planner", policy));
        sandbox.ok(&["plan", "--detailed-exitcode"]).never_says("lacks");
        sandbox
            .set_env("NOMAD_TOKEN", nomad.token("blind", &policy.replace("nomad/jobs*", "other")));
        sandbox.ok(&["plan", "--detailed-exitcode"]).says("the token lacks `list`");
    }

    use super::*;

    #[test]
    #[ignore = "needs sops and nomad"]
    fn a_secret_is_created_changed_healed_and_pruned() {
        let nomad = Nomad::dev();
        create_change_heal_and_prune(nomad.sandbox());
    }
}

#[test]
#[ignore = "needs sops"]
fn a_post_quantum_key_is_found_where_sops_keeps_it() {
    use age::secrecy::ExposeSecret;
    let (sandbox, key) = (Sandbox::new(), age::pq::Identity::generate());
    std::fs::create_dir_all(sandbox.path(".config/sops/age")).unwrap();
    std::fs::write(sandbox.path(".config/sops/age/keys.txt"), key.to_string().expose_secret())
        .unwrap();
    sandbox.write("trueup.hcl", SETTINGS);
    encrypt(&sandbox, &key.to_public().to_string(), "web.yaml", "a: b\n", &[]);
    sandbox.apply().exits(0);
    assert_eq!(items(&sandbox, "nomad/jobs/web"), json!({"a": "b"}));
}

#[test]
#[ignore = "needs sops"]
fn every_format_and_rule_decrypts() {
    let (sandbox, recipient) = with_key(Sandbox::new());
    let yaml = "# note\ntext: |\n  a\n  é\nport: 5432 # note\nis: true\nratio: 1.50\nempty: \"\"\nnone: null\nn_unencrypted: 1.50\nb_unencrypted: false\nlist:\n  # note\n  - a\n  - {k: 2}\n";
    let of_yaml = json!({"text": "a\né\n", "port": "5432", "is": "true", "ratio": "1.5", "empty": "", "none": "", "n_unencrypted": "1.5", "b_unencrypted": "false", "list": r#"["a",{"k":2}]"#});
    let two = json!({"z": "1", "a": "x"});
    let cases: [(&str, &str, &[&str], Value); 6] = [
        ("a.yaml", yaml, &[], of_yaml),
        (
            "a.json",
            r#"{"z": 1, "a": "x", "u_unencrypted": "<\u00e9\ud83d\ude00>"}"#,
            &[],
            json!({"z": "1", "a": "x", "u_unencrypted": "<é😀>"}),
        ),
        ("a.env", "# note\nZ=two words\\nx\nA=\n", &[], json!({"Z": "two words\nx", "A": ""})),
        ("a.pem", "whole\nfile\n", &[], json!({"data": "whole\nfile\n"})),
        ("b.yaml", "z: 1\na: x\n", &["--encrypted-regex", "^a$"], two.clone()),
        ("c.yaml", "z: 1\na: x\n", &["--encrypted-suffix", "a"], two),
    ];
    let mut settings = String::new();
    for (at, (file, text, flags, _)) in cases.iter().enumerate() {
        encrypt(&sandbox, &recipient, file, text, flags);
        settings += &format!("secret \"v{at}\" {{\nfile = {file:?}\n}}\n");
    }
    sandbox.write(
        ".sops.yaml",
        "creation_rules:\n  - mac_only_encrypted: true\n    unencrypted_regex: ^z$\n",
    );
    assert!(
        encrypt(&sandbox, &recipient, "d.yaml", "z: 1\na: x\n", &[])
            .contains("mac_only_encrypted: true")
    );
    sandbox.write("trueup.hcl", &(settings + "secret \"partly\" {\nfile = \"d.yaml\"\n}\n"));
    sandbox.apply().exits(0);
    for (at, (file, .., expected)) in cases.iter().enumerate() {
        assert_eq!(items(&sandbox, &format!("v{at}")), *expected, "{file}");
    }
    assert_eq!(items(&sandbox, "partly"), json!({"z": "1", "a": "x"}));
}

#[test]
#[ignore = "needs sops"]
fn a_missing_or_wrong_key_or_a_tampered_file_changes_nothing() {
    let (mut sandbox, recipient) = with_key(Sandbox::new());
    sandbox.write("trueup.hcl", SETTINGS);
    encrypt(&sandbox, &recipient, "web.yaml", "a: marker-one\n", &[]);
    sandbox.apply().exits(0);
    let with_the_key = std::mem::take(&mut sandbox.env);
    sandbox.ok(&["plan", "--detailed-exitcode"]);

    let good = encrypt(
        &sandbox,
        &recipient,
        "web.yaml",
        "a: marker-two\nb: marker-b\nc_unencrypted: 1\n",
        &[],
    );
    sandbox.write_job("web", IDLE, "", "");
    sandbox.ok(&["validate"]);
    sandbox.ok(&["plan"]).says("cannot tell");
    sandbox.apply().exits(3).says("there is no age key to decrypt web.yaml");
    let (mut sandbox, _) = with_key(sandbox);
    sandbox
        .apply()
        .exits(3)
        .says(&format!("does not decrypt web.yaml, which is encrypted to {recipient}"));

    sandbox.env = with_the_key;
    let line = |key: &str| good.lines().find(|it| it.starts_with(key)).unwrap();
    for altered in [
        good.replace(&format!("{}\n", line("b:")), ""),
        good.replace(line("a:"), &line("b:").replacen('b', "a", 1)),
        good.replace(line("a:"), "a: marker-two"),
        good.replace("c_unencrypted: 1", "c_unencrypted: 2"),
    ] {
        sandbox.write("web.yaml", &altered);
        sandbox
            .apply()
            .exits(3)
            .says("web.yaml was changed after it was encrypted")
            .never_says("marker");
    }
    sandbox.write("web.yaml", "a: marker-clear\n");
    sandbox.run(&["validate"]).exits(3).says("web.yaml is not encrypted").never_says("marker");
    assert_eq!(items(&sandbox, "nomad/jobs/web"), json!({"a": "marker-one"}));
    assert_eq!(sandbox.get("/v1/jobs"), json!([]));
}

#[test]
#[ignore = "needs sops"]
fn a_variable_of_nobodys_or_anothers_is_left_alone() {
    let (sandbox, recipient) = with_key(Sandbox::new());
    sandbox.var_put("nomad/jobs/web", "a=by hand");
    sandbox.write("trueup.hcl", SETTINGS);
    encrypt(&sandbox, &recipient, "web.yaml", "a: from git\n", &[]);
    sandbox.apply().exits(8).says("--adopt");
    assert_eq!(items(&sandbox, "nomad/jobs/web"), json!({"a": "by hand"}));
    sandbox.ok(&["apply", "--adopt"]);

    sandbox.write("trueup.hcl", "name = \"other\"\n");
    sandbox.ok(&["destroy", "--yes"]);
    sandbox.write(
        "trueup.hcl",
        &SETTINGS.replace("shop", "other").replace("}\n", "prune = false\n}\n"),
    );
    sandbox.apply().exits(8).says("belongs to shop");
    sandbox.ok(&["apply", "--adopt-from", "shop"]);
    sandbox.write("trueup.hcl", "name = \"other\"\n");
    sandbox.apply().exits(0).says("prune = false");
    assert_eq!(items(&sandbox, "nomad/jobs/web"), json!({"a": "from git"}));
    sandbox.ok(&["destroy", "--yes"]);
    sandbox.run(&["var", "get", "nomad/jobs/web"]).exits(3);
}

#[test]
#[ignore = "needs sops"]
fn a_watcher_follows_the_file_and_writes_no_value_down() {
    let (sandbox, recipient) = with_key(Sandbox::new());
    sandbox.write("trueup.hcl", SETTINGS);
    encrypt(&sandbox, &recipient, "web.yaml", "a: marker-one\n", &[]);
    let watcher = sandbox.spawn(&["reconcile", "--watch", "--local"]);
    watcher.until_it_says("variable nomad/jobs/web: created");
    encrypt(&sandbox, &recipient, "web.yaml", "a: marker-two\n", &[]);
    watcher.until_it_says("variable nomad/jobs/web: updated");
    assert_eq!(items(&sandbox, "nomad/jobs/web"), json!({"a": "marker-two"}));
    assert!(
        sandbox.stored_files_with("marker-").is_empty() && !watcher.output().contains("marker")
    );
}

#[test]
#[ignore = "needs sops"]
fn an_encrypted_var_file_is_sensitive() {
    let (sandbox, recipient) = with_key(Sandbox::new());
    encrypt(&sandbox, &recipient, "a.yaml", "first: marker-one\n", &[]);
    encrypt(&sandbox, &recipient, "b.hcl", "second = \"marker-two\"\n", &[]);
    sandbox.write("trueup.hcl", "environment \"prod\" {\nvar_files = [\"a.yaml\", \"b.hcl\"]\n}\n");
    let job = job(
        "web",
        "echo $A $B > local/seen; exec sleep 600",
        "",
        "env {\nA = var.first\nB = var.second\n}",
    );
    sandbox.write(
        "web.nomad.hcl",
        &format!("variable \"first\" {{}}\nvariable \"second\" {{}}\n{job}"),
    );
    sandbox.ok(&["apply", "--env", "prod"]).never_says("marker");
    sandbox.until_file_is("web", "local/seen", "marker-one marker-two\n");
}

#[test]
#[ignore = "needs sops"]
fn a_watcher_masks_the_values_of_a_revision_that_it_only_remembers() {
    let (sandbox, recipient) = with_key(Sandbox::new());
    sandbox.write("trueup.hcl", SETTINGS);
    encrypt(&sandbox, &recipient, "web.yaml", "password: marker-one\n", &[]);
    let watcher = sandbox.spawn(&["reconcile", "--watch"]);
    until("it is stored", || {
        let mut files = std::fs::read_dir(sandbox.data_dir.join("last-good")).ok()?.flatten();
        files.find(|it| it.path().extension().is_some_and(|it| it == "json"))
    });
    drop(watcher);
    sandbox.write("trueup.hcl", "marker-one = 1");
    let watcher = sandbox.spawn(&["reconcile", "--watch"]);
    watcher.until_it_says("stays in force");
    let output = watcher.output();
    let warning = output.lines().find(|it| it.contains("stays in force")).unwrap();
    assert!(warning.contains("unknown") && !warning.contains("marker"), "{warning}");
}

#[test]
#[ignore = "needs sops"]
fn a_value_that_is_also_a_jobs_name_does_not_hide_that_name() {
    let (sandbox, recipient) = with_key(Sandbox::new());
    sandbox.write("trueup.hcl", SETTINGS);
    encrypt(&sandbox, &recipient, "web.yaml", "user: postgres\n", &[]);
    sandbox.write_job("postgres", IDLE, "", "");
    sandbox.ok(&["apply"]).says("create postgres").never_says("(sensitive)");
    assert_eq!(sandbox.status_of("postgres")["sync"], "in sync");
}

#[test]
#[ignore = "needs sops"]
fn a_refused_secret_holds_back_the_job_that_reads_it_and_no_other() {
    let (sandbox, recipient) = with_key(Sandbox::new());
    sandbox.var_put("nomad/jobs/web", "a=by hand");
    sandbox.write("trueup.hcl", SETTINGS);
    encrypt(&sandbox, &recipient, "web.yaml", "a: from git\n", &[]);
    ["web", "api"].iter().for_each(|name| sandbox.write_job(name, IDLE, "", ""));
    sandbox.apply().exits(8).says("it comes after variable nomad/jobs/web");
    assert_eq!(sandbox.try_api("GET", "/v1/job/web", "").unwrap().0, 404);
    assert_eq!(sandbox.running("api").len(), 1);
}

#[test]
#[ignore = "needs sops"]
fn a_saved_plan_is_stale_if_a_secret_that_it_leaves_alone_has_changed() {
    let (sandbox, recipient) = with_key(Sandbox::new());
    sandbox.write("trueup.hcl", SETTINGS);
    encrypt(&sandbox, &recipient, "web.yaml", "a: from git\n", &[]);
    sandbox.apply().exits(0);
    sandbox.write_job("web", IDLE, "", "");
    sandbox.ok(&["plan", "--out", "../plan"]);
    sandbox.var_put("nomad/jobs/web", "a=by hand");
    sandbox.run(&["apply", "--plan", "../plan"]).exits(8).says("nomad/jobs/web has been changed");
}

#[test]
#[ignore = "needs sops"]
fn a_byte_order_mark_breaks_neither_a_dotenv_file_nor_a_key_and_a_saved_plan_opens_with_that_key() {
    let (mut sandbox, recipient) = with_key(Sandbox::new());
    let key = sandbox.env.pop().unwrap().1;
    std::fs::write(sandbox.path("key"), format!("\u{feff}{}", key.lines().last().unwrap()))
        .unwrap();
    sandbox.set_env("SOPS_AGE_KEY_FILE", sandbox.path("key"));
    encrypt(&sandbox, &recipient, "a.env", "\u{feff}first=marker-one\n", &[]);
    let job = job("web", "echo $A > local/seen; exec sleep 600", "", "env {\nA = var.first\n}");
    sandbox.write("web.nomad.hcl", &format!("variable \"first\" {{}}\n{job}"));
    sandbox.ok(&["plan", "--var-file", "a.env", "--out", "../plan"]);
    assert!(!std::fs::read_to_string(sandbox.path("plan")).unwrap().contains("marker"));
    sandbox.set_env("XDG_CONFIG_HOME", sandbox.path("another-machine"));
    sandbox.ok(&["apply", "--plan", "../plan"]);
    sandbox.until_file_is("web", "local/seen", "marker-one\n");
}

#[test]
#[ignore = "needs sops"]
fn a_rollback_returns_a_secret_deletes_none_and_holds_it_until_its_reader_is_resumed() {
    let (sandbox, recipient) = with_key(Sandbox::new());
    let release = |password: &str| {
        encrypt(&sandbox, &recipient, "web.yaml", &format!("password: {password}\n"), &[]);
        let commit = sandbox.commit("Set the password");
        sandbox.ok(&["apply"]);
        commit
    };
    sandbox.write("trueup.hcl", SETTINGS);
    sandbox.write_job("web", IDLE, "", "");
    let first = release("marker-one");
    sandbox.write(
        "trueup.hcl",
        &format!("{SETTINGS}secret \"shop/extra\" {{\nfile = \"web.yaml\"\n}}\n"),
    );
    release("marker-two");
    sandbox.ok(&["rollback", "--to", &first]).never_says("marker");
    let passwords =
        || ["nomad/jobs/web", "shop/extra"].map(|path| items(&sandbox, path)["password"].clone());
    assert_eq!(passwords(), ["marker-one", "marker-two"]);
    sandbox.ok(&["status"]).says("variable nomad/jobs/web: its source was rolled back");
    sandbox.run(&["apply"]).exits(8).says("`trueup resume --owner shop`");
    sandbox.ok(&["resume", "web"]).says("is resumed");
    sandbox.ok(&["apply"]);
    assert_eq!(passwords(), ["marker-two"; 2]);
    sandbox.ok(&["events"]).says("changed password").never_says("marker");
}

#[test]
#[ignore = "needs sops"]
fn a_bad_value_stops_after_one_copy_and_fails_the_pass() {
    let (sandbox, recipient) = with_key(Sandbox::new());
    sandbox.write("trueup.hcl", SETTINGS);
    let rotate = |value: &str| {
        encrypt(&sandbox, &recipient, "web.yaml", &format!("password: {value}\n"), &[])
    };
    let seen = || std::fs::read_to_string(sandbox.path("seen")).unwrap();
    let script = format!(
        "echo $P >> {}; [ $P != marker-bad ] && exec sleep 600",
        sandbox.path("seen").display()
    );
    // The path is computed, so only the running tasks can tell that they read it.
    let text = r#"{{ with nomadVar (print "nomad/jobs/" (env "NOMAD_JOB_ID")) }}P={{ .password }}{{ end }}"#;
    let group = "count = 3\nupdate {\nmin_healthy_time = \"2s\"\n}";
    sandbox.write_job("web", &script, group, &template("secrets/env", text, "env = true"));
    let reloaded = template("local/own", "text", "")
        + &template(
            "secrets/env",
            &text.replace("(env \"NOMAD_JOB_ID\")", "\"api\""),
            "change_mode = \"noop\"",
        );
    let prestart = format!(
        "lifecycle {{ hook = \"prestart\" }}\n{}",
        template("secrets/env", "{{ nomadVar \"nomad/jobs/api\" | len }}", "")
    );
    sandbox.write_job(
        "api",
        IDLE,
        &crate::support::blocks::shell("first", "true", &prestart),
        &reloaded,
    );
    sandbox.write(
        "trueup.hcl",
        &(SETTINGS.to_owned() + "secret \"nomad/jobs/api\" {\nfile = \"web.yaml\"\n}\n"),
    );
    rotate("marker-one");
    sandbox.apply().exits(0);

    rotate("marker-two");
    sandbox.ok(&["plan", "--local"]).says("restarts web, 1 at a time").never_says("restarts api");
    sandbox.apply().exits(0);
    assert_eq!(seen().matches("marker-two").count(), 3);

    rotate("marker-bad");
    sandbox
        .apply()
        .exits(5)
        .says("is not healthy with its variable's new value")
        .never_says("marker");
    assert_eq!((seen().matches("marker-bad").count(), sandbox.running("web").len()), (1, 2));
    sandbox.apply().exits(5);
}

#[test]
fn a_value_that_fails_is_reverted_and_held_until_something_changes() {
    let (sandbox, recipient) = with_key(Sandbox::new());
    sandbox.write("trueup.hcl", SETTINGS);
    let rotate = |value: &str| {
        encrypt(&sandbox, &recipient, "web.yaml", &format!("password: {value}\n"), &[])
    };
    let (seen, accepted) = (sandbox.path("seen"), sandbox.path("accepted"));
    let failures = || std::fs::read_to_string(&seen).unwrap().matches("marker-bad").count();
    let release = |version: u32| {
        let script = format!(
            "echo $P >> {seen:?}; [ $P != marker-bad -o -e {accepted:?} ] && exec sleep 60{version}"
        );
        let text = r#"{{ with nomadVar "nomad/jobs/web" }}P={{ .password }}{{ end }}"#;
        let group = "count = 2\nupdate {\nmin_healthy_time = \"1s\"\nauto_revert = true\n}";
        sandbox.write_job("web", &script, group, &template("secrets/env", text, "env = true"));
    };
    release(0);
    rotate("marker-one");
    sandbox.apply().exits(0);

    rotate("marker-bad");
    sandbox
        .apply()
        .exits(5)
        .says("nomad/jobs/web was reverted")
        .says("exited with code 1")
        .never_says("marker");
    assert_eq!(
        (items(&sandbox, "nomad/jobs/web"), sandbox.running("web").len()),
        (json!({"password": "marker-one"}), 2)
    );
    assert_eq!(sandbox.status_of("web")["sync"], "reverted");
    sandbox.ok(&["events", "--local", "web"]).says("was reverted");
    sandbox.apply().exits(8).says("--retry nomad/jobs/web").never_says("drift");
    assert_eq!(failures(), 1);

    // The cluster does it by itself, so it needs no run that waits.
    sandbox.ok(&["apply", "--local", "--detach", "--retry", "nomad/jobs/web"]);
    until("it is reverted again", || {
        (failures() == 2 && sandbox.status_of("web")["health"] == "healthy").then_some(())
    });
    sandbox.apply().exits(8);

    std::fs::write(&accepted, "").unwrap();
    release(1);
    sandbox.apply().exits(0);
    assert_eq!(items(&sandbox, "nomad/jobs/web"), json!({"password": "marker-bad"}));
    assert_eq!(sandbox.status_of("web")["sync"], "in sync");
}

#[test]
fn a_plan_token_without_a_key_plans_a_source_with_secrets() {
    use crate::support::https::MachineCredentials;
    let cluster = trueup::testing::Cluster::of(1, 0);
    let (mut client, recipient) =
        with_key(crate::support::https::outsider(&cluster, 0, &cluster[0].token("admin")));
    client.write("trueup.hcl", SETTINGS);
    encrypt(&client, &recipient, "web.yaml", "password: marker-one\n", &[]);
    client.write_job("web", IDLE, "", "");
    client.ok(&["apply"]);

    client.env.retain(|(name, _)| name != "SOPS_AGE_KEY");
    client.set_env("TRUEUP_TOKEN", cluster[0].token("plan"));
    client.ok(&["plan", "--detailed-exitcode"]);
    encrypt(&client, &recipient, "web.yaml", "password: marker-two\n", &[]);
    client.write_job("web", "exec sleep 4321", "", "");
    client
        .run(&["plan", "--detailed-exitcode"])
        .exits(2)
        .says("4321")
        .says("nomad/jobs/web")
        .never_says("marker");
    client.run(&["var", "get", "nomad/jobs/web"]).exits(7).never_says("marker");
}

#[test]
#[ignore = "needs sops"]
fn a_new_value_does_not_wait_for_a_node_that_does_not_answer() {
    let mut cluster = trueup::testing::Cluster::with_short_grace(1, 1);
    let key = include_str!("../../examples/stack/demo-key.txt");
    let recipient = key.split_whitespace().find(|it| it.starts_with("age1")).unwrap();
    cluster[0].sandbox.set_env("SOPS_AGE_KEY", key);
    cluster[0].write("trueup.hcl", SETTINGS);
    let group = format!(
        "count = 2\n{}\ndisconnect {{\nlost_after = \"1h\"\nreplace = false\n}}",
        trueup::testing::ONE_ON_EACH
    );
    let text = r#"{{ with nomadVar "nomad/jobs/web" }}{{ .password }}{{ end }}"#;
    cluster[0].write_job("web", IDLE, &group, &template("secrets/password", text, ""));
    encrypt(&cluster[0], recipient, "web.yaml", "password: marker-one\n", &[]);
    cluster[0].apply().exits(0);
    cluster[1].kill();
    encrypt(&cluster[0], recipient, "web.yaml", "password: marker-two\n", &[]);
    cluster[0].apply().exits(5).says("until its node, m1, answers again");
}

#[test]
#[ignore = "needs sops"]
fn what_sops_opens_is_opened_or_gets_its_true_reason() {
    let (mut sandbox, recipient) = with_key(Sandbox::new());
    let validate = |sandbox: &Sandbox, file: &str| {
        sandbox.write("trueup.hcl", &SETTINGS.replace("web.yaml", file));
        sandbox.run(&["validate"])
    };
    let odd = "a: x\nn_unencrypted: [.inf, -.inf, .nan, '.inf', 1e21, 1e-7, 0x1F, 0o17, 2001-12-14, 1_000, ~, yes]\n\
               e: [.inf, 1e21, 2001-12-14T21:59:43.1-05:00]\n";
    let ini = "top = 1\n; note\n[db]\nuser = ada\npass = a b\nport_unencrypted = 5432\nnote_unencrypted = `a # b`\n\
               b_unencrypted = \" y \"\n`a:b` = c\n";
    for (file, text) in [
        ("odd.yaml", odd),
        ("a.ini", ini),
        ("a.json", r#"{"a": "x", "n_unencrypted": [1e21, 1.0, -0.5, 9007199254740993]}"#),
    ] {
        encrypt(&sandbox, &recipient, file, text, &[]);
        validate(&sandbox, file).exits(0);
    }
    for rule in [["--unencrypted-regex", r"^\w+$"], ["--encrypted-regex", r"^\Qa\E$"]] {
        encrypt(&sandbox, &recipient, "rule.yaml", "a: b\npässword: c\n", &rule);
        validate(&sandbox, "rule.yaml").exits(0);
    }
    encrypt(&sandbox, &recipient, "two.yaml", "a: b\n---\nc: d\n", &[]);
    validate(&sandbox, "two.yaml").exits(3).says("one YAML document");
    encrypt(&sandbox, &recipient, "bytes.yaml", "store: !!binary /v8=\n", &[]);
    validate(&sandbox, "bytes.yaml").exits(3).says("not UTF-8 text in `store`");

    std::fs::create_dir_all(sandbox.path(".config/sops/age")).unwrap();
    std::fs::write(sandbox.path(".config/sops/age/keys.txt"), "AGE-PLUGIN-EXAMPLE-1QQQQ\n")
        .unwrap();
    validate(&sandbox, "a.json").exits(0);
    let key = sandbox.env.extract_if(.., |it| it.0 == "SOPS_AGE_KEY").next().unwrap().1;
    validate(&sandbox, "a.json").exits(3).says("age plugin");
    std::fs::write(sandbox.path("my key"), key).unwrap();
    sandbox.set_env("SOPS_AGE_KEY_CMD", format!("cat '{}'", sandbox.path("my key").display()));
    validate(&sandbox, "a.json").exits(0);
    let picky = format!("sh -c 'test $SOPS_AGE_RECIPIENT = {recipient} && cat \"$HOME/my key\"'");
    sandbox.set_env("SOPS_AGE_KEY_CMD", picky);
    validate(&sandbox, "a.json").exits(0);
}
