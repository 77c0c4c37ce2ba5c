//! A pull that never ends, on both targets.

use std::net::TcpListener;

use crate::real_nomad::{Nomad, Options};
use crate::stage::Stage;
use crate::support::until;

fn job(image: &str, limit: &str) -> String {
    format!(
        r#"job "stuck" {{
  group "main" {{
    restart {{
      attempts = 0
      mode     = "fail"
    }}
    task "main" {{
      driver = "docker"
      config {{
        image              = "{image}"
        image_pull_timeout = "{limit}"
      }}
    }}
  }}
}}
"#
    )
}

#[test]
#[ignore = "needs nomad and docker"]
fn a_stuck_pull_is_shown_and_ends_the_wait() {
    // A registry that takes connections and never answers. It is where the engine is, outside Nomad's network.
    let registry = TcpListener::bind("127.0.0.1:0").unwrap();
    let image = format!("{}/stuck:1", registry.local_addr().unwrap());
    let embedded = Stage::embedded();
    let nomad = Nomad::start(Options { docker: true, ..Options::default() });
    until("Nomad finds the engine", || {
        (nomad.get("/v1/nodes")[0]["Drivers"]["docker"]["Healthy"] == true).then_some(())
    });
    for stage in [embedded, Stage::on(&nomad)] {
        stage.write("stuck.nomad.hcl", &job(&image, "3s"));
        let apply = stage.spawn(&["apply"]);
        apply.until_it_says(&format!("pulling {image}"));
        let ended = apply.finish().exits(5);
        let verdict =
            ended.stdout.lines().find(|line| line.contains("failed: task main: ")).unwrap();
        assert!(verdict.contains(&image) && verdict.contains("image_pull_timeout"), "{verdict}");
    }
}
