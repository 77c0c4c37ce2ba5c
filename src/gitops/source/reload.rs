//! Loads a commit by bringing the load of an earlier one up to date. That works if the commit changes
//! only what is inside some jobs. Any other commit is loaded whole.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::commit::ListedFolders;
use super::config::Source;
use super::cross_checks::unknown_groups;
use super::error::LoadError;
use super::job_loader::Loader;
use super::loaded::{LoadedJob, LoadedSource};
use super::loader;
use super::members::{Identity, LoadedSources, Member};
use super::open::{IfMissing, OpenedSource};
use super::read_cache::ReadCache;
use super::reading::Candidate;
use crate::model::SourceOrigin;
use crate::spec::jobspec::JobFileContent;

/// What a watcher keeps from one load to the next.
#[derive(Default)]
pub struct LoadCache {
    reads: Arc<ReadCache>,
    last: Mutex<Option<LastLoad>>,
}

/// A load of a commit, with all that it has looked at.
struct LastLoad {
    origin: SourceOrigin,
    folders: ListedFolders,
    /// How often each file was read, by its path in the tree.
    reads: HashMap<String, usize>,
    members: Vec<(Option<Identity>, LoadedSource)>,
    left_out: Vec<String>,
}

impl Source {
    /// Gives what `load_all` does.
    pub fn load_with_cache(&self, cache: &LoadCache) -> Result<LoadedSources, LoadError> {
        self.with_opened(IfMissing::Fail, |opened| self.reload_or_load(opened, cache))
    }

    fn reload_or_load(
        &self,
        opened: &mut OpenedSource,
        cache: &LoadCache,
    ) -> Result<LoadedSources, LoadError> {
        let last = cache.last.lock().take();
        opened.tree.count_reads();
        // The read cache drops what it no longer needs only after a whole load, so a reload goes without it.
        if let Some(last) = last.and_then(|it| self.reload(opened, it)) {
            let member = |(identity, loaded): (_, LoadedSource)| Member {
                folder: loaded.folder.clone(),
                identity,
                loaded: Ok(loaded),
            };
            let members = last.members.iter().cloned().map(member).collect();
            return Ok(LoadedSources {
                members,
                left_out: cache.last.lock().insert(last).left_out.clone(),
            });
        }
        opened.tree.cache = Some(cache.reads.clone());
        opened.tree.count_reads();
        let with_cache = Self { cache: Some(cache.reads.clone()), ..self.clone() };
        let loaded = with_cache.load_members(opened, &loader::load)?;
        cache.reads.drop_unused();
        *cache.last.lock() = self.to_keep(opened, &loaded);
        Ok(loaded)
    }

    /// A load is kept only if it has all that the commit asks for, and nothing from elsewhere.
    fn to_keep(&self, opened: &mut OpenedSource, loaded: &LoadedSources) -> Option<LastLoad> {
        if self.allow_outside || !self.var_files.is_empty() || opened.file.is_some() {
            return None;
        }
        let complete = |member: &Member| {
            let has_keys = |it: &&LoadedSource| it.variables.iter().all(|it| it.items.is_some());
            Some((member.identity.clone(), member.loaded.as_ref().ok().filter(has_keys)?.clone()))
        };
        Some(LastLoad {
            folders: opened.tree.commit()?.listed_folders()?,
            members: loaded.members.iter().map(complete).collect::<Option<_>>()?,
            origin: opened.origin(),
            reads: opened.tree.count_reads(),
            left_out: loaded.left_out.clone(),
        })
    }

    fn reload(&self, opened: &mut OpenedSource, mut last: LastLoad) -> Option<LastLoad> {
        let commit = opened.tree.commit().filter(|_| opened.origin() == last.origin)?;
        // For each member, the positions of its changed jobs.
        let mut changed = BTreeMap::<usize, Vec<usize>>::new();
        for path in commit.files_modified_since(&last.folders)? {
            match last.reads.remove(&path) {
                None => {}
                // It is the file of a job, and nothing else has read it.
                Some(1) => {
                    let mut members = last.members.iter().enumerate();
                    let (nth, job) =
                        members.find_map(|(nth, it)| Some((nth, it.1.job_in(&path)?)))?;
                    changed.entry(nth).or_default().push(job);
                }
                Some(_) => return None,
            }
        }
        for (nth, positions) in changed {
            let loaded = &mut last.members[nth].1;
            loaded.jobs =
                opened.within(&loaded.folder, |it| self.reread(it, loaded, &positions))?;
        }
        last.folders = opened.tree.commit()?.listed_folders()?;
        for (path, count) in opened.tree.count_reads() {
            *last.reads.entry(path).or_default() += count;
        }
        last.members.iter_mut().for_each(|(_, it)| it.revision = opened.revision());
        Some(last)
    }

    /// Returns all the jobs, unless one that is read again may change what was found about the others.
    fn reread(
        &self,
        opened: &OpenedSource,
        loaded: &LoadedSource,
        positions: &[usize],
    ) -> Option<Arc<[Arc<LoadedJob>]>> {
        let loader = Loader::new(self, opened, &loaded.settings).ok()?;
        let paths = positions.iter().map(|nth| loaded.jobs[*nth].path.clone());
        let mut jobs = loaded.jobs.to_vec();
        for (nth, (candidate, file)) in
            positions.iter().zip(loader.read_each(paths.map(Candidate::from).collect()))
        {
            let JobFileContent::Job(parsed) = file.content else { return None };
            let old = &jobs[*nth];
            let new =
                LoadedJob { after: old.after.clone(), ..loader.with_settings(candidate, *parsed) };
            let is_alike = file.diagnostics.is_empty()
                && !loaded.files_with_warnings.contains(&old.path)
                && new.job.key() == old.job.key()
                && new.job.node_pool() == old.job.node_pool()
                && new
                    .variables
                    .iter()
                    .map(|it| &it.name)
                    .eq(old.variables.iter().map(|it| &it.name))
                && unknown_groups(std::slice::from_ref(&new), &loaded.settings).is_empty();
            jobs[*nth] = is_alike.then(|| new.into())?;
        }
        Some(jobs.into())
    }
}

impl LoadedSource {
    /// The position of the job that has this file of the tree to itself.
    fn job_in(&self, path: &str) -> Option<usize> {
        let path = match &*self.root {
            "" => path,
            root => path.strip_prefix(root)?.strip_prefix('/')?,
        };
        let nth = self.jobs.binary_search_by(|it| it.path.as_str().cmp(path)).ok()?;
        (!self.jobs[nth].is_instance).then_some(nth)
    }
}
