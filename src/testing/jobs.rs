//! Small job files that start at once, and ways to tell what has become of them.

// Each test binary uses its own part of this module.
#![allow(dead_code)]

use serde_json::Value;

use crate::support::{Sandbox, until};

/// A job of one group with one `raw_exec` task, which fails for good at its first failure.
#[derive(Clone, Default)]
pub struct JobFile {
    name: String,
    script: String,
    image: Option<String>,
    job: String,
    update: String,
    group: String,
    task: String,
}

/// It runs until it is stopped. Another `version` replaces its process.
pub fn service(name: &str, version: &str) -> JobFile {
    JobFile {
        name: name.into(),
        script: format!("exec sleep 600 # {version}"),
        ..JobFile::default()
    }
}

pub fn crashing(name: &str) -> JobFile {
    JobFile {
        update: "min_healthy_time = \"5s\"".into(),
        ..service(name, "").script("echo no database >&2; exit 1")
    }
}

/// It starts, and is not healthy for a long time.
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

impl Sandbox {
    /// Writes it as `NAME.nomad.hcl`.
    pub fn put(&self, job: JobFile) {
        self.write(&format!("{}.nomad.hcl", job.name), &job.text());
    }

    pub fn version(&self, job: &str) -> u64 {
        self.get(&format!("/v1/job/{job}"))["Version"].as_u64().unwrap()
    }

    /// Which allocations run, and since when: it differs after any restart.
    pub fn processes(&self, job: &str) -> Vec<String> {
        let identity = |it: &Value| format!("{} {}", it["ID"], it["TaskStates"]["t"]["StartedAt"]);
        self.running(job).iter().map(identity).collect()
    }

    /// The job's entry in `status`.
    pub fn status_of(&self, job: &str) -> Value {
        let status = self.ok(&["status", "--format", "json"]).json();
        status["jobs"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["job"] == job)
            .cloned()
            .unwrap_or_default()
    }

    /// Until exactly one allocation runs, and that is of `service(job, version)`.
    #[track_caller]
    pub fn until_it_runs(&self, job: &str, version: &str) {
        until(&format!("{job} runs {version}"), || {
            let (_, spec) = self.try_api("GET", &format!("/v1/job/{job}"), "")?;
            let number = serde_json::from_str::<Value>(&spec).ok()?["Version"].clone();
            let versions: Vec<_> =
                self.running(job).iter().map(|it| it["JobVersion"].clone()).collect();
            (spec.contains(&format!("# {version}\"")) && versions == [number]).then_some(())
        });
    }
}
