//! The `trueup.hcl` above a folder, which may list that folder as a source of its own.

use std::path::Path;

use super::enclosing;
use super::entry_kind::EntryKind;
use super::error::{LoadError, invalid};
use super::file_names::SETTINGS_FILE;
use super::os_names::text_of;
use super::settings::Settings;
use super::tree::{self, Resolved, Tree};
use crate::spec::jobspec::{FileError, SourceFile, decode_lossily, limits};

pub struct SettingsAbove {
    pub settings: Settings,
    /// The path from their folder to the one below.
    pub below: String,
}

/// The root of the source that has the files of this folder, if a `trueup.hcl` says.
pub fn root_of<'a>(tree: &Tree, folder: &'a str) -> Option<&'a str> {
    let root = enclosing::nearest_root(tree, folder)?;
    let settings = read(tree, root, None).ok().flatten().unwrap_or_default();
    let mut between = enclosing::upwards(folder).take_while(|it| *it != root);
    Some(between.find(|it| settings.lists(enclosing::path_from(root, it))).unwrap_or(root))
}

/// Those of the nearest folder above `root`. A file that is broken is an error only if it may list `root`.
pub fn find(
    tree: &Tree,
    root: &str,
    is_outside_git: bool,
    environment: Option<&str>,
) -> Result<Option<SettingsAbove>, LoadError> {
    // Outside git, the source's tree begins at its root.
    let top = enclosing::top_outside_git(&tree.root);
    let wider = is_outside_git.then(|| {
        let own = text_of(tree.root.strip_prefix(top).unwrap_or(Path::new("")));
        (Tree::on_disk(top.into()), tree::join(&own, root))
    });
    let (tree, root) = wider.as_ref().map_or((tree, root), |(tree, root)| (tree, root));
    let Some(above) = enclosing::nearest_root(tree, tree::parent(root)).filter(|it| *it != root)
    else {
        return Ok(None);
    };
    let below = enclosing::path_from(above, root).to_owned();
    Ok(read(tree, above, environment)?.map(|settings| SettingsAbove { settings, below }))
}

fn read(
    tree: &Tree,
    folder: &str,
    environment: Option<&str>,
) -> Result<Option<Settings>, LoadError> {
    let path = match tree.resolve(folder, SETTINGS_FILE) {
        Ok(Resolved::Inside(path, EntryKind::File)) => path,
        Err(FileError::Refused(why)) => {
            return Err(invalid(format!("{} {why}", tree::join(folder, SETTINGS_FILE))));
        }
        _ => return Ok(None),
    };
    let Ok(bytes) = tree.read(&path, limits::FILE_BYTES) else { return Ok(None) };
    let settings = SourceFile::decode(&path, &bytes)
        .map_err(LoadError::from)
        .and_then(|file| Settings::read(&file, environment));
    let may_list =
        || decode_lossily(&bytes).0.lines().any(|it| it.trim_start().starts_with("sources"));
    if settings.is_err() && !may_list() { Ok(None) } else { settings.map(Some) }
}
