//! The ways to load a source: all of it, as the base of a change, or only as much as a command needs.

use std::path::Path;
use std::sync::Arc;

use super::config::{BaseOf, Source};
use super::error::{LoadError, invalid};
use super::loaded::{LoadedJob, LoadedSource};
use super::loader;
use super::members::{Identity, LoadedSources, Member};
use super::open::{IfMissing, Location, OpenedSource};
use super::settings::Settings;
use super::threads::on_own_thread;
use crate::spec::jobspec::{Diagnostic, FileError};

impl Source {
    /// Whether the folder has a `trueup.hcl` or job files. Files that do not load count too.
    pub fn exists_in(folder: &Path) -> bool {
        let has_jobs = || match Self::at(folder.to_string_lossy()).load() {
            Ok(loaded) => !loaded.jobs.is_empty(),
            Err(_) => true,
        };
        folder.is_dir() && (folder.join("trueup.hcl").exists() || has_jobs())
    }

    /// The address for a command that names no source. It comes from `./trueup.hcl`, which must
    /// exist if an environment is named. `is_named` says that a flag or a variable gives the target.
    pub fn address_in_working_folder(
        environment: Option<&str>,
        is_named: bool,
    ) -> Result<Option<String>, LoadError> {
        if environment.is_none() && !Path::new("trueup.hcl").exists() {
            return Ok(None);
        }
        let source = Self { environment: environment.map(str::to_owned), ..Self::at(".") };
        let settings = source.load_settings()?.1;
        // The command would fall back to this machine, which is none of the source's clusters.
        if settings.has_environment_address && settings.address.is_none() && !is_named {
            settings.require_environment()?;
        }
        Ok(settings.address)
    }

    /// The identity of the source in the working folder, and then those of the sources that it lists.
    /// A listed source whose settings cannot be read is given as its folder.
    pub fn identities_in_working_folder(
        environment: Option<&str>,
    ) -> Result<Vec<Result<Identity, String>>, LoadError> {
        let members = Self { environment: environment.map(str::to_owned), ..Self::at(".") }
            .load_identities()?;
        Ok(members.into_iter().map(|it| it.identity.ok_or(it.folder)).collect())
    }

    /// Reads and validates every job, and leaves out the sources that this one lists. If the user named a
    /// file, an error elsewhere in its source only leaves that part out.
    pub fn load(&self) -> Result<LoadedSource, LoadError> {
        self.with_opened(IfMissing::Fail, |opened| {
            loader::load(self, opened, self.settings(opened)?)
        })
    }

    /// Like `load`, with the sources that this one lists.
    pub fn load_all(&self) -> Result<LoadedSources, LoadError> {
        self.with_opened(IfMissing::Fail, |opened| self.load_members(opened, &loader::load))
    }

    /// Reads only each source's settings, so it works even if the job files have errors.
    pub fn load_identities(&self) -> Result<Vec<Member>, LoadError> {
        Ok(self
            .with_opened(IfMissing::Fail, |opened| {
                self.load_members(opened, &loader::load_settings)
            })?
            .members)
    }

    /// Loads what `destroy` needs, for which only `trueup.hcl` must be valid. There are no secrets.
    /// There are jobs only if the user named a file, which may have been deleted: they are those of
    /// its source that load.
    pub fn load_for_destroy(&self) -> Result<LoadedSources, LoadError> {
        self.with_opened(IfMissing::AssumeJobFile, |opened| {
            self.load_members(opened, &loader::load_for_destroy)
        })
    }

    /// Loads the revision `reference` as the base that `change` is compared with. The change may be what adds
    /// the folder or the file, and then this has no members. It also returns the warnings that concern them all.
    pub fn load_as_base(
        &self,
        reference: &str,
        change: &[&LoadedSource],
    ) -> Result<(Vec<Member>, Vec<String>), LoadError> {
        let head = change.first().map(|it| &it.revision);
        let settings = change
            .iter()
            .filter_map(|it| Some((it.root.clone(), it.settings.file.clone()?)))
            .collect();
        let base =
            Some(Arc::new(BaseOf { commit: head.and_then(|it| it.commit.clone()), settings }));
        let source = Self {
            reference: Some(reference.to_owned()),
            allowed_signers: None,
            base,
            ..self.clone()
        };
        let read = |opened: &mut OpenedSource| {
            let mut warnings = Vec::new();
            if head
                .zip(opened.commit())
                .is_some_and(|(head, base)| head.commit.is_some() && !head.descends_from(base))
            {
                warnings.push(format!(
                    "this clone has no commit that the change shares with {reference}, so later \
                     changes on that branch are shown as undone; fetch more history"
                ));
            }
            let lacks_file = |opened: &OpenedSource| {
                opened.file.iter().any(|file| {
                    matches!(opened.tree.resolve(&opened.root, file), Err(FileError::Missing))
                })
            };
            if source.enter_folder(opened).is_err() || lacks_file(opened) {
                return Ok((Vec::new(), warnings));
            }
            match source.load_members(opened, &loader::load) {
                Err(error @ LoadError::Invalid(_)) => {
                    warnings.push(format!(
                        "everything is shown as new, because the base cannot be read: {error}"
                    ));
                    Ok((Vec::new(), warnings))
                }
                loaded => Ok((loaded?.members, warnings)),
            }
        };
        on_own_thread(|| source.read_consistently(IfMissing::Fail, read))?
    }

    /// Loads only the owner and the settings, so it works even if the job files have errors.
    pub fn load_settings(&self) -> Result<(String, Settings), LoadError> {
        self.with_opened(IfMissing::Fail, |opened| {
            self.settings(opened).map(|it| (it.owner, it.settings))
        })
    }

    /// The `address` of the source's settings, unless they cannot be read or would have to be fetched.
    pub fn address_without_fetching(&self) -> Option<Option<String>> {
        let is_in_files = self.reference.is_none() && self.allowed_signers.is_none();
        let is_on_disk =
            is_in_files && matches!(self.locate(IfMissing::Fail), Ok(Location::Disk(..)));
        Some(is_on_disk.then(|| self.load_settings())?.ok()?.1.address)
    }

    /// Loads the jobs of a single file without validating them, and returns their warnings too.
    pub fn load_unvalidated(&self) -> Result<(Vec<LoadedJob>, Vec<Diagnostic>), LoadError> {
        self.with_opened(IfMissing::Fail, |opened| {
            let path =
                opened.file.as_ref().ok_or_else(|| invalid(format!("{self} is not a job file")))?;
            loader::load_unvalidated(self, opened, path)
        })
    }

    pub(super) fn with_opened<T: Send>(
        &self,
        if_missing: IfMissing,
        read: impl Fn(&mut OpenedSource) -> Result<T, LoadError> + Sync,
    ) -> Result<T, LoadError> {
        let read =
            |opened: &mut OpenedSource| self.enter_folder(opened).and_then(|()| read(opened));
        on_own_thread(|| self.read_consistently(if_missing, read))?
    }
}
