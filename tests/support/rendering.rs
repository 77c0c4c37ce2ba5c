//! The smallest valid job, and `trueup render` to see what a job file evaluates to.

use serde_json::Value;
use trueup::testing::Sandbox;

/// A valid job. `more` goes into its task, on line 8.
pub fn job(name: &str, more: &str) -> String {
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
pub fn job_with_value(expression: &str) -> String {
    job("a", &format!("env {{ V = {expression} }}"))
}

/// Runs `trueup render` in a sandbox.
pub trait RenderSandbox {
    fn render(&self, args: &[&str]) -> Value;

    /// Renders a job, and returns the value of `V` in its task's environment.
    fn rendered_value(&self, args: &[&str]) -> String;
}

impl RenderSandbox for Sandbox {
    #[track_caller]
    fn render(&self, args: &[&str]) -> Value {
        self.ok(&[&["render"], args].concat()).json()
    }

    #[track_caller]
    fn rendered_value(&self, args: &[&str]) -> String {
        self.render(args)["Job"]["TaskGroups"][0]["Tasks"][0]["Env"]["V"].as_str().unwrap().into()
    }
}
