//! The commit that a source is read at, and how `--ref` chooses it.

use std::path::PathBuf;

use git2::{Commit, ErrorCode, Repository};
use jiff::Timestamp;

use super::config::Source;
use super::error::{LoadError, invalid};
use super::remote::Cache;
use super::semver_range::VersionRange;
use crate::model::Time;

/// The author and subject are stored in each job's record, which must stay small.
const MAX_SUBJECT_CHARS: usize = 200;

#[derive(Clone, Debug, Default)]
pub struct Revision {
    /// `None` outside git, and before the first commit.
    pub commit: Option<String>,
    /// Whether the source's files differ from the commit's.
    pub dirty: bool,
    /// Whether the files came from a working tree or a plain folder, and not from a commit.
    pub is_from_disk: bool,
    /// The commit's author and the first line of its message; empty without a commit.
    pub author: String,
    pub subject: String,
    pub committed: Option<Time>,
    /// The tag that a range of versions chose.
    pub tag: Option<String>,
    pub(super) git_dir: Option<PathBuf>,
    /// Keeps a temporary cache alive.
    pub(super) _cache: Option<Cache>,
}

impl Revision {
    pub(super) fn of(repository: &Repository, commit: Option<&Commit>) -> Self {
        let text =
            |bytes: &[u8]| String::from_utf8_lossy(bytes).chars().take(MAX_SUBJECT_CHARS).collect();
        Self {
            commit: commit.map(|commit| commit.id().to_string()),
            author: commit.map(|commit| text(commit.author().name_bytes())).unwrap_or_default(),
            subject: commit.and_then(Commit::summary_bytes).map(text).unwrap_or_default(),
            committed: commit.and_then(|it| {
                Time::from_timestamp(Timestamp::from_second(it.time().seconds()).ok()?)
            }),
            git_dir: Some(repository.path().to_owned()),
            ..Self::default()
        }
    }
}

impl Source {
    /// Returns the commit that `--ref` names, or else `head`. If `--ref` is a range of versions,
    /// this also returns the tag that it chose. A base is the last commit that it shares with the change.
    pub(super) fn find_commit<'r>(
        &self,
        repository: &'r Repository,
        head: &str,
    ) -> Result<(Commit<'r>, Option<String>), LoadError> {
        let tag = self.tag_in_range(repository)?;
        let named = self.reference.clone().filter(|name| name != "HEAD");
        let named = tag.as_ref().map(|tag| format!("refs/tags/{tag}")).or(named);
        let name = named.as_deref().unwrap_or(head);
        self.check_is_not_ambiguous(repository, name)?;
        // A CI checkout often has a branch only as `origin/NAME`.
        let found = repository.revparse_single(name).or_else(|error| {
            repository
                .revparse_single(&format!("origin/{}", name.trim_start_matches("refs/heads/")))
                .map_err(|_| error)
        });
        let commit = found.and_then(|object| object.peel_to_commit());
        let commit = commit.map_err(|error| match (&named, error.code()) {
            (Some(_), ErrorCode::NotFound | ErrorCode::InvalidSpec | ErrorCode::Ambiguous) => {
                let hint = if repository.is_shallow() {
                    "; it is a shallow clone, and `git fetch --unshallow` gets its history"
                } else {
                    ""
                };
                invalid(format!("{self} has no branch, tag or commit `{name}`{hint}"))
            }
            (None, ErrorCode::NotFound | ErrorCode::UnbornBranch) => {
                invalid(format!("{self} has no default branch with a commit; name one with --ref"))
            }
            _ => self.unreadable(&error),
        })?;
        let head = self.base.as_ref().and_then(|it| it.commit.as_ref()?.parse().ok());
        let shared = head.and_then(|head| {
            repository.find_commit(repository.merge_base(commit.id(), head).ok()?).ok()
        });
        Ok((shared.unwrap_or(commit), tag))
    }

    /// Git prefers the tag, so anyone who can push a tag could stop a branch from being deployed.
    fn check_is_not_ambiguous(
        &self,
        repository: &Repository,
        revision: &str,
    ) -> Result<(), LoadError> {
        let name = revision.split(['~', '^']).next().unwrap_or(revision);
        let commit = |prefix| {
            Some(
                repository
                    .find_reference(&format!("refs/{prefix}/{name}"))
                    .ok()?
                    .peel_to_commit()
                    .ok()?
                    .id(),
            )
        };
        match (commit("tags"), commit("heads").or_else(|| commit("remotes/origin"))) {
            (Some(tag), Some(branch)) if tag != branch => Err(invalid(format!(
                "`{name}` is ambiguous, since {self} has both a branch and a tag of that name; write refs/heads/{name} or refs/tags/{name}"
            ))),
            _ => Ok(()),
        }
    }

    fn tag_in_range(&self, repository: &Repository) -> Result<Option<String>, LoadError> {
        let text = self.reference.as_deref().unwrap_or_default();
        let Some(range) = VersionRange::parse(text) else { return Ok(None) };
        let range =
            range.map_err(|why| invalid(format!("`{text}` is not a range of versions: {why}")))?;
        let tags = repository.tag_names(None).map_err(|error| self.unreadable(&error))?;
        let tag = range.highest(tags.iter_bytes().filter_map(|name| str::from_utf8(name).ok()));
        let none = || invalid(format!("{self} has no tag such as v1.2.3 in the range `{text}`"));
        Ok(Some(tag.ok_or_else(none)?.to_owned()))
    }
}
