//! Finds the numbers, names and sizes in a job that are past the embedded agent's limits.
//!
//! The job need not be valid or canonical, because this runs first: validation and canonicalizing
//! are cheap only on a job that is within the limits.

use serde_json::Value;

use super::expansion::Expansion;
use super::json_shape::JsonShape;
use super::support::SettingNotes;
use crate::model::limits::{self, Limit};
use crate::model::{
    Affinity, Constraint, Job, Map, Nanos, ReschedulePolicy, Service, Spread, Task, TaskGroup,
    Template,
};
use crate::spec::jobspec::SpecPath;
use crate::spec::jobspec::limits::DIAGNOSTICS;

/// The settings of a driver that become a process's arguments.
const ARGUMENT_SETTINGS: [&str; 3] = ["command", "args", "entrypoint"];
/// The kernel stores a pointer and a NUL with each argument and variable.
const BYTES_PER_ENTRY: u64 = 9;

/// Returns each setting that is past a limit, with a sentence that names the limit.
pub fn past_limits(job: &Job) -> SettingNotes {
    let mut bounds = Bounds::default();
    bounds.outline(job);
    if bounds.0.is_empty() {
        bounds.job(job);
    }
    bounds.0
}

/// The keys and texts in a driver's setting, at any depth.
fn texts_in(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts_in).collect(),
        Value::Object(fields) => {
            fields.keys().map(String::as_str).chain(fields.values().flat_map(texts_in)).collect()
        }
        _ => Vec::new(),
    }
}

fn sum(amounts: impl IntoIterator<Item = u64>) -> u64 {
    amounts.into_iter().fold(0, u64::saturating_add)
}

/// The size of the parts of a template that are in its delimiters, with the delimiters.
fn action_bytes(template: &Template) -> u64 {
    let (left, right) = template.delimiters();
    let length =
        |rest: &str| left.len() + rest.find(right).map_or(rest.len(), |at| at + right.len());
    template.data().split(left).skip(1).map(length).sum::<usize>() as u64
}

fn services_and_checks(group: &TaskGroup) -> usize {
    group.all_services().map(|service| 1 + service.checks.len()).sum()
}

/// What the rules that choose a node add up to.
#[derive(Clone, Copy, Default)]
struct RuleTotals {
    rules: usize,
    bytes: usize,
}

/// The bytes that each allocation of a group costs beyond the group's own text.
#[derive(Default)]
struct AllocationCost {
    environments: u64,
    services: u64,
}

#[derive(Default)]
struct Bounds(SettingNotes);

impl Bounds {
    fn refuse(&mut self, at: SpecPath, why: String) {
        if self.0.len() < DIAGNOSTICS && self.0.last().is_none_or(|last| last.0 != at) {
            self.0.push((at, why));
        }
    }

    fn check(&mut self, limit: Limit, found: impl TryInto<u64>, at: impl FnOnce() -> SpecPath) {
        if let Err(why) = limit.check(found) {
            self.refuse(at(), why);
        }
    }

    /// Checks what bounds the cost of the other checks, and the length of their messages.
    fn outline(&mut self, job: &Job) {
        let groups = &job.task_groups;
        self.check(limits::GROUPS, groups.len(), SpecPath::job);
        let tasks: usize = groups.iter().map(|group| group.tasks.len()).sum();
        self.check(limits::TASKS, tasks, SpecPath::job);
        let services: usize = groups.iter().map(services_and_checks).sum();
        self.check(limits::SERVICES, services, SpecPath::job);
        let shape = JsonShape::of(job);
        self.check(limits::JOB_BYTES, shape.bytes, SpecPath::job);
        if !self.0.is_empty() {
            return;
        }
        self.check(limits::JOB_VALUES, shape.values, SpecPath::job);
        self.check(limits::JOB_DEPTH, shape.depth, SpecPath::job);
        self.check(limits::KEY_PATH_BYTES, shape.key_path_bytes, SpecPath::job);
        self.check(limits::META_KEYS, job.meta.len(), || SpecPath::job().attr("meta"));
        for (nth, group) in groups.iter().enumerate() {
            let at = &SpecPath::job().nth("group", nth);
            self.check(limits::NAME_BYTES, group.name.len(), || at.clone());
            self.check(limits::GROUP_TASKS, group.tasks.len(), || at.clone());
            self.check(limits::META_KEYS, group.meta.len(), || at.attr("meta"));
            for (nth, task) in group.tasks.iter().enumerate() {
                let at = || at.nth("task", nth);
                self.check(limits::TASK_NAME_BYTES, task.name.len(), at);
                self.check(limits::META_KEYS, task.meta.len(), || at().attr("meta"));
                if task.name.contains('\n') {
                    self.refuse(at(), "a task's name cannot contain a line break".to_owned());
                }
            }
        }
    }

    fn job(&mut self, job: &Job) {
        let at = &SpecPath::job();
        self.meta(&job.meta, at);
        self.reschedule(&job.reschedule, at);
        self.periodic_and_parameterized(job, at);
        let mut rules = RuleTotals {
            rules: job.datacenters.len(),
            bytes: job.datacenters.iter().map(String::len).sum(),
        };
        self.rules(&mut rules, (&job.constraints, &job.affinities, &job.spreads), at);
        self.check(limits::PATTERNS, patterns_in(job), SpecPath::job);
        let tasks = job.task_groups.iter().flat_map(|group| &group.tasks);
        let actions = sum(tasks.flat_map(|task| &task.templates).map(action_bytes));
        self.check(limits::TEMPLATE_ACTION_BYTES, actions, SpecPath::job);

        let (mut count, mut canaries, mut copies, mut catalogue) = (0, 0, 0, 0);
        for group in &job.task_groups {
            let at = &at.block("group", &group.name);
            let cost = self.group(job, group, rules, at);
            count += u64::from(group.count());
            self.check(limits::COUNT, count, || at.attr("count"));
            let canary = job.canaries_of(group);
            canaries += u64::from(canary);
            let is_own = group.update.as_ref().is_some_and(|it| it.canary.is_some());
            let owner = if is_own { at.clone() } else { SpecPath::job() };
            self.check(limits::CANARIES, canaries, || owner.attr("update").attr("canary"));
            if self.0.is_empty() {
                let allocations = (u64::from(group.count()) + u64::from(canary)).max(1);
                let each = sum([JsonShape::of(group).bytes, cost.environments]);
                copies = sum([copies, each.saturating_mul(allocations)]);
                catalogue = sum([catalogue, cost.services.saturating_mul(allocations)]);
                self.check(limits::COPIES_BYTES, copies, || at.attr("count"));
                self.check(limits::CATALOGUE_BYTES, catalogue, || at.attr("count"));
            }
            // A sum that is past its limit would be reported again for each further group.
            if !self.0.is_empty() {
                return;
            }
        }
    }

    fn periodic_and_parameterized(&mut self, job: &Job, at: &SpecPath) {
        let token = job.dispatch_idempotency_token.as_ref().map_or(0, String::len);
        self.check(limits::NAME_BYTES, token, || at.attr("idempotency_token"));
        if let Some(periodic) = &job.periodic {
            let at = |setting| at.attr("periodic").attr(setting);
            self.check(limits::CRONS, periodic.specs.len(), || at("crons"));
            let single = periodic.spec.iter().map(|spec| ("cron", spec));
            let zone = periodic.time_zone.iter().map(|zone| ("time_zone", zone));
            let several = periodic.specs.iter().map(|spec| ("crons", spec));
            for (setting, text) in single.chain(several).chain(zone) {
                self.check(limits::NAME_BYTES, text.len(), || at(setting));
            }
        }
        if let Some(it) = &job.parameterized_job {
            let at = || at.attr("parameterized");
            self.check(limits::META_KEYS, it.meta_required.len() + it.meta_optional.len(), at);
            for key in it.meta_required.iter().chain(&it.meta_optional) {
                self.check(limits::NAME_BYTES, key.len(), at);
            }
        }
    }

    fn reschedule(&mut self, policy: &Option<ReschedulePolicy>, at: &SpecPath) {
        let attempts = policy.as_ref().and_then(|it| it.attempts).unwrap_or(0);
        self.check(limits::RESCHEDULE_ATTEMPTS, attempts, || {
            at.attr("reschedule").attr("attempts")
        });
    }

    /// Adds one block's rules to those of the blocks around it.
    fn rules(
        &mut self,
        totals: &mut RuleTotals,
        (constraints, affinities, spreads): (&[Constraint], &[Affinity], &[Spread]),
        at: &SpecPath,
    ) {
        let constraints = constraints.iter().map(|it| [&it.l_target, &it.operand, &it.r_target]);
        let affinities = affinities.iter().map(|it| [&it.l_target, &it.operand, &it.r_target]);
        let constraints = constraints.enumerate().map(|rule| ("constraint", rule));
        for (block, (nth, [left, operator, right])) in
            constraints.chain(affinities.enumerate().map(|rule| ("affinity", rule)))
        {
            totals.rules += 1;
            totals.bytes += left.len() + right.len();
            let at = || at.nth(block, nth);
            match operator.as_str() {
                "version" | "semver" => {
                    self.check(limits::VERSION_BYTES, left.len().max(right.len()), at)
                }
                "regexp" => self.check(limits::MATCHED_BYTES, left.len(), at),
                "distinct_property" => {
                    self.check(limits::AMOUNT, right.parse::<u64>().unwrap_or(0), at)
                }
                _ => {}
            }
        }
        for spread in spreads {
            let targets = spread.spread_target.iter().map(|target| target.value.len() + 1);
            totals.rules += 1;
            totals.bytes += spread.attribute.len() + targets.sum::<usize>();
        }
        self.check(limits::PLACEMENT_RULES, totals.rules, || at.clone());
        self.check(limits::PLACEMENT_BYTES, totals.bytes, || at.clone());
    }

    fn group(
        &mut self,
        job: &Job,
        group: &TaskGroup,
        mut rules: RuleTotals,
        at: &SpecPath,
    ) -> AllocationCost {
        self.meta(&group.meta, at);
        self.reschedule(&group.reschedule_policy, at);
        self.rules(&mut rules, (&group.constraints, &group.affinities, &group.spreads), at);
        self.stop_time(group.shutdown_delay(), at, "shutdown_delay");
        let disk = group.ephemeral_disk.as_ref().and_then(|disk| disk.size_mb).unwrap_or(0);
        self.check(limits::AMOUNT, disk, || at.attr("ephemeral_disk").attr("size"));
        self.check(limits::BLOCKS, group.networks.len(), || at.attr("network"));
        self.check(limits::BLOCKS, group.volumes.len(), || at.attr("volume"));
        for (name, volume) in &group.volumes {
            let longest = volume.name.len().max(volume.source.len());
            self.check(limits::NAME_BYTES, longest, || at.block("volume", name));
        }
        let ports = || group.ports().chain(group.tasks.iter().flat_map(Task::ports));
        self.check(limits::PORTS, ports().count(), || at.attr("network"));
        for port in ports() {
            let longest = port.label.len().max(port.host_network.len());
            self.check(limits::NAME_BYTES, longest, || at.attr("network"));
        }
        self.check(limits::GROUP_SERVICES, services_and_checks(group), || at.clone());

        let tags = |it: &Service| {
            it.tags.len() + it.canary_tags.len() + it.meta.len() + it.canary_meta.len()
        };
        self.check(limits::GROUP_TAGS, group.all_services().map(tags).sum::<usize>(), || {
            at.clone()
        });

        let mut cost = AllocationCost::default();
        if !group.services.is_empty() {
            cost.services = self.services(&group.services, &Expansion::of(job, group, None), at);
        }
        for task in &group.tasks {
            let (at, expansion) =
                (&at.block("task", &task.name), Expansion::of(job, group, Some(task)));
            self.rules(&mut rules, (&task.constraints, &task.affinities, &[]), at);
            self.task(task, at);
            self.inputs(task, &expansion, at);
            cost.environments = sum([cost.environments, self.environment(task, &expansion, at)]);
            cost.services = sum([cost.services, self.services(&task.services, &expansion, at)]);
            // A `meta` block that is too large would be measured again for each further task.
            if !self.0.is_empty() {
                break;
            }
        }
        cost
    }

    fn stop_time(&mut self, time: Nanos, at: &SpecPath, setting: &str) {
        self.check(limits::STOP_SECONDS, time.whole_seconds().to_std().as_secs(), || {
            at.attr(setting)
        });
    }

    fn task(&mut self, task: &Task, at: &SpecPath) {
        self.meta(&task.meta, at);
        self.check(limits::NAME_BYTES, task.user.len(), || at.attr("user"));
        self.stop_time(task.kill_timeout(), at, "kill_timeout");
        self.stop_time(task.shutdown_delay, at, "shutdown_delay");
        self.check(limits::LOG_FILES, task.logs().max_files, || at.attr("logs").attr("max_files"));
        let Some(it) = &task.resources else { return };
        self.check(limits::BLOCKS, it.networks.len(), || at.attr("resources").attr("network"));
        for (setting, amount) in [
            ("cpu", it.cpu),
            ("cores", it.cores),
            ("memory", it.memory_mb),
            ("memory_max", it.memory_max_mb),
        ] {
            self.check(limits::AMOUNT, amount.unwrap_or(0), || at.attr("resources").attr(setting));
        }
    }

    fn inputs(&mut self, task: &Task, expansion: &Expansion, at: &SpecPath) {
        for (block, count) in [
            ("template", task.templates.len()),
            ("artifact", task.artifacts.len()),
            ("identity", task.identities.len()),
            ("volume_mount", task.volume_mounts.len()),
        ] {
            self.check(limits::BLOCKS, count, || at.attr(block));
        }
        for (nth, template) in task.templates.iter().enumerate() {
            let at = |setting| at.nth("template", nth).attr(setting);
            self.path(template.source(), expansion, || at("source"));
            self.path(template.destination(), expansion, || at("destination"));
            self.check(limits::AMOUNT, template.uid.unwrap_or(0), || at("uid"));
            self.check(limits::AMOUNT, template.gid.unwrap_or(0), || at("gid"));
            let script = template.change_script.iter();
            for text in script.flat_map(|it| it.command.iter().chain(&it.args)) {
                self.argument(text, expansion, || at("change_script"));
            }
        }
        for (nth, artifact) in task.artifacts.iter().enumerate() {
            let destination = artifact.relative_dest.as_deref().unwrap_or_default();
            self.path(destination, expansion, || at.nth("artifact", nth).attr("destination"));
        }
        for (nth, mount) in task.volume_mounts.iter().enumerate() {
            let destination = mount.destination.as_deref().unwrap_or_default();
            self.path(destination, expansion, || at.nth("volume_mount", nth).attr("destination"));
        }
        if let Some(payload) = &task.dispatch_payload {
            self.path(&payload.file, expansion, || at.attr("dispatch_payload").attr("file"));
        }
        for (nth, identity) in task.all_identities().enumerate() {
            let at = |setting| at.nth("identity", nth).attr(setting);
            self.path(&identity.filepath, expansion, || at("filepath"));
            let shortest = limits::SHORTEST_IDENTITY_TTL;
            if identity.ttl > Nanos::ZERO && identity.ttl < shortest {
                let why = format!("`ttl` is below the embedded agent's limit of {shortest}");
                self.refuse(at("ttl"), why);
            }
        }
    }

    fn no_nul(&mut self, text: &str, at: impl FnOnce() -> SpecPath) {
        if text.contains('\0') {
            self.refuse(at(), "a path, an argument or a variable cannot contain a NUL".to_owned());
        }
    }

    fn path(&mut self, path: &str, expansion: &Expansion, at: impl Fn() -> SpecPath) {
        self.no_nul(path, &at);
        self.check(limits::PATH_BYTES, expansion.length(path), &at);
        let names = path.split('/').filter(|name| !name.contains("${"));
        self.check(limits::FILE_NAME_BYTES, names.map(str::len).max().unwrap_or(0), at);
    }

    fn argument(&mut self, text: &str, expansion: &Expansion, at: impl Fn() -> SpecPath) {
        self.no_nul(text, &at);
        self.check(limits::ARGUMENT_BYTES, expansion.length(text), at);
    }

    fn meta(&mut self, meta: &Map<String>, at: &SpecPath) {
        for (key, value) in meta {
            let at = || at.attr("meta").attr(key);
            self.no_nul(value, at);
            self.check(limits::ARGUMENT_BYTES, value.len(), at);
        }
    }

    /// Returns the size of what the task's process is started with.
    fn environment(&mut self, task: &Task, expansion: &Expansion, at: &SpecPath) -> u64 {
        let (mut total, found_before) = (0, self.0.len());
        for (name, value) in &task.env {
            [name, value].iter().for_each(|text| self.no_nul(text, || at.attr("env").attr(name)));
            if name.contains('=') {
                let why = "a variable's name cannot contain `=`".to_owned();
                self.refuse(at.attr("env").attr(name), why);
            }
        }
        for (name, length) in expansion.variables() {
            total = sum([total, length, BYTES_PER_ENTRY]);
            self.check(limits::ARGUMENT_BYTES, length, || match task.env.contains_key(name) {
                true => at.attr("env").attr(name).name_only(),
                false => at.attr("meta"),
            });
        }
        for (setting, value) in task.config.iter() {
            for text in texts_in(value) {
                total = sum([total, expansion.length(text), BYTES_PER_ENTRY]);
                if ARGUMENT_SETTINGS.contains(&setting.as_str()) {
                    self.argument(text, expansion, || at.attr("config").attr(setting).name_only());
                }
            }
        }
        if self.0.len() == found_before {
            self.check(limits::ENVIRONMENT_BYTES, total, || at.clone());
        }
        total
    }

    /// Returns the size of the services' entries in the catalogue.
    fn services(&mut self, services: &[Service], expansion: &Expansion, at: &SpecPath) -> u64 {
        let mut total = 0;
        for (nth, service) in services.iter().enumerate() {
            let at = &at.nth("service", nth);
            let tags = service.tags.iter().chain(&service.canary_tags);
            let meta = service.meta.iter().chain(&service.canary_meta);
            let texts = tags.chain(meta.flat_map(<[&String; 2]>::from));
            let texts = texts.chain([&service.name, &service.address]);
            let size = sum(texts.map(|text| expansion.length(text).saturating_add(1)));
            self.check(limits::SERVICE_BYTES, size, || at.clone());
            total = sum([total, size]);
            for (nth, check) in service.checks.iter().enumerate() {
                let at = || at.nth("check", nth);
                self.check(limits::NAME_BYTES, check.name.len(), at);
                for text in check.args.iter().chain([&check.command]) {
                    self.argument(text, expansion, at);
                }
            }
        }
        total
    }
}

fn patterns_in(job: &Job) -> usize {
    let groups = job.task_groups.iter();
    let of_tasks =
        groups.clone().flat_map(|it| &it.tasks).map(|it| (&it.constraints, &it.affinities));
    let blocks = groups.map(|it| (&it.constraints, &it.affinities)).chain(of_tasks);
    let mut patterns = std::collections::BTreeSet::new();
    for (constraints, affinities) in blocks.chain([(&job.constraints, &job.affinities)]) {
        let rules = constraints.iter().map(|it| (&it.operand, &it.r_target));
        let rules = rules.chain(affinities.iter().map(|it| (&it.operand, &it.r_target)));
        patterns.extend(rules.filter(|(operator, _)| *operator == "regexp"));
    }
    patterns.len()
}
