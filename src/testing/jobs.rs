//! Small job files whose tasks start at once.

/// A job of one group with one `raw_exec` task, which is neither restarted nor rescheduled.
#[derive(Clone, Default)]
pub struct JobFile {
    pub(super) name: String,
    script: String,
    image: Option<String>,
    job: String,
    update: String,
    group: String,
    task: String,
}

/// A service that runs until it is stopped. A change of `version` replaces its process.
pub fn service(name: &str, version: &str) -> JobFile {
    JobFile {
        name: name.into(),
        script: format!("exec sleep 600 # {version}"),
        ..JobFile::default()
    }
}

/// A service whose task fails at once.
pub fn crashing(name: &str) -> JobFile {
    JobFile {
        update: "min_healthy_time = \"5s\"".into(),
        ..service(name, "").script("echo no database >&2; exit 1")
    }
}

/// A service that starts, but takes minutes to become healthy.
pub fn slow(name: &str) -> JobFile {
    JobFile { update: "min_healthy_time = \"4m\"".into(), ..service(name, "slow") }
}

pub fn batch(name: &str, script: &str) -> JobFile {
    service(name, "").script(script).job("type = \"batch\"")
}

impl JobFile {
    pub fn script(self, script: &str) -> Self {
        Self { script: script.into(), ..self }
    }

    /// Makes its task a container.
    pub fn image(self, image: &str) -> Self {
        Self { image: Some(image.into()), ..self }
    }

    pub fn job(self, lines: &str) -> Self {
        Self { job: format!("{}\n{lines}", self.job), ..self }
    }

    pub fn update(self, lines: &str) -> Self {
        Self { update: format!("{}\n{lines}", self.update), ..self }
    }

    pub fn group(self, lines: &str) -> Self {
        Self { group: format!("{}\n{lines}", self.group), ..self }
    }

    pub fn task(self, lines: &str) -> Self {
        Self { task: format!("{}\n{lines}", self.task), ..self }
    }

    pub fn text(&self) -> String {
        let Self { name, script, image, job, update, group, task } = self;
        let (driver, image) = match image {
            Some(image) => ("docker", format!("image = {image:?}\n")),
            None => ("raw_exec", String::new()),
        };
        let at_once =
            if update.contains("min_healthy_time") { "" } else { "min_healthy_time = \"0s\"" };
        let update = if job.contains("batch") {
            String::new()
        } else {
            format!("update {{\n{at_once}\n{update}\n}}")
        };
        let reschedule = if job.contains("\"sys") {
            ""
        } else {
            "reschedule {\nattempts = 0\nunlimited = false\n}"
        };
        format!(
            "job \"{name}\" {{\n{job}\n{update}\ngroup \"g\" {{\n{group}\nrestart {{ attempts = 0 }}\n{reschedule}\n\
             task \"t\" {{\ndriver = \"{driver}\"\nconfig {{\n{image}command = \"/bin/sh\"\nargs = [\"-c\", {script:?}]\n}}\n{task}\n}}\n}}\n}}\n"
        )
    }
}

/// The text of a web service's job, as people write it: a container with a port, a check and a template.
pub fn typical(name: &str, tag: &str, count: u32) -> String {
    TYPICAL.replace("NAME", name).replace("TAG", tag).replace("COUNT", &count.to_string())
}

const TYPICAL: &str = r#"variable "tag" {
  type    = string
  default = "TAG"
}

job "NAME" {
  datacenters = ["dc1"]

  group "web" {
    count = COUNT
    network {
      port "http" { to = 8080 }
    }
    service {
      name     = "NAME"
      provider = "nomad"
      port     = "http"
      tags     = ["traefik.enable=true", "traefik.http.routers.NAME.rule=Host(`NAME.example`)"]
      check {
        type     = "http"
        path     = "/health"
        interval = "10s"
        timeout  = "2s"
      }
    }
    task "server" {
      driver = "docker"
      config {
        image = "registry.example/NAME:${var.tag}"
        ports = ["http"]
      }
      env {
        PORT = "${NOMAD_PORT_http}"
      }
      template {
        destination = "local/upstreams"
        data        = <<-EOT
          {{ range nomadService "db" }}{{ .Address }}:{{ .Port }}
          {{ end }}
        EOT
      }
      resources {
        cpu    = 200
        memory = 128
      }
    }
  }
}
"#;
