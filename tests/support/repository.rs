//! Commits, submodules and SSH keys for the tests that read jobs from git.

use std::fs;

use trueup::testing::{Background, CommandOutput, Sandbox};

/// A service that sleeps, and is healthy at once.
pub fn job(name: &str) -> String {
    format!(
        r#"job "{name}" {{
  update {{ min_healthy_time = "0s" }}
  task "sleep" {{
    driver = "raw_exec"
    config {{
      command = "sleep"
      args    = ["600"]
    }}
  }}
}}
"#
    )
}

/// What the tests of git sources do in a sandbox.
pub trait GitSandbox {
    /// Commits a file for each job, and returns the commit's id.
    fn add_jobs(&self, names: &[&str]) -> String;

    /// Makes a sandbox whose repository has a commit of these jobs.
    fn with_jobs(names: &[&str]) -> Self;

    fn plan_json(&self, source: &[&str]) -> CommandOutput;

    /// Lists the changes that `plan` would make, such as `create web`.
    fn changes(&self, source: &[&str]) -> Vec<String>;

    fn is_running(&self, job: &str) -> bool;

    /// Makes an SSH key beside the repository, and returns the private half's path.
    fn ssh_key(&self, name: &str, kind: &str, passphrase: &str) -> String;

    /// Commits a submodule without cloning it, as the repository's only one.
    fn pin(&self, path: &str, url: &str, commit: &str);
}

impl GitSandbox for Sandbox {
    fn add_jobs(&self, names: &[&str]) -> String {
        names.iter().for_each(|name| self.write(&format!("{name}.nomad.hcl"), &job(name)));
        self.commit("Add jobs")
    }

    fn with_jobs(names: &[&str]) -> Self {
        let sandbox = Self::new();
        sandbox.add_jobs(names);
        sandbox
    }

    fn plan_json(&self, source: &[&str]) -> CommandOutput {
        self.run(&[&["plan", "--local", "--format", "json"], source].concat())
    }

    #[track_caller]
    fn changes(&self, source: &[&str]) -> Vec<String> {
        let plan = self.plan_json(source).exits(0).json();
        let changes = plan["changes"].as_array().unwrap().iter();
        let word = |it: &serde_json::Value| it.as_str().unwrap().to_owned();
        let mut changes: Vec<_> =
            changes.map(|it| word(&it["action"]) + " " + &word(&it["job"])).collect();
        changes.sort();
        changes
    }

    fn is_running(&self, job: &str) -> bool {
        let reply = self.try_api("GET", &format!("/v1/job/{job}"), "");
        reply.is_some_and(|(status, _)| status == 200) && self.running(job).len() == 1
    }

    fn ssh_key(&self, name: &str, kind: &str, passphrase: &str) -> String {
        let path = self.path(name).to_str().unwrap().to_owned();
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let bits = if kind == "rsa" { "2048" } else { "256" };
        let arguments = ["-q", "-t", kind, "-b", bits, "-a", "1", "-N", passphrase, "-f", &path];
        Background::start(self.program("ssh-keygen").args(arguments)).finish().exits(0);
        path
    }

    fn pin(&self, path: &str, url: &str, commit: &str) {
        self.write(
            ".gitmodules",
            &format!("[submodule \"{path}\"]\n\tpath = {path}\n\turl = {url}\n"),
        );
        fs::create_dir_all(self.repo.join(path)).unwrap();
        self.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},{path}")]);
        self.commit("Pin a submodule");
    }
}

/// Reads the public key that belongs to the private key at this path.
pub fn public_key(key: &str) -> String {
    fs::read_to_string(format!("{key}.pub")).unwrap()
}
