//! Writing small jobs, and looking at what their tasks were given.

use std::path::PathBuf;

use serde_json::Value;

use crate::support::{Ran, Sandbox, until};

/// A task that stays up until it is signalled.
pub const IDLE: &str = "exec sleep 600";

/// Text as an HCL string.
pub fn quoted(text: &str) -> String {
    Value::from(text).to_string().replace("${", "$${").replace("%{", "%%{")
}

/// A `template` block that acts on a change at once.
pub fn template(destination: &str, data: &str, more: &str) -> String {
    format!(
        "template {{\ndestination = {destination:?}\ndata = {}\nsplay = \"0s\"\n{more}\n}}\n",
        quoted(data)
    )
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

impl Sandbox {
    pub fn write_job(&self, name: &str, script: &str, in_group: &str, in_task: &str) {
        self.write(&format!("{name}.nomad.hcl"), &job(name, script, in_group, in_task));
    }

    #[track_caller]
    pub fn apply(&self) -> Ran {
        self.run(&["apply", "--local", "--force-prune"])
    }

    #[track_caller]
    pub fn put(&self, path: &str, item: &str) {
        self.ok(&["var", "put", "--local", path, item]);
    }

    #[track_caller]
    fn newest(&self, job: &str) -> Value {
        self.allocations(job).pop().unwrap()
    }

    /// In the folder of the task `app` of the job's newest allocation.
    #[track_caller]
    pub fn task_path(&self, job: &str, path: &str) -> PathBuf {
        self.data_dir
            .join("alloc")
            .join(self.newest(job)["ID"].as_str().unwrap())
            .join("app")
            .join(path)
    }

    #[track_caller]
    pub fn task_file(&self, job: &str, path: &str) -> String {
        let path = self.task_path(job, path);
        until(&format!("{} has content", path.display()), || {
            std::fs::read_to_string(&path).ok().filter(|it| !it.is_empty())
        })
    }

    #[track_caller]
    pub fn until_file_is(&self, job: &str, path: &str, expected: &str) {
        until(&format!("{path} is {expected:?}"), || {
            (self.task_file(job, path) == expected).then_some(())
        });
    }

    #[track_caller]
    pub fn task_state(&self, job: &str) -> Value {
        self.newest(job)["TaskStates"]["app"].clone()
    }

    #[track_caller]
    pub fn until_event(&self, job: &str, text: &str) {
        until(&format!("{job} reports {text:?}"), || {
            self.task_state(job)["Events"].to_string().contains(text).then_some(())
        });
    }

    /// As after a crash. Tasks keep running.
    pub fn restart_agent(&self) {
        self.kill_agent();
        self.start_agent();
    }

    /// The files of the data folder that hold this text.
    pub fn stored_files_with(&self, text: &str) -> Vec<PathBuf> {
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
