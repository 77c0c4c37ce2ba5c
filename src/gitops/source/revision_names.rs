//! The names by which a user may choose a revision of a local repository.

use std::path::Path;

use git2::Repository;

use crate::model::short_id;

const RECENT_COMMITS: usize = 20;

/// The branches and tags of the repository that has this folder, and then its latest commits.
pub fn revision_names(folder: &Path) -> Result<Vec<String>, git2::Error> {
    let repository = Repository::discover(folder)?;
    let references = repository
        .references()?
        .flatten()
        .filter(|it| it.is_branch() || it.is_remote() || it.is_tag());
    let mut names = Vec::from_iter(
        references.map(|it| String::from_utf8_lossy(it.shorthand_bytes()).into_owned()),
    );
    let commits =
        std::iter::successors(repository.head()?.peel_to_commit().ok(), |it| it.parent(0).ok());
    names.extend(commits.take(RECENT_COMMITS).map(|it| short_id(&it.id().to_string()).to_owned()));
    Ok(names)
}
