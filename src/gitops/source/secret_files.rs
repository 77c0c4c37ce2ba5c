//! The `secret` blocks of `trueup.hcl`: encrypted files that become the cluster's variables.

use std::collections::BTreeMap;

use super::files::FileResolver;
use super::spanned::Spanned;
use crate::gitops::sops::{self, Keys};
use crate::model::{DEFAULT_NAMESPACE, Variable};
use crate::spec::jobspec::{Diagnostic, Reader, SourceFile, clean_path, limits};

type Items = BTreeMap<String, String>;

#[derive(Clone, PartialEq)]
pub struct SecretFile {
    pub namespace: String,
    /// The variable's path.
    pub path: String,
    /// The encrypted file, relative to the source's root.
    pub file: String,
    pub prune: bool,
    /// The file's contents, still encrypted.
    pub text: String,
    /// The decrypted items, or `None` if this machine has no key.
    pub items: Option<Items>,
}

impl std::fmt::Debug for SecretFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SecretFile").field("file", &self.file).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug)]
pub struct SecretSettings {
    namespace: Option<String>,
    path: String,
    file: Spanned,
    prune: bool,
}

pub fn read_blocks(b: &mut Reader) -> Vec<SecretSettings> {
    let mut all = Vec::<SecretSettings>::new();
    b.labelled("secret", |b| {
        let (path, namespace, file) = (b.label(), b.get("namespace"), b.required("file"));
        let problem = if let Err(problem) = Variable::check_path(&path) {
            Some(problem)
        } else if path.starts_with(Variable::RESERVED_PREFIX) {
            Some(format!("the variables under `{}` are trueup's own", Variable::RESERVED_PREFIX))
        } else {
            let is_repeated = all.iter().any(|it| it.path == path && it.namespace == namespace);
            is_repeated.then(|| format!("there is already a block for secret `{path}`"))
        };
        if let Some(message) = problem {
            b.report(b.error_at("", message));
        }
        let (file, prune) = (Spanned::find_in(b, "file", file), b.get::<Option<bool>>("prune"));
        all.push(SecretSettings { namespace, path, file, prune: prune.unwrap_or(true) });
    });
    all
}

/// Reads and decrypts each block's file. If two blocks name the same variable the later one wins,
/// so an environment's block overrides the top level's. An error comes with the file that it is about.
pub fn read_files(
    blocks: &[SecretSettings],
    files: FileResolver,
    default_namespace: Option<&str>,
) -> Vec<Result<SecretFile, (String, Diagnostic)>> {
    let by_variable = blocks.iter().map(|block| {
        let namespace = block.namespace.as_deref().or(default_namespace);
        ((namespace.unwrap_or(DEFAULT_NAMESPACE), &block.path), block)
    });
    let (mut found, keys) = (Vec::new(), std::cell::LazyCell::new(Keys::from_environment));
    for ((namespace, path), block) in by_variable.collect::<BTreeMap<_, _>>() {
        let file = clean_path(&block.file.text);
        found.push(match read_file(&block.file.text, files, &keys) {
            Ok((text, items)) => Ok(SecretFile {
                namespace: namespace.to_owned(),
                path: path.clone(),
                file,
                prune: block.prune,
                text,
                items,
            }),
            Err(message) => Err((file, block.file.mark(Diagnostic::error(message)))),
        });
    }
    found
}

/// The items of an encrypted file, if this machine has its key.
pub fn decrypt_items(name: &str, text: &str) -> Option<Items> {
    Some(sops::decrypt(name, text, &Keys::from_environment()).ok()?.into_items())
}

/// Errors show no snippet of the file, because it may be a secret that was never encrypted.
fn read_file(
    name: &str,
    files: FileResolver,
    keys: &Keys,
) -> Result<(String, Option<Items>), String> {
    let bytes = files.read_up_to(name, limits::FILE_BYTES);
    let bytes = bytes.map_err(|error| format!("`{name}` {error}"))?;
    let text = SourceFile::decode(name, &bytes).map_err(|error| error.message)?.text.clone();
    let variable = match sops::decrypt(name, &text, keys) {
        Ok(plain) => Variable { items: plain.into_items(), ..Variable::default() },
        Err(sops::Error::NoKey(_)) => return Ok((text, None)),
        Err(error) => return Err(error.to_string()),
    };
    variable.check_size()?;
    Ok((text, Some(variable.items)))
}
