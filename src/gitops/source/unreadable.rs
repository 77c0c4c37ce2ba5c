//! Why a repository on this machine cannot be read, and what makes it readable.

use git2::{ErrorCode, Repository};

/// A part of libgit2's message, and the cause with its remedy.
const CAUSES: [(&str, &str); 5] = [
    (
        "extensions.refstorage",
        "its refs are in the reftable format, which trueup cannot read; clone it with `git clone --ref-format=files`, \
         or give trueup its URL",
    ),
    ("object format", "it is a SHA-256 repository, which trueup cannot read"),
    (
        "extension: 'sdir'",
        "its index is sparse, which trueup cannot read; `git sparse-checkout reapply --no-sparse-index` changes that",
    ),
    (
        "extension: 'link'",
        "its index is split, which trueup cannot read; `git config core.splitIndex false && git update-index \
         --no-split-index` changes that",
    ),
    (
        "extensions.relativeworktrees",
        "it has worktrees with relative paths, which trueup cannot read; use a clone of it, or give trueup its URL",
    ),
];

pub const PARTIAL_CLONE: &str = "it is a partial clone, which lacks some files of that commit; `git fetch --refetch \
                                 --no-filter` gets them";

pub fn explain(error: &git2::Error) -> String {
    let message = error.message();
    if error.code() == ErrorCode::Owner {
        let folder =
            message.split_once('\'').and_then(|it| it.1.rsplit_once('\'')).map_or("", |it| it.0);
        let folder = shlex::try_quote(folder.trim_end_matches('/')).unwrap_or_default();
        return format!(
            "it belongs to another user; if you trust them, `git config --global --add safe.directory {folder}` allows it"
        );
    }
    CAUSES.iter().find(|it| message.contains(it.0)).map_or(message, |it| it.1).to_owned()
}

/// Whether git has left objects on the server, to fetch when it needs them.
pub fn is_partial_clone(repository: &Repository) -> bool {
    let packs =
        repository.commondir().join("objects/pack").read_dir().into_iter().flatten().flatten();
    packs.map(|it| it.path()).any(|it| it.extension().is_some_and(|it| it == "promisor"))
}
