//! Decides the step for one namespace, node pool, ACL policy or CSI volume, and what waits for it.

use std::collections::BTreeSet;

use super::intent::{Intent, Scope, WantedObject};
use super::observed::{Observed, SeenObject};
use super::options::PlanOptions;
use super::order::Graph;
use super::resources::{WantedResource, setting_changes, unwanted_step};
use super::step::{Action, Change, ObjectChange, Stage, Step};
use crate::api::record::{Record, ResourceRecord, ResourceTransition, SourceRecord};
use crate::model::{ClusterObject, JobKey, MASK, ResourceKey, ResourceKind, Variable};

pub fn for_wanted(
    wanted: &WantedObject,
    intent: &Intent,
    observed: &Observed,
    options: &PlanOptions,
    warnings: &mut Vec<String>,
) -> Step {
    let (key, file_hash, nothing) =
        (wanted.object.key.clone(), wanted.hash(), SeenObject::default());
    let seen = observed.objects.get(&key).unwrap_or(&nothing);
    warnings.extend(
        seen.denial.as_ref().map(|why| {
            format!("{key} is assumed to be unchanged since it was last applied: {why}")
        }),
    );
    let old = seen.object.as_ref().map(|it| it.settings_beside(&wanted.object)).unwrap_or_default();
    let mut settings = setting_changes(&old, &wanted.object.settings());
    // Only the record can say whether what cannot be read is as the file says.
    let is_as_recorded = seen.index != 0
        && seen.record.as_ref().is_none_or(|it| it.file_hash == file_hash && it.written_index != 0);
    if !is_as_recorded {
        settings.extend(
            wanted
                .object
                .secret_settings()
                .into_keys()
                .map(|name| (name, (None, Some(MASK.to_owned())))),
        );
    } else if seen.denial.is_some() {
        settings.clear();
    }
    let prune = (wanted.prune || options.is_rollback)
        && !key.kind.holds_data()
        && !ClusterObject::is_built_in(&key);
    let resource = WantedResource {
        key,
        file: &wanted.file,
        file_hash,
        prune,
        is_plain: false,
        matches: settings.is_empty(),
    };
    resource.step(intent, observed, options, |record| {
        Change::Object(ObjectChange { record, spec: Some(wanted.object.clone()), settings }.into())
    })
}

/// `others` are the steps of the source's other resources. What is still in use stays, until a later pass
/// finds it unused.
pub fn for_unwanted(
    record: &ResourceRecord,
    others: &[&Step],
    intent: &Intent,
    observed: &Observed,
    options: &PlanOptions,
    warnings: &mut Vec<String>,
) -> Step {
    let (key, is_destroying) = (record.key(), intent.scope == Scope::Destroy);
    let reason_to_keep = if key.kind.holds_data() {
        Some("with its data; `nomad volume delete` deletes it".to_owned())
    } else if ClusterObject::is_built_in(&key) {
        Some("because every cluster has it".to_owned())
    } else if !record.prune && !is_destroying {
        Some("because of prune = false".to_owned())
    } else {
        let of_sibling = || {
            (!is_destroying && intent.siblings.uses(&key))
                .then(|| "another source's job".to_owned())
        };
        user_of(&key, others, intent, observed)
            .or_else(of_sibling)
            .map(|user| format!("for as long as {user} is in it"))
    };
    let mut step =
        unwanted_step(record, reason_to_keep.is_none(), intent, observed, options, |record| {
            Change::Object(ObjectChange { record, ..ObjectChange::default() }.into())
        });
    if let Some(why) = reason_to_keep.filter(|_| step.seen_index != 0 && !options.is_rollback) {
        if ClusterObject::is_built_in(&key) {
            step.action = Action::DeleteRecord;
            step.change
                .resource_writes_mut()
                .into_iter()
                .for_each(|it| it.opening = Some(ResourceTransition::BeginRemoval.into()));
        }
        warnings.push(format!(
            "{key} {}is kept {why}",
            if is_destroying { "" } else { "has no block any more, and " }
        ));
    }
    step
}

/// Something that stays in a namespace or a node pool after this plan.
fn user_of(
    object: &ResourceKey,
    others: &[&Step],
    intent: &Intent,
    observed: &Observed,
) -> Option<String> {
    let removed = BTreeSet::from_iter(
        others.iter().filter(|it| it.action == Action::Remove).map(|it| it.key.clone()),
    );
    let wanted = || intent.jobs.iter().filter(|_| intent.scope != Scope::Destroy);
    let is_live = |job: &JobKey| {
        observed.jobs.get(job).is_some_and(|it| {
            it.running() > 0 || !it.stop && (it.parent_id.is_empty() || it.status != "dead")
        })
    };
    // A job's launches are stopped with it.
    let is_removed = |job: &JobKey, parent: &str| {
        [&*job.id, parent]
            .iter()
            .any(|id| removed.contains(&(&JobKey::new(&job.namespace, *id)).into()))
    };
    let staying =
        observed.jobs.iter().filter(|(job, it)| is_live(job) && !is_removed(job, &it.parent_id));
    if object.kind == ResourceKind::NodePool {
        // A job that the source has is in the pool that its file names, once this plan has been applied.
        let others = staying
            .filter(|(job, it)| it.node_pool == object.name && wanted().all(|(own, _)| own != *job))
            .map(|it| it.0);
        return wanted()
            .filter(|(_, it)| it.job.node_pool() == object.name)
            .map(|it| it.0)
            .chain(others)
            .next()
            .map(ToString::to_string);
    } else if object.kind != ResourceKind::Namespace {
        return None;
    }
    let asked_for = intent.resources().filter(|_| intent.scope != Scope::Destroy);
    let recorded = observed.resource_records().map(ResourceRecord::key);
    let is_going = |key: &ResourceKey| {
        removed.contains(key)
            || others.iter().any(|it| it.key == *key && it.action == Action::DeleteRecord)
    };
    let owned_jobs =
        observed.records.values().filter(|it| it.is_owned()).map(|it| ResourceKey::from(&it.job));
    let variables = observed.left_in_namespaces.iter();
    let foreign = variables
        .clone()
        .filter(|it| !it.path.starts_with(Variable::RESERVED_PREFIX))
        .map(|it| ResourceKey::variable(&it.namespace, &it.path));
    let mut all = asked_for
        .chain(staying.map(|it| it.0.into()))
        .chain(owned_jobs.chain(recorded).chain(foreign).filter(|it| !is_going(it)));
    let is_other_source = |it: &&Variable| {
        it.namespace == object.name
            && it.path.starts_with(SourceRecord::PATH_PREFIX)
            && it.path != SourceRecord::path_of(&intent.owner)
    };
    let user = all.find(|it| it.namespace == object.name).map(|it| it.to_string());
    user.or_else(|| {
        variables.clone().find(is_other_source).map(|_| "another source's record".to_owned())
    })
}

/// Makes what is written wait for the namespace or the node pool that it goes into, a job for its ACL policy,
/// and a CSI volume for the job that runs its plugin.
pub fn link(graph: &mut Graph, intent: &Intent) {
    for wanted in &intent.objects {
        let ClusterObject { key, .. } = &wanted.object;
        let Some(nth) = graph.position(key).filter(|it| graph.steps[*it].submits()) else {
            continue;
        };
        let is_new = graph.steps[nth].action == Action::Create;
        let needs_it = |step: &Step| match key.kind {
            ResourceKind::Namespace => is_new && step.key.namespace == key.name && step.key != *key,
            ResourceKind::NodePool => {
                let of_job = step.job().and_then(|it| Some(it.spec.as_ref()?.node_pool()));
                is_new
                    && of_job.or(step.volume().and_then(|it| Some(&*it.spec.as_ref()?.node_pool)))
                        == Some(&key.name)
            }
            ResourceKind::AclPolicy => {
                let (namespace, id) = (
                    wanted.object.text_at("/JobACL/Namespace"),
                    wanted.object.text_at("/JobACL/JobID"),
                );
                step.job().is_some()
                    && step.key.namespace == namespace
                    && (id.is_empty() || step.key.name == id)
            }
            _ => false,
        };
        for later in graph.positions_where(|step| step.submits() && needs_it(step)) {
            graph.add_edge(later, nth);
        }
        let plugin = wanted.object.text_at("/PluginID");
        for (job, it) in intent.jobs.iter().filter(|_| key.kind == ResourceKind::CsiVolume) {
            let mut configs = it
                .job
                .task_groups
                .iter()
                .flat_map(|it| &it.tasks)
                .flat_map(|it| &it.csi_plugin_config);
            if configs.any(|it| it.id == plugin) {
                graph.steps[nth].stage = Stage::Jobs;
                graph.require_healthy(nth, job, intent, false);
            }
        }
    }
}

/// A namespace, a node pool or a policy goes once all that may have needed it has gone or changed.
pub fn remove_last(graph: &mut Graph, observed: &Observed) {
    for removal in
        graph.positions_where(|it| it.action == Action::Remove && it.key.kind.is_object())
    {
        let object = graph.steps[removal].key.clone();
        let needs_it = |step: &Step| match object.kind {
            ResourceKind::Namespace => step.key.namespace == object.name,
            ResourceKind::NodePool => step
                .key
                .as_job()
                .and_then(|job| observed.jobs.get(&job))
                .is_some_and(|it| it.node_pool == object.name),
            _ => step.job().is_some() && step.blocked_by.is_none(),
        };
        let changes = |step: &Step| {
            step.acts() || matches!(step.action, Action::Await | Action::DeleteRecord)
        };
        for earlier in graph.positions_where(|step| changes(step) && needs_it(step)) {
            graph.add_edge(removal, earlier);
        }
    }
}
