//! Makes commits in the user's clone, and pushes them. A commit is built beside the working tree, so it
//! holds nothing that somebody has left there or staged.

mod command;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use git2::build::TreeUpdateBuilder;
use git2::{FileMode, Oid, Repository};

use super::forge::Forge;
use super::source::edit::Edits;
use super::source::{GitUrl, LoadError, Source, git_token};
use crate::spec::jobspec::Diagnostic;
use command::GitCommand;

const FALLBACK_IDENTITY: [(&str, &str); 2] =
    [("user.name", "trueup"), ("user.email", "trueup@localhost")];

pub struct WorkingCopy {
    pub repository: Repository,
    top: PathBuf,
    git: GitCommand,
}

/// A branch of the clone's remote.
pub struct RemoteBranch {
    remote: String,
    pub name: String,
}

/// What a push requires of the branch on the remote.
pub enum Expected {
    /// The new commit descends from it.
    Ancestor,
    /// It is at this commit, or absent.
    At(Option<Oid>),
}

pub fn git_error(error: git2::Error) -> LoadError {
    LoadError::Unreachable(format!("cannot use the git repository: {}", error.message()))
}

fn invalid(message: impl Into<String>, help: &str) -> LoadError {
    Diagnostic::error(message).help(help).into()
}

impl Source {
    pub fn at_commit(&self, commit: Oid) -> Self {
        Self { reference: Some(commit.to_string()), ..self.clone() }
    }
}

impl WorkingCopy {
    pub fn of(source: &Source) -> Result<Self, LoadError> {
        let path = Path::new(&source.location);
        let folder = if path.is_file() {
            Path::new(".").join(path.parent().unwrap_or(path))
        } else {
            path.into()
        };
        let none = || {
            invalid(
                format!("{source} is not in a git checkout"),
                "clone the repository, and run this in the clone",
            )
        };
        let repository = Repository::discover(folder).map_err(|_| none())?;
        let top = repository.workdir().ok_or_else(none)?.to_owned();
        let (config, mut git) = (repository.config().map_err(git_error)?, GitCommand::default());
        let missing = FALLBACK_IDENTITY.iter().filter(|(name, _)| config.get_string(name).is_err());
        git.settings.extend(missing.map(|(name, value)| format!("{name}={value}")));
        Ok(Self { repository, top, git })
    }

    async fn run(&self, args: &[&str]) -> Result<String, LoadError> {
        self.git.run(&self.top, args).await.map_err(LoadError::Unreachable)
    }

    pub fn head(&self) -> Result<Oid, LoadError> {
        let head = self.repository.head().and_then(|it| it.peel_to_commit());
        head.map(|it| it.id())
            .map_err(|_| invalid("this repository has no commit yet", "commit the job files first"))
    }

    /// It is `None` if a commit is checked out by itself, as in many pipelines.
    pub fn current_branch(&self) -> Option<String> {
        let head = self.repository.head().ok().filter(|it| it.is_branch())?;
        Some(String::from_utf8_lossy(head.shorthand_bytes()).into_owned())
    }

    /// The `named` branch, or else the one that is checked out or that the pipeline runs for.
    pub fn remote_branch(
        &mut self,
        named: Option<&str>,
        forge: Option<&Forge>,
    ) -> Result<RemoteBranch, LoadError> {
        let variable = |name| std::env::var(name).ok().filter(|it| !it.is_empty());
        let of_pipeline = || {
            let on_github =
                || Some(variable("GITHUB_REF")?.strip_prefix("refs/heads/")?.to_owned());
            variable("CI_COMMIT_BRANCH").or_else(on_github)
        };
        let name = named.map(str::to_owned).or_else(|| self.current_branch()).or_else(of_pipeline);
        let name =
            name.ok_or_else(|| invalid("no branch is checked out", "name one with --branch"))?;
        if !git2::Reference::is_valid_name(&format!("refs/heads/{name}")) {
            return Err(invalid(
                format!("`{name}` cannot be the name of a branch"),
                "correct --branch",
            ));
        }
        let config = self.repository.config().map_err(git_error)?;
        let own = config.get_string(&format!("branch.{name}.remote")).ok().filter(|it| it != ".");
        let remote = own.unwrap_or("origin".to_owned());
        let url = self
            .repository
            .find_remote(&remote)
            .map(|it| String::from_utf8_lossy(it.url_bytes()).into_owned());
        let url = url.map_err(|_| {
            invalid(format!("this clone has no remote `{remote}`"), "`git remote add` adds one")
        })?;
        let of_forge = || forge?.token_for(GitUrl::parse(&url)?.host());
        if let Some(token) = git_token().map_err(LoadError::Unreachable)?.or_else(of_forge) {
            self.git.offer_token(&url, token);
        }
        Ok(RemoteBranch { remote, name })
    }

    /// Fetches the branches that match, such as `main` or `a/*`, and returns their heads by name.
    pub async fn fetch(
        &self,
        from: &RemoteBranch,
        pattern: &str,
    ) -> Result<BTreeMap<String, Oid>, LoadError> {
        let (remote, wanted) = (&from.remote, format!("refs/heads/{pattern}"));
        let listed = self.run(&["ls-remote", "--", remote, &wanted]).await?;
        let names = Vec::from_iter(
            listed.lines().filter_map(|it| it.split_once("\trefs/heads/")).map(|it| it.1),
        );
        if names.is_empty() {
            return Ok(BTreeMap::new());
        }
        let refspec = format!("+{wanted}:refs/remotes/{remote}/{pattern}");
        self.run(&[
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-recurse-submodules",
            "--",
            remote,
            &refspec,
        ])
        .await?;
        let head = |name: &str| {
            Some((
                name.to_owned(),
                self.repository.refname_to_id(&format!("refs/remotes/{remote}/{name}")).ok()?,
            ))
        };
        Ok(names.into_iter().filter_map(head).collect())
    }

    pub async fn fetch_head(&self, branch: &RemoteBranch) -> Result<Option<Oid>, LoadError> {
        Ok(self.fetch(branch, &branch.name).await?.remove(&branch.name))
    }

    pub async fn fetch_all_history(&mut self, from: &RemoteBranch) -> Result<(), LoadError> {
        if self.repository.is_shallow() {
            self.run(&["fetch", "--quiet", "--no-tags", "--unshallow", "--", &from.remote]).await?;
            // libgit2 reads the limits of a shallow history only once.
            self.repository = Repository::open(&self.top).map_err(git_error)?;
        }
        Ok(())
    }

    pub fn contains(&self, commit: Oid, earlier: Oid) -> bool {
        commit == earlier || self.repository.graph_descendant_of(commit, earlier).unwrap_or(false)
    }

    /// The tree of `parent` with the edits.
    pub fn tree_with(&self, parent: Oid, edits: &Edits) -> Result<Oid, LoadError> {
        let build = || {
            let (base, mut update) =
                (self.repository.find_commit(parent)?.tree()?, TreeUpdateBuilder::new());
            for (path, content) in edits.contents() {
                let is_executable = base
                    .get_path(Path::new(path))
                    .is_ok_and(|it| it.filemode() == i32::from(FileMode::BlobExecutable));
                let mode = if is_executable { FileMode::BlobExecutable } else { FileMode::Blob };
                update.upsert(path, self.repository.blob(content)?, mode);
            }
            update.create_updated(&self.repository, &base)
        };
        build().map_err(git_error)
    }

    /// Moves no branch. The commit is signed if git is set up to sign.
    pub async fn commit(&self, parent: Oid, tree: Oid, message: &str) -> Result<Oid, LoadError> {
        let signs =
            self.repository.config().and_then(|it| it.get_bool("commit.gpgsign")).unwrap_or(false);
        let (parent, tree) = (parent.to_string(), tree.to_string());
        let args = [
            "commit-tree",
            if signs { "-S" } else { "--no-gpg-sign" },
            "-p",
            &parent,
            "-m",
            message,
            &tree,
        ];
        self.run(&args).await?.parse().map_err(git_error)
    }

    /// Brings the checkout to a later commit. Git refuses if that would overwrite a change.
    pub async fn fast_forward(&self, to: Oid) -> Result<(), String> {
        let args = [
            "merge",
            "--quiet",
            "--ff-only",
            "--no-autostash",
            "--no-verify-signatures",
            &to.to_string(),
        ];
        self.git.run(&self.top, &args).await.map(drop)
    }

    /// `None` deletes the branch.
    pub async fn push(
        &self,
        to: &RemoteBranch,
        commit: Option<Oid>,
        expected: Expected,
    ) -> Result<(), LoadError> {
        let text = |it: Option<Oid>| it.map(|it| it.to_string()).unwrap_or_default();
        let target = format!("refs/heads/{}", to.name);
        let lease = match expected {
            Expected::Ancestor => "--no-force-with-lease".to_owned(),
            Expected::At(old) => format!("--force-with-lease={target}:{}", text(old)),
        };
        let refspec = format!("{}:{target}", text(commit));
        self.run(&["push", "--quiet", "--no-follow-tags", &lease, "--", &to.remote, &refspec])
            .await
            .map(drop)
    }
}

impl RemoteBranch {
    /// Another branch of the same remote.
    pub fn beside(&self, name: &str) -> Self {
        Self { remote: self.remote.clone(), name: name.to_owned() }
    }
}
