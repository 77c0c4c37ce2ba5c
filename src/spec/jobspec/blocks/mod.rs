//! The job specification's blocks: for each, the names that it takes and where they go.

mod connect;
mod group;
mod service;
mod task;

use super::Reader;
use super::places::Place;
use crate::model::{
    Affinity, Constraint, Job, List, Multiregion, MultiregionStrategy, Parameterized, Periodic,
    Region, Secret, Spread, SpreadTarget, Task, TaskGroup, Ui, UiLink, Vault,
};

pub fn job(b: &mut Reader) -> Job {
    let label = b.label();
    let mut task_groups = lone_tasks(b);
    task_groups.append(&mut b.labelled("group", group::group));
    let inherited = Inherited {
        vault: b.block("vault", task::vault),
        secrets: b.labelled("secret", task::secret),
    };
    inherited.pass_to(task_groups.iter_mut().flat_map(|group| &mut group.tasks), b);
    let id = b.get::<Option<String>>("id").unwrap_or(label);
    Job {
        name: b.get::<Option<String>>("name").unwrap_or_else(|| id.clone()),
        id,
        region: b.get("region"),
        namespace: b.get("namespace"),
        job_type: b.get("type"),
        priority: b.get("priority"),
        all_at_once: b.get("all_at_once"),
        datacenters: b.get("datacenters"),
        node_pool: b.get("node_pool"),
        constraints: b.blocks("constraint", constraint),
        affinities: b.blocks("affinity", affinity),
        task_groups,
        update: b.block("update", group::update),
        multiregion: b.block("multiregion", multiregion),
        spreads: b.blocks("spread", spread),
        periodic: b.block("periodic", periodic),
        parameterized_job: b.block("parameterized", |b| Parameterized {
            payload: b.get("payload"),
            meta_required: b.get("meta_required"),
            meta_optional: b.get("meta_optional"),
        }),
        reschedule: b.block("reschedule", group::reschedule),
        migrate: b.block("migrate", group::migrate),
        meta: b.map_or_attribute("meta"),
        ui: b.block("ui", |b| Ui {
            description: b.get("description"),
            links: b.blocks("link", |b| UiLink { label: b.get("label"), url: b.get("url") }),
        }),
        ..Job::default()
    }
}

/// A task written directly in the job gets a group of its own name.
fn lone_tasks(b: &mut Reader) -> List<TaskGroup> {
    let tasks = b.labelled("task", task::task).into_inner();
    for place in b.place.children.iter_mut().filter(|place| place.name == "task") {
        *place = Place { name: "group".into(), children: vec![place.clone()], ..place.clone() };
    }
    let group = |task: Task| TaskGroup {
        name: task.name.clone(),
        tasks: vec![task].into(),
        ..TaskGroup::default()
    };
    tasks.into_iter().map(group).collect()
}

/// What a job or group holds only on behalf of its tasks.
struct Inherited {
    vault: Option<Vault>,
    secrets: List<Secret>,
}

impl Inherited {
    fn pass_to<'t>(&self, tasks: impl Iterator<Item = &'t mut Task>, b: &Reader) {
        let bytes = serde_json::to_vec(&(&self.vault, &self.secrets)).map_or(0, |json| json.len());
        for task in tasks.take_while(|_| b.evaluator.spend(bytes, b.place.head).is_ok()) {
            task.vault = task.vault.take().or_else(|| self.vault.clone());
            task.secrets.extend_from_slice(&self.secrets);
        }
    }
}

fn periodic(b: &mut Reader) -> Periodic {
    let (spec, specs): (Option<String>, List<String>) = (b.get("cron"), b.get("crons"));
    Periodic {
        enabled: b.get("enabled"),
        spec_type: (spec.is_some() || b.has("crons")).then(|| "cron".into()),
        spec,
        specs,
        prohibit_overlap: b.get("prohibit_overlap"),
        time_zone: b.get("time_zone"),
    }
}

fn multiregion(b: &mut Reader) -> Multiregion {
    Multiregion {
        strategy: b.block("strategy", |b| MultiregionStrategy {
            max_parallel: b.get("max_parallel"),
            on_failure: b.get("on_failure"),
        }),
        regions: b.labelled("region", |b| Region {
            name: b.label(),
            count: b.get("count"),
            datacenters: b.get("datacenters"),
            node_pool: b.get("node_pool"),
            meta: b.map("meta"),
        }),
    }
}

/// `attribute`, `operator` and `value`. An operator may also be a setting that holds the value.
fn comparison(b: &mut Reader, shorthands: &[&'static str]) -> Constraint {
    let mut text = |name| b.get::<Option<String>>(name).unwrap_or_default();
    let mut it = Constraint {
        l_target: text("attribute"),
        r_target: text("value"),
        operand: text("operator"),
    };
    for &operator in shorthands {
        let value = text(operator);
        if !value.is_empty() {
            (it.operand, it.r_target) = (operator.into(), value);
        }
    }
    if it.operand.is_empty() {
        it.operand = "=".into();
    }
    it
}

fn constraint(b: &mut Reader) -> Constraint {
    let mut it = comparison(b, &["version", "semver", "regexp", "set_contains"]);
    for operator in ["is_set", "is_not_set", "set_contains_all", "set_contains_any"] {
        if b.get::<Option<String>>(operator).is_some() {
            let message = format!("`{operator}` is ignored as a setting, as Nomad ignores it");
            let warning = b.evaluator.warning(b.span_of(operator), message);
            b.report(warning.help(format!("write operator = \"{operator}\"")));
        }
    }
    if let Some(distinct) = b.get::<Option<bool>>("distinct_hosts") {
        (it.operand, it.r_target) = ("distinct_hosts".into(), distinct.to_string());
    }
    if let Some(property) = b.get::<Option<String>>("distinct_property").filter(|it| !it.is_empty())
    {
        (it.operand, it.l_target) = ("distinct_property".into(), property);
    }
    it
}

fn affinity(b: &mut Reader) -> Affinity {
    let shorthands =
        ["version", "semver", "regexp", "set_contains_any", "set_contains_all", "set_contains"];
    let Constraint { l_target, r_target, operand } = comparison(b, &shorthands);
    Affinity { l_target, r_target, operand, weight: b.get("weight") }
}

fn spread(b: &mut Reader) -> Spread {
    Spread {
        attribute: b.get("attribute"),
        weight: b.get("weight"),
        spread_target: b
            .labelled("target", |b| SpreadTarget { value: b.label(), percent: b.get("percent") }),
    }
}
