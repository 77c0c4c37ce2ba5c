//! How one commit relates to another, as far as a repository can tell.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// It is the other commit, or a descendant of it.
    Contains,
    /// It is a strict ancestor of the other commit.
    Older,
    /// It does not contain the other commit, and is on another branch.
    Diverged,
    /// A complete clone does not have the other commit. This one may be its ancestor.
    Missing,
    /// There is no commit, or the history that would tell is missing, as in a shallow clone.
    Unknown,
}
