//! Container jobs that start no task, and repositories with a remote, for the tests of `set`, `images` and previews.

use std::fs;

use trueup::testing::Sandbox;

/// `head` goes before the job, and `task` into its task.
pub fn idle(name: &str, head: &str, image: &str, task: &str) -> String {
    format!(
        r#"{head}
job "{name}" {{
  group "g" {{
    count = 0
    task "t" {{
      driver = "docker"
      config {{
        image = "{image}"
      }}
      {task}
    }}
  }}
}}
"#
    )
}

/// A job whose image has the variable `tag`.
pub fn tagged(name: &str, repository: &str, tag: &str) -> String {
    let head = format!("variable \"tag\" {{\n  default   =   \"{tag}\" # ours\n}}");
    idle(name, &head, &format!("{repository}:${{var.tag}}"), "")
}

pub trait Checkout {
    fn read(&self, path: &str) -> String;

    /// Commits everything, and pushes it to a new bare repository. Returns that one's path.
    fn publish(&self) -> String;
}

impl Checkout for Sandbox {
    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.repo.join(path)).unwrap()
    }

    fn publish(&self) -> String {
        let remote = self.path("remote.git").to_str().unwrap().to_owned();
        self.commit("Start");
        self.git(&["clone", "--bare", ".", &remote]);
        self.git(&["remote", "add", "origin", &remote]);
        remote
    }
}
