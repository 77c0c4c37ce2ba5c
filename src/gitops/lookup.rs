//! Finds the job, task, node, member or token that a user means by a name.

use std::collections::BTreeSet;

use super::plan::{Intent, Observed};
use super::reconcile::{Observer, ReconcileError};
use super::text::count;
use crate::api::JobStub;
use crate::api::client::{Client, ClientResult};
use crate::model::{Allocation, DEFAULT_NAMESPACE, JobKey, TaskPhase, short_id};

/// A job's id is suggested for a mistyped name if it is at most this many edits away.
const MAX_TYPO_DISTANCE: usize = 2;

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("there is no job {job}")]
    NoJob { job: JobKey, similar: Vec<String> },
    #[error("no task of {job} is running")]
    NothingRunning { job: JobKey },
    #[error("{job} has no running allocation {id}")]
    NoAllocation { job: JobKey, id: String },
    #[error("{job} has no running task {task}")]
    NoTask { job: JobKey, task: String, running: Vec<String> },
    #[error("{job} runs several tasks")]
    SeveralTasks { job: JobKey, running: Vec<String> },
    #[error("there is no {noun} {name:?}")]
    NoMatch { noun: &'static str, name: String },
    #[error("{name:?} fits {}: {}", count(ids.len(), noun), ids.join(", "))]
    SeveralMatches { noun: &'static str, name: String, ids: Vec<String> },
    #[error(transparent)]
    Read(#[from] ReconcileError),
}

impl LookupError {
    pub fn hint(&self) -> Option<String> {
        Some(match self {
            Self::NoJob { similar, .. } if !similar.is_empty() => {
                format!("did you mean {}?", similar.join(" or "))
            }
            Self::NothingRunning { job } | Self::NoAllocation { job, .. } => {
                format!("`trueup status {job}` shows its allocations")
            }
            Self::NoTask { running, .. } | Self::SeveralTasks { running, .. } => {
                format!("--task can be {}", running.join(" or "))
            }
            Self::SeveralMatches { .. } => "name one by its id".to_owned(),
            _ => return None,
        })
    }
}

/// `name` is a job's id, or `namespace/id` as output shows it.
pub async fn job(
    client: &Client,
    name: &str,
    namespace: Option<&str>,
) -> Result<JobStub, LookupError> {
    let mut jobs = client.jobs().await.map_err(ReconcileError::from)?;
    let keys: Vec<_> = jobs.iter().map(JobStub::key).collect();
    Ok(jobs.swap_remove(pick_visible_job(client, &keys, name, namespace).await?))
}

/// Like [`job`], but also finds a job that the cluster has lost, as long as it has a record.
pub async fn job_or_record(
    client: &Client,
    name: &str,
    namespace: Option<&str>,
) -> Result<JobKey, LookupError> {
    let Observed { jobs, records, .. } =
        Observer::default().observe(client, &Intent::default()).await?;
    let mut keys = Vec::from_iter(BTreeSet::from_iter(jobs.into_keys().chain(records.into_keys())));
    let nth = pick_visible_job(client, &keys, name, namespace).await?;
    Ok(keys.swap_remove(nth))
}

/// If the token cannot see the namespace, the error says so rather than that the job is missing.
async fn pick_visible_job(
    client: &Client,
    jobs: &[JobKey],
    name: &str,
    namespace: Option<&str>,
) -> Result<usize, LookupError> {
    let picked = pick_job(jobs, name, namespace);
    if picked.is_err() {
        let in_name = name.split_once('/').map(|(namespace, _)| namespace);
        let namespace = namespace.or(in_name).unwrap_or(DEFAULT_NAMESPACE);
        client.check_can_list_jobs(namespace).await.map_err(ReconcileError::from)?;
    }
    picked
}

/// Returns the job's position in `jobs`.
fn pick_job(jobs: &[JobKey], name: &str, namespace: Option<&str>) -> Result<usize, LookupError> {
    let exact = JobKey::new(namespace.unwrap_or(DEFAULT_NAMESPACE), name);
    let qualified = |job: &JobKey| format!("{}/{}", job.namespace, job.id);
    let position = jobs.iter().position(|job| *job == exact);
    if let Some(nth) = position.or_else(|| jobs.iter().position(|job| qualified(job) == name)) {
        return Ok(nth);
    }
    let same_id: Vec<_> = jobs.iter().enumerate().filter(|(_, job)| job.id == name).collect();
    let similar = match (&same_id[..], namespace) {
        ([(nth, _)], None) => return Ok(*nth),
        ([], _) => {
            let nearest =
                jobs.iter().map(|job| (strsim::damerau_levenshtein(&job.id, name), job)).min();
            let nearest = nearest.filter(|(distance, _)| *distance <= MAX_TYPO_DISTANCE);
            Vec::from_iter(nearest.map(|(_, job)| job.to_string()))
        }
        _ => same_id.iter().map(|(_, job)| qualified(job)).collect(),
    };
    Err(LookupError::NoJob { job: exact, similar })
}

/// The newest job that a periodic or parameterized job has launched. Such a job has no tasks of its
/// own, so logs and exec use its launch. Any other job gives `None`.
pub async fn latest_launch(client: &Client, job: &JobStub) -> ClientResult<Option<JobKey>> {
    if !job.periodic && !job.parameterized_job {
        return Ok(None);
    }
    let (key, jobs) = (job.key(), client.jobs().await?);
    let children = jobs.iter().filter(|it| it.parent_id == key.id && it.namespace == key.namespace);
    Ok(children.max_by_key(|child| child.create_index).map(|child| child.key()))
}

/// Chooses one running task, in the first allocation that has it. `alloc_id` may be the start of an
/// id, and `task` may be left out if only one task runs.
pub fn running_task<'a>(
    job: &JobKey,
    allocs: &'a [Allocation],
    alloc_id: Option<&str>,
    task: Option<&str>,
) -> Result<(&'a Allocation, &'a str), LookupError> {
    let (job, mut candidates) = (job.clone(), Vec::new());
    for alloc in allocs.iter().filter(|alloc| !alloc.has_ended()) {
        let tasks = alloc.task_states.iter().filter(|(_, it)| it.state == TaskPhase::Running);
        candidates.extend(tasks.map(|(name, _)| (alloc, name.as_str())));
    }
    candidates.sort_by_key(|&(alloc, _)| (!alloc.is_wanted(), &alloc.task_group, alloc.slot()));
    if candidates.is_empty() {
        return Err(LookupError::NothingRunning { job });
    }
    if let Some(id) = alloc_id {
        candidates.retain(|(alloc, _)| alloc.id.starts_with(id));
        if candidates.is_empty() {
            return Err(LookupError::NoAllocation { job, id: id.to_owned() });
        }
    }
    let names = |tasks: &[(_, &str)]| {
        Vec::from_iter(BTreeSet::from_iter(tasks.iter().map(|(_, name)| (*name).to_owned())))
    };
    let running = names(&candidates);
    candidates.retain(|(_, name)| task.is_none_or(|wanted| wanted == *name));
    match (task, names(&candidates).len()) {
        (_, 1) => Ok(candidates[0]),
        (Some(task), _) => Err(LookupError::NoTask { job, task: task.to_owned(), running }),
        (None, _) => Err(LookupError::SeveralTasks { job, running }),
    }
}

/// The tasks whose logs are worth showing: those that have started, from the newest allocation of
/// each slot in which any task has. `only` limits them to one task's name.
pub fn tasks_with_logs(allocs: &[Allocation], only: Option<&str>) -> Vec<(Allocation, String)> {
    let has_started =
        |alloc: &&Allocation| alloc.task_states.values().any(|task| task.started_at.is_some());
    let mut allocs: Vec<_> = allocs.iter().filter(has_started).collect();
    if allocs.iter().any(|alloc| alloc.is_wanted()) {
        allocs.retain(|alloc| alloc.is_wanted());
    }
    allocs.sort_by_key(|it| {
        (&it.task_group, it.slot(), &it.node_id, std::cmp::Reverse(it.create_index))
    });
    allocs.dedup_by(|older, newer| {
        older.has_ended() && (&older.name, &older.node_id) == (&newer.name, &newer.node_id)
    });
    let tasks = allocs
        .into_iter()
        .flat_map(|alloc| alloc.task_states.iter().map(move |task| (alloc, task)));
    tasks
        .filter(|(_, (name, task))| task.started_at.is_some() && only.is_none_or(|it| it == *name))
        .map(|(alloc, (name, _))| (alloc.clone(), name.clone()))
        .collect()
}

/// Finds the one item that has `name` among its names, or failing that, as the start of its id.
/// `noun` says in an error what the items are.
pub fn by_name_or_id<T>(
    items: Vec<T>,
    noun: &'static str,
    name: &str,
    id_and_names: impl Fn(&T) -> (&str, Vec<&str>),
) -> Result<T, LookupError> {
    let is_named = |item: &T| id_and_names(item).1.contains(&name);
    let by_name = items.iter().any(is_named);
    let matches =
        |item: &T| if by_name { is_named(item) } else { id_and_names(item).0.starts_with(name) };
    let mut found: Vec<_> =
        items.into_iter().filter(|item| !name.is_empty() && matches(item)).collect();
    if found.len() > 1 {
        let ids = found.iter().map(|item| short_id(id_and_names(item).0).to_owned()).collect();
        return Err(LookupError::SeveralMatches { noun, name: name.to_owned(), ids });
    }
    found.pop().ok_or_else(|| LookupError::NoMatch { noun, name: name.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_means_one_job_or_is_refused() {
        let jobs = [("default", "web"), ("a", "web"), ("a", "db"), ("b", "db"), ("a", "cache")];
        let jobs = jobs.map(|(namespace, id)| JobKey::new(namespace, id));
        let pick = |name, namespace| {
            pick_job(&jobs, name, namespace).map_err(|error| error.hint().unwrap())
        };
        assert_eq!(pick("web", None), Ok(0));
        assert_eq!(pick("web", Some("a")), Ok(1));
        assert_eq!(pick("b/db", None), Ok(3));
        assert_eq!(pick("cache", None), Ok(4));
        assert_eq!(pick("db", None), Err("did you mean a/db or b/db?".into()));
        assert_eq!(pick("cache", Some("b")), Err("did you mean a/cache?".into()));
        assert_eq!(pick("wbe", None), Err("did you mean a/web?".into()));
    }
}
