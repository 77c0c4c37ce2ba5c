//! Finding the repository behind a submodule. Anyone who can commit chooses a submodule's name and
//! URL, so neither is trusted.

use std::path::Path;
use std::time::Duration;

use git2::{Oid, Repository};

use super::remote::{Cache, FetchedRepository, Remote};
use super::url::{self, GitUrl, Origin};

pub const FILE_NAME: &str = ".gitmodules";

/// A repository whose commits can be read.
pub struct CommitStore {
    pub repository: Repository,
    /// The URL that the commits come from. A submodule's relative URL is resolved against it.
    pub url: String,
    pub cache: Option<Cache>,
}

/// The user's settings that apply to fetching a source's submodules.
pub struct SubmoduleAccess {
    /// The source's own URL.
    pub source_url: String,
    pub timeout: Duration,
    pub allow_outside: bool,
}

/// One entry of `.gitmodules`.
#[derive(Debug, PartialEq)]
pub struct Submodule {
    name: String,
    url: String,
}

/// Finds the submodule at the path `wanted`. This does not use libgit2, whose parser would follow
/// an `include` to any file on this machine.
pub fn declared_at(gitmodules: &str, wanted: &str) -> Option<Submodule> {
    let mut sections = Vec::new();
    for line in gitmodules.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if let Some(header) = line.strip_prefix('[') {
            let name = header.strip_prefix("submodule").and_then(|it| it.rsplit_once(']'));
            sections.push((name.map(|(name, _)| value(name)), None, None));
        } else if let Some(((key, text), (_, path, url))) =
            line.split_once('=').zip(sections.last_mut())
        {
            match key.trim().to_lowercase().as_str() {
                "path" => *path = Some(value(text)),
                "url" => *url = Some(value(text)),
                _ => {}
            }
        }
    }
    sections.into_iter().rev().find_map(|(name, path, url)| {
        (path?.trim_end_matches('/') == wanted).then_some(Submodule { name: name?, url: url? })
    })
}

fn value(text: &str) -> String {
    let (mut value, mut is_quoted, mut chars) = (String::new(), false, text.trim().chars());
    while let Some(c) = chars.next() {
        match c {
            '"' => is_quoted = !is_quoted,
            '\\' => value.extend(chars.next()),
            '#' | ';' if !is_quoted => return value.trim_end().to_owned(),
            _ => value.push(c),
        }
    }
    value
}

impl Submodule {
    /// Returns the repository that holds the commit, and the commit's tree.
    pub fn open(
        &self,
        commit: Oid,
        parent_git_dir: &Path,
        parent_url: &str,
        access: &SubmoduleAccess,
    ) -> Result<(CommitStore, Oid), String> {
        let url = url::resolve(parent_url, &self.url).ok_or("its URL leads out of the server")?;
        let shown = url::without_credentials(&url);
        let tree_in = |it: &Repository| it.find_commit(commit).map(|commit| commit.tree_id()).ok();
        let stays_inside = self.name.split('/').all(|part| !matches!(part, "" | ".."));
        let cloned = Repository::open(parent_git_dir.join("modules").join(&self.name)).ok();
        let (repository, cache) = match (cloned, url::local_path(&url)) {
            (Some(cloned), _) if stays_inside && tree_in(&cloned).is_some() => (cloned, None),
            (_, Some(path)) if access.allow_outside || url::local_path(parent_url).is_some() => {
                let unreadable = |it: git2::Error| {
                    format!("cannot read {shown}: {}", super::unreadable::explain(&it))
                };
                (Repository::open(path).map_err(unreadable)?, None)
            }
            (_, Some(_)) => {
                return Err(format!("{shown} is on this machine; --allow-outside permits that"));
            }
            _ if !is_fetchable(&url) => return Err(format!("{shown} is not a URL that git uses")),
            _ => {
                let remote =
                    Remote { url: &url, source_url: &access.source_url, timeout: access.timeout };
                let FetchedRepository { repository, cache, .. } = remote.fetch_commit(commit)?;
                (repository, Some(cache))
            }
        };
        let tree = tree_in(&repository).ok_or(format!("{shown} has no commit {commit}"))?;
        Ok((CommitStore { repository, url, cache }, tree))
    }
}

fn is_fetchable(url: &str) -> bool {
    let is_known = |it: GitUrl| it.is_ssh() || matches!(it.scheme, Some("https" | "http" | "git"));
    GitUrl::parse(url).is_some_and(is_known) && Origin::of(url).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_submodule_is_found_by_its_path() {
        let text = "[submodule \"a\"]\r\n\tpath = one\r\n\turl = ../a.git ; why\r\n\
            [include]\n path = two\n url = x\n\
            [submodule \"b ] c\"]\n URL = \"https://h.example/b#c\"\n path = \"my jobs/two\"\n";
        let declared =
            |name: &str, url: &str| Some(Submodule { name: name.into(), url: url.into() });
        assert_eq!(declared_at(text, "one"), declared("a", "../a.git"));
        assert_eq!(declared_at(text, "my jobs/two"), declared("b ] c", "https://h.example/b#c"));
        assert_eq!(declared_at(text, "two"), None);
    }
}
