//! `--allowed-signers`, with commits that real git and `ssh-keygen` sign.

mod sshd {
    use std::fs;

    use trueup::testing::{CommandOutput, Sandbox};

    use crate::support::git_server::GitServer;
    use crate::support::repository::{GitSandbox, job, public_key};

    fn sign(sandbox: &Sandbox, key: &str) {
        sandbox.git(&["add", "-A"]);
        let key = format!("--gpg-sign={key}");
        sandbox.git(&["-c", "gpg.format=ssh", "commit", "--allow-empty", &key, "-m", "Sign"]);
    }

    fn validate(sandbox: &Sandbox, signers: &str, source: &[&str]) -> CommandOutput {
        fs::write(sandbox.path("signers"), signers).unwrap();
        sandbox.run(&[&["validate", "--allowed-signers", "../signers"], source].concat())
    }

    #[test]
    #[ignore = "needs sshd's ssh-keygen"]
    fn only_a_commit_that_a_listed_key_signed_is_applied() {
        let (mut sandbox, host) = (Sandbox::with_jobs(&["a"]), GitServer::new());
        let url = host.serve("jobs", &sandbox.repo);
        let keys = ["ed25519", "ecdsa", "rsa"].map(|kind| sandbox.ssh_key(kind, kind, ""));
        let lines = keys.iter().map(|key| format!("ops@example.invalid {}", public_key(key)));
        fs::write(sandbox.path("signers"), lines.collect::<String>()).unwrap();
        sandbox.set_env("TRUEUP_ALLOWED_SIGNERS", sandbox.path("signers"));
        sandbox.run(&["apply", "--local", &url]).exits(8).says("is not signed");

        let stranger = sandbox.ssh_key("stranger", "ed25519", "");
        sandbox.write("trueup.hcl", "allowed_signers = \"mine\"");
        sandbox.write("mine", &public_key(&stranger));
        sign(&sandbox, &stranger);
        sandbox.run(&["reconcile", "--local", &url]).exits(8).says("not an allowed signer");
        assert_eq!(sandbox.agent_pid(), None);

        sandbox.remove("trueup.hcl");
        for key in &keys {
            sign(&sandbox, key);
            assert_eq!(sandbox.changes(&[&url]), ["create a"]);
        }
    }

    #[test]
    #[ignore = "needs sshd's ssh-keygen"]
    fn a_signature_covers_its_commit_and_nothing_else() {
        let sandbox = Sandbox::with_jobs(&["a"]);
        let key = sandbox.ssh_key("key", "ed25519", "");
        let signers = public_key(&key);
        sandbox.write(".gitignore", "ignored");
        sandbox.write("b.nomad.hcl", &job("b").replace(r#""600""#, r#"try(file("ignored"), "1")"#));
        sign(&sandbox, &key);
        sandbox.write("ignored", "unsigned-text");
        validate(&sandbox, &signers, &[]).exits(0);
        sandbox
            .plan_json(&["--allowed-signers", "../signers"])
            .exits(0)
            .never_says("unsigned-text");

        let altered = sandbox.git(&["cat-file", "commit", "HEAD"]).replace("\nSign", "\nOther");
        fs::write(sandbox.path("altered"), altered + "\n").unwrap();
        let altered = sandbox.git(&["hash-object", "-w", "-t", "commit", "../altered"]);
        validate(&sandbox, &signers, &["--ref", &altered]).exits(8).says("does not match");

        sandbox.write("c.nomad.hcl", &job("c"));
        validate(&sandbox, &signers, &[]).exits(8).says("uncommitted changes");
        validate(&sandbox, &signers, &["../data"]).exits(8).says("not in a git repository");
        sandbox.write("signers", &signers);
        let inside = sandbox.run(&["validate", "--allowed-signers", "signers"]);
        inside.exits(3).says("inside the repository");
    }

    #[test]
    #[ignore = "needs sshd's ssh-keygen"]
    fn the_list_is_read_as_ssh_keygen_reads_it_and_fails_closed() {
        let sandbox = Sandbox::with_jobs(&["a"]);
        let key = sandbox.ssh_key("key", "ed25519", "");
        sign(&sandbox, &key);
        for (start, code) in [
            ("\u{feff}# The team\r\n\r\n\"a b\",*@example.invalid", 0),
            ("ops namespaces=\"file,git\",valid-after=\"20000101\"", 0),
            ("ops namespaces=\"file\"", 8),
            ("ops valid-before=\"200001011200Z\"", 8),
            ("ops valid-after=\"29990101\"", 8),
            ("ops valid-after=\"soon\"", 3),
            ("ops cert-authority", 3),
            ("#", 3),
        ] {
            validate(&sandbox, &format!("{start} {}", public_key(&key)), &[]).exits(code);
        }
        sandbox.run(&["validate", "--allowed-signers", "../missing"]).exits(3);
        sandbox.run(&["validate", "--allowed-signers", ""]).exits(3);
    }
}
