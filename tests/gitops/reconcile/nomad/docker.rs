//! A pull that never ends, on both targets.

use std::net::TcpListener;

use trueup::testing::{Nomad, NomadOptions, until};

use crate::support::target::Target;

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
    // This registry accepts connections and never answers. It listens outside Nomad's network
    // namespace, because the engine is outside too.
    let registry = TcpListener::bind("127.0.0.1:0").unwrap();
    let image = format!("{}/stuck:1", registry.local_addr().unwrap());
    let embedded = Target::embedded();
    let nomad = Nomad::start(NomadOptions { docker: true, ..NomadOptions::default() });
    until("Nomad finds the engine", || {
        (nomad.get("/v1/nodes")[0]["Drivers"]["docker"]["Healthy"] == true).then_some(())
    });
    for target in [embedded, Target::on(&nomad)] {
        target.write("stuck.nomad.hcl", &job(&image, "3s"));
        let apply = target.spawn(&["apply"]);
        apply.until_it_says(&format!("pulling {image}"));
        let ended = apply.finish().exits(5);
        let result =
            ended.stdout.lines().find(|line| line.contains("failed: task main: ")).unwrap();
        assert!(result.contains(&image) && result.contains("image_pull_timeout"), "{result}");
    }
}
