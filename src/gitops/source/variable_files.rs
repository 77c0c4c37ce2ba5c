//! Reads the files of `secret` and `variable` blocks, which become the cluster's variables.

use std::collections::BTreeMap;

use super::file_names::SETTINGS_FILE;
use super::files::{FileResolver, SettingsFiles};
use super::resource_blocks::{Content, Items, VariableBlock};
use super::spanned::Spanned;
use crate::gitops::sops::{self, Keys};
use crate::model::Variable;
use crate::spec::jobspec::read_variable;
use crate::spec::jobspec::{Diagnostic, SourceFile, clean_path, limits};

#[derive(Clone, PartialEq)]
pub struct VariableFile {
    pub namespace: String,
    /// The variable's path.
    pub path: String,
    /// The file, relative to the source's root.
    pub file: String,
    pub prune: bool,
    /// It comes from a `variable` block, so its values are no secret.
    pub is_plain: bool,
    /// A secret's file, still encrypted, or the items of a plain variable as JSON.
    pub text: String,
    /// The decrypted items, or `None` if this machine has no key.
    pub items: Option<Items>,
}

impl std::fmt::Debug for VariableFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("VariableFile").field("file", &self.file).finish_non_exhaustive()
    }
}

/// Reads each block's file, and decrypts a secret's. If two blocks name the same variable the later one
/// wins, so an environment's block overrides the top level's. An error comes with the file that it is about.
pub fn read_files(
    blocks: &[VariableBlock],
    files: SettingsFiles,
    default_namespace: &str,
) -> Vec<Result<VariableFile, (String, Diagnostic)>> {
    let namespace_of =
        |block: &'_ VariableBlock| block.namespace.clone().unwrap_or(default_namespace.to_owned());
    let keys = std::cell::LazyCell::new(Keys::from_environment);
    let read = |((namespace, path), block): ((String, String), &VariableBlock)| {
        let plain = |namespace, file, items: Items| {
            let text = serde_json::to_string(&items).unwrap_or_default();
            VariableFile {
                namespace,
                path: path.clone(),
                file,
                prune: block.prune,
                is_plain: true,
                text,
                items: Some(items),
            }
        };
        match &block.content {
            Content::Items(items) => Ok(plain(namespace, SETTINGS_FILE.to_owned(), items.clone())),
            Content::File(place) => {
                let file = clean_path(&place.text);
                let variable =
                    read_plain_file(place, &path, files).map_err(|error| (file.clone(), error))?;
                let is_named = block.namespace.is_none() && !variable.namespace.is_empty();
                Ok(plain(
                    if is_named { variable.namespace } else { namespace },
                    file,
                    variable.items,
                ))
            }
            Content::Encrypted(place) => {
                match (clean_path(&place.text), read_file(&place.text, files.resolver, &keys)) {
                    (file, Ok((text, items))) => Ok(VariableFile {
                        namespace,
                        path: path.clone(),
                        file,
                        prune: block.prune,
                        is_plain: false,
                        text,
                        items,
                    }),
                    (file, Err(message)) => Err((file, place.mark(Diagnostic::error(message)))),
                }
            }
        }
    };
    let by_variable =
        BTreeMap::from_iter(blocks.iter().map(|it| ((namespace_of(it), it.path.clone()), it)));
    by_variable.into_iter().map(read).collect()
}

fn read_plain_file(
    place: &Spanned,
    path: &str,
    files: SettingsFiles,
) -> Result<Variable, Diagnostic> {
    let text = files.read(place)?;
    if sops::is_encrypted(&text.text) {
        return Err(place
            .mark(Diagnostic::error("this file is encrypted"))
            .help("name it in a `secret` block"));
    }
    let variable = read_variable(&text, path).map_err(|mut errors| errors.swap_remove(0))?;
    variable.check_size().map_err(|why| place.mark(Diagnostic::error(why)))?;
    Ok(variable)
}

/// Errors show no snippet of the file, because it may be a secret that was never encrypted.
fn read_file(
    name: &str,
    files: FileResolver,
    keys: &Keys,
) -> Result<(String, Option<Items>), String> {
    let bytes = files.read_up_to(name, limits::FILE_BYTES);
    let bytes = bytes.map_err(|error| format!("`{name}` {error}"))?;
    let text = SourceFile::decode(name, &bytes).map_err(|error| error.message)?.text.to_string();
    let variable = match sops::decrypt(name, &text, keys) {
        Ok(plain) => Variable { items: plain.into_items(), ..Variable::default() },
        Err(sops::Error::NoKey(_)) => return Ok((text, None)),
        Err(error) => return Err(error.to_string()),
    };
    variable.check_size()?;
    Ok((text, Some(variable.items)))
}
