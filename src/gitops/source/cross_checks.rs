//! Checks across all of a source's jobs: each job is in only one file, and what `trueup.hcl` says
//! about them can be satisfied.

use std::collections::{BTreeMap, BTreeSet};

use super::job_blocks::job_named;
use super::loaded::LoadedJob;
use super::settings::Settings;
use super::spanned::Spanned;
use crate::model::JobKey;
use crate::spec::jobspec::{Diagnostic, SpecPath, limits};

/// An error or a warning, with the files that it is about.
pub struct Problem {
    pub files: Vec<String>,
    pub diagnostic: Diagnostic,
}

impl Problem {
    pub fn in_file(file: &str, diagnostic: Diagnostic) -> Self {
        Self { files: vec![file.to_owned()], diagnostic }
    }

    pub fn in_no_file(diagnostic: Diagnostic) -> Self {
        Self { files: Vec::new(), diagnostic }
    }

    fn in_jobs<'a>(jobs: impl IntoIterator<Item = &'a LoadedJob>, diagnostic: Diagnostic) -> Self {
        Self { files: jobs.into_iter().map(|job| job.path.clone()).collect(), diagnostic }
    }
}

/// Also fills in each job's `after`. Unknown names are reported only if `has_all_jobs`. Nothing waits
/// for the `absent` jobs, which only other environments have.
pub fn check(
    jobs: &mut [LoadedJob],
    settings: &Settings,
    absent: &BTreeSet<String>,
    has_all_jobs: bool,
) -> Vec<Problem> {
    let mut problems = duplicates(jobs, settings);
    problems.extend(unknown_groups(jobs, settings));
    if jobs.iter().any(|it| it.moved_from.is_some()) {
        problems.extend(impossible_moves(jobs, settings));
    }
    if settings.jobs.values().any(|it| !it.after.is_empty()) {
        problems.extend(resolve_after(jobs, settings, absent, has_all_jobs));
    }
    problems.extend(cycles(jobs, settings));
    problems
}

fn duplicates(jobs: &[LoadedJob], settings: &Settings) -> Vec<Problem> {
    let mut first_of = BTreeMap::new();
    let duplicate = |job| {
        let (job, first): (&LoadedJob, &LoadedJob) =
            (job, *first_of.entry(job.job.key()).or_insert(job));
        (!std::ptr::eq(first, job)).then(|| {
            if first.is_instance || job.is_instance {
                let message = format!(
                    "there are two jobs `{}`: from {} and from {}",
                    job.job.key(),
                    first.path,
                    job.path
                );
                let error = settings
                    .for_job(&job.job.key())
                    .iter()
                    .fold(Diagnostic::error(message), |error, it| it.label.mark(error));
                return Problem::in_jobs(
                    [first, job],
                    error.help("give the block another label, or rename the other job"),
                );
            }
            let message =
                format!("job `{}` is in two files: {} and {}", job.job.key(), first.path, job.path);
            let error = job.places.error(&SpecPath::job(), message);
            let pattern = globset::escape(&job.path);
            let help = format!(
                "rename one job, or leave a file out in trueup.hcl: exclude = [{pattern:?}]"
            );
            let error = first.places.mark(error, &SpecPath::job()).label("also here").help(help);
            Problem::in_jobs([first, job], error)
        })
    };
    jobs.iter().filter_map(duplicate).collect()
}

pub fn unknown_groups(jobs: &[LoadedJob], settings: &Settings) -> Vec<Problem> {
    let mut problems = Vec::new();
    for LoadedJob { job, path, .. } in jobs {
        let names = settings.for_job(&job.key()).into_iter().flat_map(|it| &it.autoscaled);
        for name in names.filter(|name| job.group(&name.text).is_none()) {
            let error = Diagnostic::error(format!("job `{}` has no group `{}`", job.id, name.text));
            let groups = job.task_groups.iter().map(|group| group.name.as_str());
            problems.push(Problem::in_file(path, name.mark(error).suggest(&name.text, groups)));
        }
    }
    problems
}

fn impossible_moves(jobs: &[LoadedJob], settings: &Settings) -> Vec<Problem> {
    let by_key: BTreeMap<_, _> = jobs.iter().map(|it| (it.job.key(), it)).collect();
    let mut successors = BTreeMap::new();
    let check = |(key, &job): (&JobKey, &&LoadedJob)| {
        let old = &job.moved_from.as_ref()?.job;
        let written = settings.for_job(key)?.moved_from.as_ref()?;
        let error = |why| written.mark(Diagnostic::error(format!("`moved_from` names {why}")));
        if old == key {
            return Some(Problem::in_jobs([job], error("the job itself".to_owned())));
        }
        if let Some(kept) = by_key.get(old) {
            let why = format!("`{old}`, which is still a job of this source, in {}", kept.path);
            return Some(Problem::in_jobs([job], error(why)));
        }
        let (other, path) = successors.insert(old.clone(), (key.clone(), job.path.clone()))?;
        let diagnostic = error(format!("`{old}` for two jobs: `{other}` and `{key}`"));
        Some(Problem { files: vec![path, job.path.clone()], diagnostic })
    };
    by_key.iter().filter_map(check).collect()
}

fn resolve_after(
    jobs: &mut [LoadedJob],
    settings: &Settings,
    absent: &BTreeSet<String>,
    has_all_jobs: bool,
) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut by_name = BTreeMap::<String, Vec<JobKey>>::new();
    for key in jobs.iter().map(|job| job.job.key()) {
        by_name.entry(key.qualified()).or_default().push(key.clone());
        by_name.entry(key.id.clone()).or_default().push(key);
    }
    let unknown = |name: &Spanned, diagnostic: Diagnostic| {
        name.mark(diagnostic).suggest(&name.text, by_name.keys().map(String::as_str))
    };
    for job in settings.jobs.values().filter(|_| has_all_jobs) {
        let unknown_names = job
            .after
            .iter()
            .filter(|name| !by_name.contains_key(&name.text) && !absent.contains(&name.text));
        for name in unknown_names.take(limits::DIAGNOSTICS.saturating_sub(problems.len())) {
            let message =
                format!("`after` names `{}`, which is not a job of this source", name.text);
            let has_block = |it: &&LoadedJob| {
                settings.for_job(&it.job.key()).is_some_and(|own| own.label.text == job.label.text)
            };
            let error = unknown(name, Diagnostic::error(message));
            problems.push(Problem::in_jobs(jobs.iter().filter(has_block), error));
        }
    }
    for job in jobs.iter_mut() {
        let key = job.job.key();
        for Spanned { text: name, .. } in settings.for_job(&key).iter().flat_map(|it| &it.after) {
            let same_namespace = job_named(name, &key.namespace);
            match by_name.get(name) {
                Some(named) if !named.contains(&same_namespace) => {
                    job.after.extend_from_slice(named)
                }
                None if absent.contains(name) => {}
                _ => job.after.push(same_namespace),
            }
        }
    }
    problems
}

/// Without the jobs of these problems, no cycle is left.
fn cycles(jobs: &[LoadedJob], settings: &Settings) -> Vec<Problem> {
    let (mut problems, mut reported) = (Vec::new(), BTreeSet::new());
    let waiting = || jobs.iter().filter(|it| !it.after.is_empty());
    while let Some(cycle) = find_cycle(waiting().filter(|it| !reported.contains(&it.job.key()))) {
        if problems.len() == limits::DIAGNOSTICS {
            let error = Diagnostic::error("`after` forms more cycles");
            problems.push(Problem::in_jobs(waiting(), error));
            break;
        }
        let members = BTreeSet::from_iter(cycle.iter().cloned());
        let names: Vec<_> = cycle.iter().map(ToString::to_string).collect();
        let error = Diagnostic::error(format!("`after` forms a cycle: {}", names.join(" -> ")));
        let error =
            settings.for_job(&cycle[0]).iter().fold(error, |error, it| it.label.mark(error));
        problems.push(Problem::in_jobs(
            jobs.iter().filter(|it| members.contains(&it.job.key())),
            error,
        ));
        reported.extend(cycle);
    }
    problems
}

/// One cycle, with its first job repeated at the end.
fn find_cycle<'a>(jobs: impl Iterator<Item = &'a LoadedJob>) -> Option<Vec<JobKey>> {
    let mut unvisited: BTreeMap<_, _> = jobs.map(|job| (job.job.key(), job.after.iter())).collect();
    while let Some(start) = unvisited.pop_first() {
        let mut depths = BTreeMap::from([(start.0.clone(), 0)]);
        let mut stack = vec![start];
        while let Some((_, waits_for)) = stack.last_mut() {
            let Some(next) = waits_for.next() else {
                stack.pop().and_then(|(key, _)| depths.remove(&key));
                continue;
            };
            if let Some(entry) = unvisited.remove_entry(next) {
                depths.insert(next.clone(), stack.len());
                stack.push(entry);
            } else if let Some(&first) = depths.get(next) {
                return Some(
                    stack[first..].iter().map(|(key, _)| key).chain([next]).cloned().collect(),
                );
            }
        }
    }
    None
}
