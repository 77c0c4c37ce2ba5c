//! Learns the secrets that only the cluster has: those of earlier versions, and all of them for a
//! command that reads no source. What cannot be read stays unknown, and stops nothing.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use futures_util::future::join_all;

use super::reader::ClusterReader;
use super::records::RecordStore;
use crate::api::client::Client;
use crate::api::record::{JobRecord, Policy, Record, ResourceRecord};
use crate::gitops::plan::may_use;
use crate::model::{Allocation, JobKey, Redactor, ResourceKey, TaskEventKind, Time, Variable};
use crate::spec::diff;
use crate::spec::template::{parse_env_file, reads_consul_keys, transforms_values};

/// A shorter value would mask ordinary words and numbers.
const MIN_ITEM_LEN: usize = 4;

/// A message can quote any version that still has an allocation, or that a revert brings back.
pub async fn learn_job_secrets(client: &Client, record: &JobRecord, redactor: &Redactor) {
    let Policy { sensitive, once_sensitive, .. } = &record.policy;
    if sensitive.is_empty() && once_sensitive.is_empty() {
        return;
    }
    let mut versions = client.versions(&record.job).await.unwrap_or_default();
    versions.iter_mut().for_each(|job| job.canonicalize());
    let Some(newest) = versions.first() else { return };
    // After a rollback or a revert, the newest version may itself be an earlier one.
    let is_as_recorded = newest.job_modify_index() == record.attempt.baseline.job_index;
    redactor.learn(|secrets| {
        // A secret that is known is masked exactly. In any other field, all that could be one is.
        let known = secrets.fields_of(newest);
        for job in &versions {
            let changed = Vec::from_iter(diff::between(job, newest).into_iter().map(|it| it.path));
            let unknown = sensitive.iter().filter(|it| !known.contains(it) || changed.contains(it));
            let earlier =
                once_sensitive.iter().filter(|it| !is_as_recorded || changed.contains(it));
            let unknown = unknown.chain(earlier);
            secrets.learn_from(job);
            secrets.learn_from_fields(job, &Vec::from_iter(unknown.cloned()));
        }
    });
}

/// Learns the values of every variable that a source keeps as an encrypted file.
pub async fn learn_variable_secrets(reader: &dyn ClusterReader, redactor: &Redactor) {
    let listed = reader.variables_under(ResourceRecord::PATH_PREFIX, false).await;
    let learn = async |location: &Variable| {
        let record = reader.with_items(location).await.ok()??;
        let ResourceRecord { namespace, path, .. } =
            ResourceRecord::from_variable(&record).ok().filter(|it| !it.is_plain)?;
        let variable = Variable { namespace, path, ..Variable::default() };
        let items = reader.with_items(&variable).await.ok()??.items;
        redactor.learn(|secrets| secrets.hide_items(&items));
        Some(())
    };
    join_all(listed.iter().flatten().map(learn)).await;
}

/// A failing task's events may quote any secret that it has, most of all through a check's output.
#[derive(Default)]
pub struct FailingTasks {
    /// For each version and group, whether all of its secrets are known.
    is_maskable: BTreeMap<(u64, String), bool>,
}

impl FailingTasks {
    /// Learns those secrets, and leaves a check's output out if some of them cannot be known.
    pub async fn prepare(
        &mut self,
        client: &Client,
        allocs: &mut [Allocation],
        redactor: &Redactor,
    ) {
        for alloc in allocs.iter_mut().filter(|it| it.failing_task().is_some()) {
            let is_maskable =
                match self.is_maskable.entry((alloc.job_version, alloc.task_group.clone())) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(unknown) => {
                        *unknown.insert(learn_task_inputs(client, alloc, redactor).await)
                    }
                };
            let events = alloc.task_states.values_mut().flat_map(|task| &mut task.events);
            for event in events.filter(|it| {
                !is_maskable && it.kind == TaskEventKind::RestartSignaled && it.fails_task
            }) {
                let hidden = "Restarting because a check failed";
                let message = std::mem::replace(&mut event.display_message, hidden.to_owned());
                alloc.client_description = alloc.client_description.replace(&message, hidden);
            }
        }
    }
}

/// Learns all that the allocation's tasks were given. Returns false if some of it cannot be known, in
/// which case nothing that they wrote may be shown.
pub async fn learn_task_inputs(client: &Client, alloc: &Allocation, redactor: &Redactor) -> bool {
    let key = JobKey::new(&alloc.namespace, &alloc.job_id);
    let versions = client.versions(&key).await.unwrap_or_default();
    let Some(mut job) = versions.into_iter().find(|it| it.version() == alloc.job_version) else {
        return false;
    };
    redactor.learn(|secrets| secrets.learn_from(&job));
    // A launch can outlast the version of its parent that it was made from.
    if let Some(parent) = job.parent_id() {
        let parent = JobKey::new(&key.namespace, parent);
        let Ok(record) = RecordStore(client).get(&parent).await else { return false };
        let fields = record.map(|it| [it.policy.sensitive, it.policy.once_sensitive].concat());
        redactor.learn(|secrets| secrets.learn_from_fields(&job, &fields.unwrap_or_default()));
    }
    job.task_groups.retain(|group| group.name == alloc.task_group);
    let tasks = || job.task_groups.iter().flat_map(|group| &group.tasks);
    let templates = || tasks().flat_map(|task| &task.templates);
    let reads_keys = templates().any(|it| reads_consul_keys(it.data(), it.delimiters()));
    let has_outside_secrets = tasks().any(|task| task.vault.is_some() || !task.secrets.is_empty());
    let transforms = templates().any(|it| {
        let reads = it.data().contains("nomadVar") || reads_consul_keys(it.data(), it.delimiters());
        reads && transforms_values(it.data(), it.delimiters())
    });
    if has_outside_secrets || transforms || (reads_keys && !client.emulates_consul().await) {
        return false;
    }
    // A template from a file can read anything, and a task with an identity can ask for itself.
    let may_read_any = templates().any(|it| it.data().is_empty())
        || tasks().any(|it| it.identity.as_ref().is_some_and(|it| it.env || it.file));
    let names_a_variable = templates().any(|it| it.data().contains("nomadVar"));
    if !(reads_keys || may_read_any || names_a_variable) {
        return true;
    }
    let Ok(listed) = client.variables("", false).await else { return false };
    // A launch reads the variables of its parent.
    let owner = job.parent_id.as_deref().filter(|it| !it.is_empty()).unwrap_or(&job.id);
    let owner = ResourceKey::from(&JobKey::new(&key.namespace, owner));
    let is_readable = |it: &&Variable| {
        !it.path.starts_with(Variable::RESERVED_PREFIX)
            && may_use(&owner, Some(&job), &ResourceKey::variable(&it.namespace, &it.path))
    };
    let readable = Vec::from_iter(listed.iter().filter(is_readable));
    // Nomad leaves out of its listing what the token may not see.
    let is_listed = |path: &str| readable.iter().any(|it| path.split('@').next() == Some(&it.path));
    // The embedded agent says what was read. An allocation that was never healthy has had no time to outlive a variable.
    let was_absent = |path: &str| {
        alloc.deployment_status.healthy != Some(true)
            && !path.contains('@')
            && alloc
                .inputs
                .as_ref()
                .is_some_and(|it| it.variables.get(path).is_none_or(|index| *index == 0))
    };
    let mut is_complete =
        templates().flat_map(|it| it.data().split("nomadVar ").skip(1)).all(|call| {
            call.trim_start()
                .strip_prefix(['"', '`'])
                .and_then(|it| it.split(['"', '`']).next())
                .map_or(!readable.is_empty(), |path| is_listed(path) || was_absent(path))
        });
    for read in join_all(readable.into_iter().map(|it| client.variable(it))).await {
        let Ok(Some(variable)) = read else { return false };
        // An env template drops quotes, and all after a `#`.
        let as_env = |value: &String| parse_env_file(&format!("A={value}")).ok()?.remove("A");
        let forms = variable
            .items
            .values()
            .flat_map(|value| [Some(value.clone()), as_env(value)])
            .flatten();
        let forms =
            Vec::from_iter(forms.filter(|it| {
                it.len() >= MIN_ITEM_LEN && !["true", "false"].contains(&it.as_str())
            }));
        redactor.learn(|secrets| {
            secrets.hide_items(&variable.items);
            secrets.always_hide_in_messages(forms);
        });
        // The task may have had an earlier value, also of a variable that has been deleted and made again.
        is_complete &= variable.modify_index <= alloc.create_index
            || variable.modify_index == variable.create_index
                && !may_have_run_before(alloc, variable.create_time);
    }
    is_complete
}

fn may_have_run_before(alloc: &Allocation, time: Time) -> bool {
    alloc.task_states.values().any(|task| {
        let has_all_events =
            task.events.first().is_some_and(|it| it.kind == TaskEventKind::Received);
        let mut starts = task
            .events
            .iter()
            .filter(|it| it.kind == TaskEventKind::Started)
            .map(|it| it.time)
            .chain(task.started_at);
        starts.any(|at| at < time) || task.restarts > 0 && !has_all_events
    })
}
