//! Builds the nodes and jobs that the simulation uses.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::model::{Capacity, DriverInfo, Job, Node};

pub const SECOND: i64 = 1_000_000_000;
pub const MEMORY_MB: u64 = 2048;

pub fn node(name: &str) -> Node {
    let driver = DriverInfo { detected: true, healthy: true, ..DriverInfo::default() };
    Node {
        id: name.to_owned().into(),
        name: name.to_owned(),
        datacenter: "dc1".to_owned(),
        node_pool: "default".to_owned(),
        drivers: [("raw_exec".to_owned(), driver)].into(),
        capacity: Capacity {
            cpu_mhz: 4000,
            cores: vec![0, 1],
            memory_mb: MEMORY_MB,
            disk_mb: 100_000,
            networks: [("default".to_owned(), "127.0.0.1".to_owned())].into(),
            min_dynamic_port: 20_000,
            max_dynamic_port: 20_007,
            ..Capacity::default()
        },
        ..Node::default()
    }
}

/// Builds a job in the API's JSON, with one group and one task, a field at a time.
#[derive(Clone)]
pub struct JobBuilder(Value);

impl JobBuilder {
    pub fn new(name: &str, kind: &str) -> Self {
        let task = json!({"Name": "main", "Driver": "raw_exec", "Resources": {"MemoryMB": 100}});
        Self(json!({"ID": name, "Type": kind, "TaskGroups": [{"Name": "g", "Tasks": [task]}]}))
    }

    pub fn job(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0[field] = value.into();
        self
    }

    pub fn group(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["TaskGroups"][0][field] = value.into();
        self
    }

    pub fn task(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["TaskGroups"][0]["Tasks"][0][field] = value.into();
        self
    }

    pub fn count(self, count: u32) -> Self {
        self.group("Count", count)
    }

    pub fn memory(self, mb: u64) -> Self {
        self.task("Resources", json!({"MemoryMB": mb}))
    }

    /// Sets the task's behaviour. Any change to it replaces the allocations. `node.rs` gives some
    /// values a meaning, such as "crash" and "linger".
    pub fn does(self, what: &str) -> Self {
        self.task("Env", json!({"DOES": what}))
    }

    /// Gives the task something to fetch before it starts.
    pub fn with_artifact(self) -> Self {
        self.task("Artifacts", json!([{"GetterSource": "https://files.example/app"}]))
    }

    pub fn static_port(self, port: u16) -> Self {
        self.group("Networks", json!([{"ReservedPorts": [{"Label": "http", "Value": port}]}]))
    }

    pub fn constraint(self, left: &str, operator: &str, right: &str) -> Self {
        self.group("Constraints", json!([{"LTarget": left, "Operand": operator, "RTarget": right}]))
    }

    fn hook(mut self, hook: &str, sidecar: bool) -> Self {
        let lifecycle = json!({"Hook": hook, "Sidecar": sidecar});
        let task = json!({
            "Name": hook, "Driver": "raw_exec", "Lifecycle": lifecycle,
            "Resources": {"MemoryMB": 10},
        });
        self.0["TaskGroups"][0]["Tasks"].as_array_mut().unwrap().push(task);
        self
    }

    pub fn json(&self) -> &Value {
        &self.0
    }

    pub fn build(&self) -> Job {
        serde_json::from_value(self.0.clone()).unwrap()
    }
}

pub fn service(name: &str) -> JobBuilder {
    JobBuilder::new(name, "service")
}

/// The names and types of the random jobs. A name always has the same type, because a cluster
/// refuses to change it.
pub const JOB_NAMES: [(&str, &str); 6] = [
    ("web", "service"),
    ("api", "service"),
    ("agent", "system"),
    ("import", "batch"),
    ("probe", "sysbatch"),
    ("nightly", "batch"),
];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn random(name: &str, kind: &str, rng: &mut Rng) -> JobBuilder {
    let does =
        ["one thing", "another", "a third", "linger", "ignore signals", "crash", "name no image"];
    let restart = json!({"Attempts": rng.u8(..3), "Delay": 2 * SECOND, "Interval": 120 * SECOND});
    let mut builder = JobBuilder::new(name, kind)
        .job("Priority", rng.u8(1..100))
        .does(pick(rng, &does))
        .memory(pick(rng, &[100, 400, 900]))
        .group("RestartPolicy", restart)
        .group("ShutdownDelay", pick(rng, &[0, 0, 8]) * SECOND);
    if !kind.starts_with("sys") {
        builder = builder.count(rng.u32(..5));
        if rng.u8(..4) == 0 {
            builder = builder.constraint("", "distinct_hosts", "true");
        }
    }
    builder = match rng.u8(..4) {
        // A system job would take a shared port on every node that is added for the others.
        0 if kind == "system" => builder.static_port(9100),
        0 => builder.static_port(pick(rng, &[80, 443])),
        1 => builder.group("Networks", json!([{"DynamicPorts": [{"Label": "a"}, {"Label": "b"}]}])),
        _ => builder,
    };
    if rng.u8(..4) == 0 {
        let hook = pick(rng, &["prestart", "poststart", "poststop"]);
        builder = builder.hook(hook, hook != "poststop" && rng.bool());
    }
    if rng.u8(..3) == 0 {
        let reconcile = pick(rng, &["best_score", "keep_replacement"]);
        let disconnect =
            json!({"LostAfter": 60 * SECOND, "Replace": rng.u8(..4) > 0, "Reconcile": reconcile});
        builder = builder.group("Disconnect", disconnect);
    }
    if matches!(name, "web" | "agent" | "nightly") {
        builder = builder.group("EphemeralDisk", json!({"Sticky": rng.u8(..4) > 0}));
    }
    if rng.bool() {
        builder = builder.with_artifact();
    }
    match kind {
        "service" => {
            let policy = json!({"Delay": 5 * SECOND, "MaxDelay": 40 * SECOND});
            let canary = pick(rng, &[0, 0, 1, 2]);
            builder.group("ReschedulePolicy", policy).group("Update", update(canary, rng))
        }
        "system" => builder.group("Update", update(pick(rng, &[0, 0, 50]), rng)),
        _ if name == "nightly" => {
            let periodic = json!({"Spec": "* * * * *", "ProhibitOverlap": rng.bool()});
            builder.count(1).job("Periodic", periodic)
        }
        _ => builder,
    }
}

fn update(canary: u32, rng: &mut Rng) -> Value {
    json!({
        "MaxParallel": pick(rng, &[0, 1, 1, 2]),
        "MinHealthyTime": 3 * SECOND,
        "HealthyDeadline": 30 * SECOND,
        "ProgressDeadline": 90 * SECOND,
        "Stagger": 4 * SECOND,
        "Canary": canary,
        "AutoPromote": canary > 0 && rng.bool(),
        "AutoRevert": rng.bool(),
    })
}
