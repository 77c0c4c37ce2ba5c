//! A load of a commit, with all that it has looked at.

use std::collections::HashMap;

use super::commit::ListedFolders;
use super::loaded::LoadedSource;
use super::members::Identity;
use crate::model::SourceOrigin;

pub struct LastLoad {
    pub origin: SourceOrigin,
    pub folders: ListedFolders,
    /// How often each file was read, by its path in the tree.
    pub reads: HashMap<String, usize>,
    pub members: Vec<(Option<Identity>, LoadedSource)>,
    pub left_out: Vec<String>,
}
