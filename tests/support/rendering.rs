//! Reading job files: `render` and `validate`, and the files around the jobs.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod bounds;
mod discovery;
mod limits;
mod mistakes;
mod oracle;
mod saved;
mod settings;
mod variables;

use serde_json::Value;
use support::Sandbox;

/// A valid job. `more` goes into its task, on line 8.
fn job(name: &str, more: &str) -> String {
    format!(
        r#"job "{name}" {{
  group "g" {{
    task "t" {{
      driver = "raw_exec"
      config {{
        command = "true"
      }}
      {more}
    }}
  }}
}}
"#
    )
}

/// A valid job whose task has this value in its environment, as `V`.
fn job_with_value(expression: &str) -> String {
    job("a", &format!("env {{ V = {expression} }}"))
}

impl Sandbox {
    #[track_caller]
    fn render(&self, args: &[&str]) -> Value {
        self.ok(&[&["render"], args].concat()).json()
    }

    /// The `V` of a job's task.
    #[track_caller]
    fn value(&self, args: &[&str]) -> String {
        self.render(args)["Job"]["TaskGroups"][0]["Tasks"][0]["Env"]["V"].as_str().unwrap().into()
    }
}
