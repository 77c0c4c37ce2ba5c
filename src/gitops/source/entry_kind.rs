//! What a name in a folder is, whether the folder is on disk or in a commit.

pub const FOLDER_MODE: i32 = 0o040_000;
const LINK_MODE: i32 = 0o120_000;
pub const SUBMODULE_MODE: i32 = 0o160_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    File,
    Folder,
    Link,
    /// A device, pipe or socket, which reading could block on.
    Special,
}

impl EntryKind {
    pub fn of_file_type(kind: std::fs::FileType) -> Self {
        match kind {
            _ if kind.is_file() => Self::File,
            _ if kind.is_dir() => Self::Folder,
            _ if kind.is_symlink() => Self::Link,
            _ => Self::Special,
        }
    }

    pub fn of_git_mode(mode: i32) -> Self {
        match mode {
            FOLDER_MODE | SUBMODULE_MODE => Self::Folder,
            LINK_MODE => Self::Link,
            _ => Self::File,
        }
    }
}
