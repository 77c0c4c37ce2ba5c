//! A sandbox whose target is either the embedded agent or Nomad, so that one test can run on both.

use std::ops::Deref;

use serde_json::{Value, json};
use trueup::testing::{CommandOutput, Nomad, Sandbox};

pub struct Target<'a> {
    sandbox: Sandbox,
    nomad: Option<&'a Nomad>,
}

impl Deref for Target<'_> {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl<'a> Target<'a> {
    pub fn embedded() -> Self {
        let mut sandbox = Sandbox::new();
        sandbox.env.push(("TRUEUP_ADDR".into(), "local".into()));
        sandbox.start_agent();
        Self { sandbox, nomad: None }
    }

    pub fn on(nomad: &'a Nomad) -> Self {
        Self { sandbox: nomad.sandbox(), nomad: Some(nomad) }
    }

    pub fn with_env(mut self, name: &str, value: &str) -> Self {
        self.sandbox.env.push((name.into(), value.into()));
        self
    }

    #[track_caller]
    pub fn api(&self, method: &str, path: &str, body: &Value) -> Value {
        match self.nomad {
            Some(nomad) => nomad.api(method, path, body),
            None => self.sandbox.api(method, path, body),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.api("GET", path, &Value::Null)
    }

    /// Creates a namespace on Nomad. The embedded agent accepts any namespace without that.
    pub fn make_namespace(&self, name: &str) {
        if self.nomad.is_some() {
            self.api("PUT", "/v1/namespace", &json!({"Name": name}));
        }
    }

    pub fn put(&self, job: &Job) {
        self.write(&format!("{}.nomad.hcl", job.name), &job.text());
    }

    #[track_caller]
    pub fn apply(&self, job: &Job) -> CommandOutput {
        self.put(job);
        self.run(&["apply"])
    }

    #[track_caller]
    pub fn plan(&self) -> CommandOutput {
        self.run(&["plan", "--detailed-exitcode"])
    }

    /// Registers a job as another tool would: the target parses it, and no record is written.
    #[track_caller]
    pub fn register_by_hand(&self, job: &Job) {
        let parsed = self.api("POST", "/v1/jobs/parse", &json!({"JobHCL": job.text()}));
        self.api("POST", "/v1/jobs", &json!({"Job": parsed}));
    }

    #[track_caller]
    pub fn version(&self, job: &str) -> u64 {
        self.get(&format!("/v1/job/{job}"))["Version"].as_u64().unwrap()
    }

    /// The ids of the job's allocations that have this status, sorted.
    #[track_caller]
    pub fn allocs(&self, job: &str, status: &str) -> Vec<String> {
        let all = self.get(&format!("/v1/job/{job}/allocations"));
        let wanted = all.as_array().unwrap().iter().filter(|it| it["ClientStatus"] == status);
        let mut ids: Vec<_> = wanted.map(|it| it["ID"].as_str().unwrap().to_owned()).collect();
        ids.sort();
        ids
    }

    /// Waits until `status` gives the job this health, and returns its entry.
    #[track_caller]
    pub fn until_health(&self, job: &str, health: &str) -> Value {
        let status = || self.ok(&["status", job, "--format", "json"]).json();
        trueup::testing::until(&format!("{job} is {health}"), || {
            Some(status()).filter(|it| it["health"] == health)
        })
    }

    /// The job's events of one kind.
    #[track_caller]
    pub fn events(&self, job: &str, kind: &str) -> Vec<Value> {
        let lines = self.ok(&["events", job, "--format", "json"]).stdout;
        let events = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|it| it["kind"] == kind).collect()
    }

    /// Returns the lines that tasks have appended to the file `$NOTES`.
    pub fn notes(&self) -> Vec<String> {
        std::fs::read_to_string(self.path("notes"))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// A service that appends `word` to `$NOTES` each time it starts.
    pub fn service(&self, name: &'static str, word: &str) -> Job {
        let notes = self.path("notes").to_str().unwrap().to_owned();
        let script = format!("echo {word} >> $NOTES; echo says {word}; exec sleep 600");
        Job { name, kind: "service", script, notes, ..Job::default() }
    }

    /// A batch job that is not tried again.
    pub fn batch(&self, name: &'static str, script: &str) -> Job {
        let job = Job { kind: "batch", ..self.service(name, "") };
        job.script(script).group("reschedule {\n attempts = 0\n unlimited = false\n}")
    }
}

/// A job of one group with one shell task. Each builder adds lines to the block that it names.
#[derive(Clone, Default)]
pub struct Job {
    pub name: &'static str,
    pub kind: &'static str,
    script: String,
    notes: String,
    head: String,
    group: String,
    update: String,
    task: String,
    memory: Option<u64>,
}

impl Job {
    pub fn kind(&self, kind: &'static str) -> Self {
        Self { kind, ..self.clone() }
    }

    pub fn script(&self, script: &str) -> Self {
        Self { script: script.to_owned(), ..self.clone() }
    }

    pub fn head(&self, lines: &str) -> Self {
        Self { head: format!("{}\n{lines}", self.head), ..self.clone() }
    }

    pub fn group(&self, lines: &str) -> Self {
        Self { group: format!("{}\n{lines}", self.group), ..self.clone() }
    }

    pub fn update(&self, lines: &str) -> Self {
        Self { update: format!("{}\n{lines}", self.update), ..self.clone() }
    }

    pub fn task(&self, lines: &str) -> Self {
        Self { task: format!("{}\n{lines}", self.task), ..self.clone() }
    }

    pub fn memory(&self, megabytes: u64) -> Self {
        Self { memory: Some(megabytes), ..self.clone() }
    }

    pub fn text(&self) -> String {
        let Self { name, kind, script, notes, head, group, update, task, memory } = self;
        let settle =
            if update.contains("min_healthy_time") { "" } else { "min_healthy_time = \"100ms\"" };
        let update = if kind.ends_with("batch") {
            String::new()
        } else {
            format!("update {{\n{settle}\n{update}\n}}")
        };
        let memory = memory.unwrap_or(64);
        let restart = if group.contains("restart {") {
            ""
        } else {
            "restart {\nattempts = 0\nmode = \"fail\"\n}"
        };
        format!(
            r#"job "{name}" {{
  type = "{kind}"
  {head}
  group "main" {{
    {update}
    {group}
    {restart}
    task "main" {{
      driver      = "raw_exec"
      kill_signal = "SIGTERM"
      {task}
      env {{
        NOTES = {notes:?}
      }}
      config {{
        command = "/bin/sh"
        args    = ["-c", {script:?}]
      }}
      resources {{
        memory = {memory}
      }}
    }}
  }}
}}
"#
        )
    }
}
