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

/// Where a source is. Two sources can have the same `name`, and this tells them apart.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct SourceOrigin {
    /// The remote's host and path, or else an absolute path.
    pub repository: String,
    /// The source's root within it.
    pub folder: String,
}

impl std::fmt::Display for SourceOrigin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &*self.folder {
            "" => f.write_str(&self.repository),
            folder => write!(f, "{}//{folder}", self.repository),
        }
    }
}
