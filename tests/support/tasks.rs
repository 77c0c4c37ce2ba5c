//! Writing small jobs, and looking at what their tasks were given.

use std::path::PathBuf;

use serde_json::Value;
use trueup::testing::{CommandOutput, Sandbox, until};

/// A task that stays up until it is signalled.
pub const IDLE: &str = "exec sleep 600";

/// Quotes text as an HCL string.
fn quoted(text: &str) -> String {
    Value::from(text).to_string().replace("${", "$${").replace("%{", "%%{")
}

/// A `template` block that acts on a change at once.
pub fn template(destination: &str, data: &str, more: &str) -> String {
    format!(
        "template {{\ndestination = {destination:?}\ndata = {}\nsplay = \"0s\"\n{more}\n}}\n",
        quoted(data)
    )
}

pub fn service(name: &str, more: &str) -> String {
    format!("service {{\nname = {name:?}\n{more}\n}}\n")
}

/// A `service` block with one check, at a port where the test itself listens.
pub fn checked(name: &str, port: u16, check: &str) -> String {
    let place = format!("port = \"{port}\"\naddress = \"127.0.0.1\"");
    service(name, &format!("{place}\ncheck {{\ninterval = \"1s\"\ntimeout = \"30s\"\n{check}\n}}"))
}

/// A service job with the group `main`, whose task `app` runs a shell script.
pub fn job(name: &str, script: &str, in_group: &str, in_task: &str) -> String {
    let update = "update {\nmin_healthy_time = \"1ms\"\n}";
    let update = if in_group.contains("update {") { "" } else { update };
    format!(
        r#"job "{name}" {{
  group "main" {{
    {update}
    restart {{
      attempts = 0
    }}
    reschedule {{
      attempts  = 0
      unlimited = false
    }}
    {in_group}
    task "app" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args    = ["-c", {}]
      }}
      {in_task}
    }}
  }}
}}
"#,
        quoted(script)
    )
}

/// Applies jobs made by [`job`], and inspects their tasks.
pub trait TaskSandbox {
    fn write_job(&self, name: &str, script: &str, in_group: &str, in_task: &str);

    fn apply(&self) -> CommandOutput;

    /// Runs `trueup var put`.
    fn var_put(&self, path: &str, item: &str);

    /// Returns a path in the folder of the task `app` of the job's newest allocation.
    fn task_path(&self, job: &str, path: &str) -> PathBuf;

    fn task_file(&self, job: &str, path: &str) -> String;

    fn until_file_is(&self, job: &str, path: &str, expected: &str);

    fn task_state(&self, job: &str) -> Value;

    fn until_event(&self, job: &str, text: &str);

    /// Kills the agent and starts it again, as after a crash. Its tasks keep running.
    fn restart_agent(&self);

    /// The files of the data folder that hold this text.
    fn stored_files_with(&self, text: &str) -> Vec<PathBuf>;
}

impl TaskSandbox for Sandbox {
    fn write_job(&self, name: &str, script: &str, in_group: &str, in_task: &str) {
        self.write(&format!("{name}.nomad.hcl"), &job(name, script, in_group, in_task));
    }

    #[track_caller]
    fn apply(&self) -> CommandOutput {
        self.run(&["apply", "--local", "--force-prune"])
    }

    #[track_caller]
    fn var_put(&self, path: &str, item: &str) {
        self.ok(&["var", "put", "--local", path, item]);
    }

    #[track_caller]
    fn task_path(&self, job: &str, path: &str) -> PathBuf {
        self.data_dir
            .join("alloc")
            .join(newest_allocation(self, job)["ID"].as_str().unwrap())
            .join("app")
            .join(path)
    }

    #[track_caller]
    fn task_file(&self, job: &str, path: &str) -> String {
        let path = self.task_path(job, path);
        until(&format!("{} has content", path.display()), || {
            std::fs::read_to_string(&path).ok().filter(|it| !it.is_empty())
        })
    }

    #[track_caller]
    fn until_file_is(&self, job: &str, path: &str, expected: &str) {
        until(&format!("{path} is {expected:?}"), || {
            (self.task_file(job, path) == expected).then_some(())
        });
    }

    #[track_caller]
    fn task_state(&self, job: &str) -> Value {
        newest_allocation(self, job)["TaskStates"]["app"].clone()
    }

    #[track_caller]
    fn until_event(&self, job: &str, text: &str) {
        until(&format!("{job} reports {text:?}"), || {
            self.task_state(job)["Events"].to_string().contains(text).then_some(())
        });
    }

    fn restart_agent(&self) {
        self.kill_agent();
        self.start_agent();
    }

    fn stored_files_with(&self, text: &str) -> Vec<PathBuf> {
        let (mut folders, mut found) = (vec![self.data_dir.clone()], Vec::new());
        let pattern = regex::bytes::Regex::new(&regex::escape(text)).unwrap();
        while let Some(folder) = folders.pop() {
            for path in std::fs::read_dir(folder).unwrap().flatten().map(|it| it.path()) {
                if path.is_dir() {
                    folders.push(path);
                } else if path.is_file()
                    && pattern.is_match(&std::fs::read(&path).unwrap_or_default())
                {
                    found.push(path);
                }
            }
        }
        found
    }
}

#[track_caller]
fn newest_allocation(sandbox: &Sandbox, job: &str) -> Value {
    sandbox.allocations(job).pop().unwrap()
}
