//! Reading jobs from git: remotes, credentials, versions, submodules, signatures and faults.

#![allow(clippy::unwrap_used)]

#[path = "../support/gitea.rs"]
mod gitea_server;
#[path = "../support/mod.rs"]
mod support;

mod credentials;
mod faults;
mod gitea;
mod host;
mod revisions;
mod signers;
mod sshd;
mod submodules;
mod watching;

use support::{Background, Ran, Sandbox};

fn job(name: &str) -> String {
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

impl Sandbox {
    /// Commits a file for each job, and returns the commit's id.
    fn add_jobs(&self, names: &[&str]) -> String {
        names.iter().for_each(|name| self.write(&format!("{name}.nomad.hcl"), &job(name)));
        self.commit("Add jobs")
    }

    fn with_jobs(names: &[&str]) -> Self {
        let sandbox = Self::new();
        sandbox.add_jobs(names);
        sandbox
    }

    fn set(&mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) {
        self.env.retain(|(other, _)| other != name);
        self.env.push((name.into(), value.as_ref().to_str().unwrap().into()));
    }

    fn plan(&self, source: &[&str]) -> Ran {
        self.run(&[&["plan", "--local", "--format", "json"], source].concat())
    }

    /// The jobs that `plan` would change, as `create web`.
    #[track_caller]
    fn changes(&self, source: &[&str]) -> Vec<String> {
        let plan = self.plan(source).exits(0).json();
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

    /// Makes an SSH key beside the repository, and returns the private half's path.
    fn ssh_key(&self, name: &str, kind: &str, passphrase: &str) -> String {
        let path = self.path(name).to_str().unwrap().to_owned();
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let bits = if kind == "rsa" { "2048" } else { "256" };
        let arguments = ["-q", "-t", kind, "-b", bits, "-a", "1", "-N", passphrase, "-f", &path];
        Background::start(self.program("ssh-keygen").args(arguments)).finish().exits(0);
        path
    }
}

fn public_half(key: &str) -> String {
    std::fs::read_to_string(format!("{key}.pub")).unwrap()
}
