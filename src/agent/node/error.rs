//! Why a node cannot start.

use std::io;
use std::path::{Path, PathBuf};

use super::upstream::UpstreamError;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error(
        "{} was written by a newer trueup (format {found}; this one reads {known}), \
         and is left as it is",
        path.display()
    )]
    Newer { path: PathBuf, found: u32, known: u32 },
    #[error(
        "{} is damaged, so it is not known whose sticky data its folder holds; copy the folder to a \
         safe place, and then delete the file",
        .0.display()
    )]
    DamagedLabel(PathBuf),
    #[error("{0}")]
    Network(String),
    #[error("cannot register the node: {0}")]
    Register(UpstreamError),
}

impl StartError {
    pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }
}
