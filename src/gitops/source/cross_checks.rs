//! Checks across all of a source's jobs: each job is in only one file, and the `after` settings can
//! be satisfied.

use std::collections::BTreeMap;

use super::loaded::LoadedJob;
use super::settings::Settings;
use super::spanned::Spanned;
use crate::model::JobKey;
use crate::spec::jobspec::{Diagnostic, SpecPath};

pub fn duplicates(jobs: &[LoadedJob]) -> Vec<Diagnostic> {
    let mut first_of = BTreeMap::new();
    let duplicate = |job| {
        let (job, first): (&LoadedJob, &LoadedJob) =
            (job, *first_of.entry(job.job.key()).or_insert(job));
        (first.path != job.path).then(|| {
            let message =
                format!("job `{}` is in two files: {} and {}", job.job.key(), first.path, job.path);
            let error = job.places.error(&SpecPath::job(), message);
            let pattern = globset::escape(&job.path);
            let help = format!(
                "rename one job, or leave a file out in trueup.hcl: exclude = [{pattern:?}]"
            );
            first.places.mark(error, &SpecPath::job()).label("also here").help(help)
        })
    };
    jobs.iter().filter_map(duplicate).collect()
}

/// Fills in each job's `after`. Unknown names are reported only if `all_jobs` says that `jobs`
/// holds every job of the source.
pub fn resolve_after(
    jobs: &mut [LoadedJob],
    settings: &Settings,
    all_jobs: bool,
) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    let mut by_name = BTreeMap::<String, Vec<JobKey>>::new();
    for key in jobs.iter().map(|job| job.job.key()) {
        by_name.entry(format!("{}/{}", key.namespace, key.id)).or_default().push(key.clone());
        by_name.entry(key.id.clone()).or_default().push(key);
    }
    let unknown = |name: &Spanned, diagnostic: Diagnostic| {
        name.mark(diagnostic).suggest(&name.text, by_name.keys().map(String::as_str))
    };
    for job in settings.jobs.values().filter(|_| all_jobs) {
        // `prune = false` is meant to outlive the job's file.
        if !by_name.contains_key(&job.label.text) && job.prune {
            let message =
                format!("these settings have no effect: there is no job `{}`", job.label.text);
            diagnostics.push(unknown(&job.label, Diagnostic::warning(message)));
        }
        for name in job.after.iter().filter(|name| !by_name.contains_key(&name.text)) {
            let message = format!("`after` names `{}`, which is no job of this source", name.text);
            diagnostics.push(unknown(name, Diagnostic::error(message)));
        }
    }
    for job in jobs.iter_mut() {
        let key = job.job.key();
        for Spanned { text: name, .. } in settings.for_job(&key).iter().flat_map(|it| &it.after) {
            let (namespace, id) = name.split_once('/').unwrap_or((&key.namespace, name));
            let same_namespace = JobKey::new(namespace, id);
            match by_name.get(name) {
                Some(named) if !named.contains(&same_namespace) => {
                    job.after.extend_from_slice(named)
                }
                _ => job.after.push(same_namespace),
            }
        }
    }
    diagnostics.extend(find_cycle(jobs).and_then(|cycle| {
        let names: Vec<_> = cycle.iter().map(ToString::to_string).collect();
        let error = Diagnostic::error(format!("`after` forms a cycle: {}", names.join(" -> ")));
        Some(settings.for_job(&cycle[0])?.label.mark(error))
    }));
    diagnostics
}

/// One cycle, with its first job repeated at the end.
fn find_cycle(jobs: &[LoadedJob]) -> Option<Vec<JobKey>> {
    let mut unvisited: BTreeMap<_, _> =
        jobs.iter().map(|job| (job.job.key(), job.after.iter())).collect();
    while let Some(start) = unvisited.pop_first() {
        let mut stack = vec![start];
        while let Some((_, waits_for)) = stack.last_mut() {
            let Some(next) = waits_for.next() else {
                stack.pop();
                continue;
            };
            if let Some(entry) = unvisited.remove_entry(next) {
                stack.push(entry);
            } else if let Some(first) = stack.iter().position(|(key, _)| key == next) {
                return Some(
                    stack[first..].iter().map(|(key, _)| key).chain([next]).cloned().collect(),
                );
            }
        }
    }
    None
}
