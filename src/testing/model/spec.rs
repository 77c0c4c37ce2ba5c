//! What a job or a variable holds, in a few bytes. A job carries its spec in its environment, so
//! the node and the checker can tell which one is in the cluster without comparing jobs.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use serde_json::json;

use super::names::Namespace;
use super::names::{Key, Name};
use crate::model::{ClusterObject, DynamicVolume, Job};

/// Every secret starts with this, and nothing else does.
pub const SECRET_MARK: &str = "hunter2";
pub const NODE_MEMORY_MB: u64 = 1000;
const SPEC_VARIABLE: &str = "SPEC";
/// Nothing in this name says that it holds a secret, so only its declaration hides it.
const SENSITIVE_VARIABLE: &str = "UPSTREAM";
const ITEM: &str = "value";
const SECOND: i64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    Crashes,
    Unplaceable,
    /// The target refuses to register it.
    Rejected,
}

/// What only one job at a time can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scarce {
    Room,
    Port,
}

/// Anything but a job has only a version.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spec {
    pub version: u8,
    pub flaw: Option<Flaw>,
    pub needs: Option<Scarce>,
    pub auto_revert: bool,
    /// Which sensitive value the job has. Zero is none.
    pub sensitive: u8,
    /// Whether a template names [`Name::NamedSecret`].
    pub has_template: bool,
    /// Whether its group asks for [`Name::Data`].
    pub has_volume: bool,
    /// Whether it asks for [`Name::Pool`]. Otherwise any pool will do.
    pub is_in_pool: bool,
}

impl Spec {
    /// No commit has such a version, so a variable's value is then no source's secret.
    pub const FIRST_OUTSIDE_VERSION: u8 = 200;
    pub const FLAWS: [Flaw; 3] = [Flaw::Crashes, Flaw::Unplaceable, Flaw::Rejected];
    pub const NEEDS: [Scarce; 2] = [Scarce::Room, Scarce::Port];

    pub fn at(version: u8) -> Self {
        Self { version, ..Self::default() }
    }

    pub fn packed(self) -> u64 {
        let flaw = self.flaw.map_or(0, |it| it as u8 + 1);
        let needs = self.needs.map_or(0, |it| it as u8 + 1);
        let (reverts, template) = (self.auto_revert.into(), self.has_template.into());
        u64::from_le_bytes([
            self.version,
            flaw,
            needs,
            reverts,
            self.sensitive,
            template,
            self.has_volume.into(),
            self.is_in_pool.into(),
        ])
    }

    pub fn of_job(job: &Job) -> Self {
        let packed: u64 = job.task_groups[0].tasks[0].env[SPEC_VARIABLE].parse().unwrap();
        let [version, flaw, needs, reverts, sensitive, template, volume, pool] =
            packed.to_le_bytes();
        Self {
            version,
            flaw: flaw.checked_sub(1).map(|it| Self::FLAWS[usize::from(it)]),
            needs: needs.checked_sub(1).map(|it| Self::NEEDS[usize::from(it)]),
            auto_revert: reverts > 0,
            sensitive,
            has_template: template > 0,
            has_volume: volume > 0,
            is_in_pool: pool > 0,
        }
    }

    pub fn of_items(items: &BTreeMap<String, String>) -> Self {
        Self::at(items[ITEM].rsplit('-').next().unwrap().parse().unwrap())
    }

    pub fn items(self, variable: Name) -> BTreeMap<String, String> {
        [(ITEM.to_owned(), self.value(variable))].into()
    }

    pub fn value(self, variable: Name) -> String {
        let is_secret = self.version < Self::FIRST_OUTSIDE_VERSION && variable != Name::Flags;
        let mark = if is_secret { SECRET_MARK } else { "plain" };
        format!("{mark}-{variable:?}-{:03}", self.version)
    }

    pub fn of_volume(volume: &DynamicVolume) -> Self {
        Self::at(volume.parameters["uid"].parse().unwrap())
    }

    pub fn volume(self, key: Key) -> DynamicVolume {
        DynamicVolume {
            name: key.name.text().into(),
            namespace: key.namespace.text().into(),
            plugin_id: DynamicVolume::MKDIR.into(),
            parameters: [("uid".to_owned(), self.version.to_string())].into(),
            ..DynamicVolume::default()
        }
    }

    pub fn of_object(object: &ClusterObject) -> Self {
        Self::at(object.text_at("/Description").parse().unwrap())
    }

    /// A CSI volume has no description, and its name stands for one.
    pub fn object(self, key: Key) -> Option<ClusterObject> {
        let version = self.version.to_string();
        let job = json!({"Namespace": Namespace::Default.text(), "JobID": Name::Web.text()});
        Some(ClusterObject::new(
            key.as_object()?,
            json!({"Name": version, "Description": version, "JobACL": job}),
        ))
    }

    pub fn sensitive_value(self) -> Option<String> {
        (self.sensitive > 0).then(|| format!("{SECRET_MARK}-job-{:03}", self.sensitive))
    }

    /// The variables and the volume that a job with this spec may use.
    pub fn reads(self, job: Key) -> impl Iterator<Item = Key> {
        let all = [
            (Name::CommonSecret, job.is_job()),
            (Name::WebSecret, job.name == Name::Web),
            (Name::NamedSecret, self.has_template),
            (Name::Flags, job.name == Name::Api),
            (Name::Data, self.has_volume),
        ];
        all.into_iter().filter(|it| it.1).map(move |it| it.0.within(job.namespace))
    }

    /// The objects that must exist before this spec is written.
    pub fn needs_objects(self, key: Key) -> impl Iterator<Item = Key> {
        let all = [
            (Key::SPACE, key.namespace == Namespace::Staging),
            (Key::POOL, self.is_in_pool),
            (Key::POLICY, key == Name::Web.within(Namespace::Default)),
        ];
        all.into_iter().filter(|it| it.1).map(|it| it.0)
    }

    pub fn job(self, key: Key) -> Job {
        static SERVICE: LazyLock<Job> = LazyLock::new(|| plain_job("service"));
        static BATCH: LazyLock<Job> = LazyLock::new(|| plain_job("batch"));
        let mut job = if key.is_batch() { BATCH.clone() } else { SERVICE.clone() };
        (job.id, job.name) = (key.name.text().into(), key.name.text().into());
        job.namespace = Some(key.namespace.text().into());
        job.node_pool = Some(if self.is_in_pool { Name::Pool.text() } else { "all" }.into());
        let group = &mut job.task_groups[0];
        group.update.iter_mut().for_each(|update| update.auto_revert = Some(self.auto_revert));
        if self.needs == Some(Scarce::Port) {
            group.networks = parse(json!([{"ReservedPorts": [{"Label": "http", "Value": 80}]}]));
        }
        if self.has_volume {
            group.volumes = parse(
                json!({"v": {"Name": "v", "Type": "host", "Source": Name::Data.text(), "ReadOnly": true}}),
            );
        }
        let task = &mut group.tasks[0];
        task.env.insert(SPEC_VARIABLE.into(), self.packed().to_string());
        task.env.extend(self.sensitive_value().map(|it| (SENSITIVE_VARIABLE.into(), it)));
        if self.has_template {
            let text = format!("{{{{ nomadVar \"{}\" }}}}", Name::NamedSecret.text());
            task.templates = parse(json!([{"EmbeddedTmpl": text, "DestPath": "secrets/db"}]));
        }
        if self.flaw == Some(Flaw::Unplaceable) {
            task.resources = parse(json!({"MemoryMB": 2 * NODE_MEMORY_MB}));
        } else if self.needs == Some(Scarce::Room) {
            task.resources = parse(json!({"MemoryMB": NODE_MEMORY_MB * 6 / 10}));
        }
        if self.flaw == Some(Flaw::Rejected) {
            // The target's refusal quotes the driver's name.
            task.driver = self.sensitive_value().unwrap_or("qemu".into());
        }
        job
    }
}

fn parse<T: serde::de::DeserializeOwned>(value: serde_json::Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// A job with one task, which is neither restarted nor rescheduled.
fn plain_job(kind: &str) -> Job {
    let update = json!({"MinHealthyTime": SECOND, "HealthyDeadline": 60 * SECOND});
    parse(json!({"Type": kind, "TaskGroups": [{
        "Name": "g",
        "Update": (kind == "service").then_some(update),
        "ReschedulePolicy": {"Attempts": 0, "Unlimited": false},
        "Tasks": [{
            "Name": "main",
            "Driver": "raw_exec",
            "Config": {"command": "/bin/app"},
            "Resources": {"CPU": 10, "MemoryMB": 10},
        }],
    }]}))
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let traits = [
            self.flaw.map(|it| format!("{it:?}")),
            self.needs.map(|it| format!("{it:?}")),
            self.auto_revert.then(|| "AutoRevert".into()),
            (self.sensitive > 0).then(|| format!("Sensitive{}", self.sensitive)),
            self.has_template.then(|| "Template".into()),
            self.has_volume.then(|| "Volume".into()),
            self.is_in_pool.then(|| "InPool".into()),
        ];
        write!(f, "v{}", self.version)?;
        traits.iter().flatten().try_for_each(|it| write!(f, "+{it}"))
    }
}
