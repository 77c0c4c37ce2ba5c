//! The ways to load a source: all of it, as the base of a change, or only as much as a command needs.

use std::path::Path;

use super::config::Source;
use super::error::{LoadError, invalid};
use super::loaded::LoadedSource;
use super::loader::{self, Loader};
use super::open::{IfMissing, OpenedSource};
use super::settings::Settings;
use super::threads::on_threads;
use crate::model::Job;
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
        let settings = source.load_owner()?.1;
        // The command would fall back to this machine, which is none of the source's clusters.
        if settings.has_environment_address && settings.address.is_none() && !is_named {
            settings.require_environment()?;
        }
        Ok(settings.address)
    }

    /// The owner of the source in the working folder.
    pub fn owner_in_working_folder(environment: Option<&str>) -> Result<String, LoadError> {
        Ok(Self { environment: environment.map(str::to_owned), ..Self::at(".") }.load_owner()?.0)
    }

    /// Reads and validates every job. If the user named a file, an error elsewhere in its source
    /// only leaves that part out.
    pub fn load(&self) -> Result<LoadedSource, LoadError> {
        self.with_opened(IfMissing::Fail, |opened| Loader::new(self, opened)?.load())
    }

    /// Loads what `destroy` needs, for which only `trueup.hcl` must be valid. There are no secrets.
    /// There are jobs only if the user named a file, which may have been deleted: they are those of
    /// its source that load.
    pub fn load_for_destroy(&self) -> Result<LoadedSource, LoadError> {
        self.with_opened(IfMissing::AssumeJobFile, |opened| loader::load_for_destroy(self, opened))
    }

    /// Loads the source as the base that a change is compared with. The change may be what adds the
    /// folder, the file or the environment, and then this returns `None`. It may also add a
    /// variable, so a value or a setting that matches nothing is not an error here.
    pub fn load_as_base(&self) -> Result<Option<LoadedSource>, LoadError> {
        let source = Self { allowed_signers: None, ..self.clone() };
        let read = |opened: &mut OpenedSource| {
            if source.enter_folder(opened).is_err() {
                return Ok(None);
            }
            let lacks_file = |file: &String| {
                matches!(opened.tree.resolve(&opened.root, file), Err(FileError::Missing))
            };
            let declared =
                Self { environment: None, ..source.clone() }.settings(opened)?.environments;
            if opened.file.iter().any(lacks_file)
                || source.environment.iter().any(|it| !declared.contains(it))
            {
                return Ok(None);
            }
            Loader::new(&source, opened)?.for_base().load().map(Some)
        };
        on_threads(1, || source.read_consistently(IfMissing::Fail, read))?.remove(0)
    }

    /// Loads only the owner and the settings, so it works even if the job files have errors.
    pub fn load_owner(&self) -> Result<(String, Settings), LoadError> {
        self.with_opened(IfMissing::Fail, |opened| {
            let settings = self.settings(opened)?;
            Ok((self.owner(opened, &settings), settings))
        })
    }

    /// Loads the job of a single file without validating it, and returns its warnings too.
    pub fn load_unvalidated(&self) -> Result<(Job, Vec<Diagnostic>), LoadError> {
        self.with_opened(IfMissing::Fail, |opened| {
            let path =
                opened.file.as_ref().ok_or_else(|| invalid(format!("{self} is not a job file")))?;
            Loader::new(self, opened)?.load_unvalidated(path)
        })
    }

    fn with_opened<T: Send>(
        &self,
        if_missing: IfMissing,
        read: impl Fn(&OpenedSource) -> Result<T, LoadError> + Sync,
    ) -> Result<T, LoadError> {
        let read =
            |opened: &mut OpenedSource| self.enter_folder(opened).and_then(|()| read(opened));
        on_threads(1, || self.read_consistently(if_missing, read))?.remove(0)
    }
}
