//! Small job files for the tests of plans, and sandboxes that hold them.

use trueup::testing::Sandbox;

/// A job whose only task is a shell script, with more settings for its group and its task.
pub fn script(name: &str, kind: &str, script: &str, group: &str, task: &str) -> String {
    format!(
        r#"job "{name}" {{
  type = "{kind}"
  group "main" {{
    restart {{
      attempts = 0
      mode     = "fail"
    }}
    reschedule {{
      attempts  = 0
      unlimited = false
    }}
    {group}
    task "main" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args    = ["-c", {script:?}]
      }}
      {task}
    }}
  }}
}}
"#
    )
}

pub fn batch(name: &str, command: &str, task: &str) -> String {
    script(name, "batch", command, "", task)
}

/// A service that is healthy almost as soon as it runs. `update` goes into the block of that name.
pub fn service(name: &str, update: &str, task: &str) -> String {
    let group = format!("update {{\nmin_healthy_time = \"50ms\"\n{update}\n}}");
    script(name, "service", "exec sleep 600", &group, task)
}

pub fn container(name: &str, image: &str, group: &str, task: &str) -> String {
    format!(
        "job \"{name}\" {{\n  group \"main\" {{\n{group}\n    task \"main\" {{\n      driver = \"docker\"\n      \
         config {{\n        image = \"{image}\"\n      }}\n{task}\n    }}\n  }}\n}}\n"
    )
}

/// A sandbox whose source is called `shop`, and whose commits get the same ids on every run.
pub fn shop() -> Sandbox {
    let mut sandbox = Sandbox::new();
    for name in ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"] {
        sandbox.set_env(name, "2026-01-01T00:00:00Z");
    }
    sandbox.write("trueup.hcl", "name = \"shop\"\n");
    sandbox
}

/// A shop whose working tree changes the image of `web`.
pub fn shop_with_a_change() -> Sandbox {
    let sandbox = shop();
    sandbox.write("web.nomad.hcl", &container("web", "web:1", "", ""));
    sandbox.commit("Start");
    sandbox.write("web.nomad.hcl", &container("web", "web:2", "", ""));
    sandbox
}
