//! The `secret` blocks of `trueup.hcl`: encrypted files that become the cluster's variables.

use std::collections::BTreeMap;

use super::files::NearbyFiles;
use super::settings::Written;
use crate::jobspec::{Diagnostic, Reader, SourceFile, clean_path, limits};
use crate::model::{DEFAULT_NAMESPACE, Variable};

/// Where the reconciler keeps its own records.
const RESERVED_PREFIX: &str = "trueup/";

#[derive(Clone, Debug, PartialEq)]
pub struct SecretFile {
    pub namespace: String,
    /// The variable's path.
    pub path: String,
    /// Relative to the source's root.
    pub file: String,
    pub prune: bool,
    /// Still encrypted.
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct SecretSettings {
    namespace: Option<String>,
    path: String,
    file: Written,
    prune: bool,
}

pub fn read_blocks(b: &mut Reader) -> Vec<SecretSettings> {
    let mut all = Vec::<SecretSettings>::new();
    b.labelled("secret", |b| {
        let (path, namespace, file) = (b.label(), b.get("namespace"), b.required("file"));
        let is_path = (1..=Variable::MAX_PATH_BYTES).contains(&path.len())
            && path.bytes().all(Variable::allows_in_path);
        let fault = if !is_path {
            let most = Variable::MAX_PATH_BYTES;
            Some(format!("a variable's path is at most {most} letters, digits and `-_~/`"))
        } else if path.starts_with(RESERVED_PREFIX) {
            Some(format!("the variables under `{RESERVED_PREFIX}` are trueup's own"))
        } else {
            let is_repeated = all.iter().any(|it| it.path == path && it.namespace == namespace);
            is_repeated.then(|| format!("there is already a block for secret `{path}`"))
        };
        if let Some(message) = fault {
            b.report(b.error_at("", message));
        }
        let (file, prune) = (Written::within(b, "file", file), b.get::<Option<bool>>("prune"));
        all.push(SecretSettings { namespace, path, file, prune: prune.unwrap_or(true) });
    });
    all
}

/// Of two blocks for one variable, the later counts: an environment's follow the top level's.
pub fn read_files(
    blocks: &[SecretSettings],
    files: NearbyFiles,
    default_namespace: Option<&str>,
    diagnostics: &mut Vec<Diagnostic>,
) -> Vec<SecretFile> {
    let by_variable = blocks.iter().map(|block| {
        let namespace = block.namespace.as_deref().or(default_namespace);
        ((namespace.unwrap_or(DEFAULT_NAMESPACE), &block.path), block)
    });
    let mut found = Vec::new();
    for ((namespace, path), block) in by_variable.collect::<BTreeMap<_, _>>() {
        match text_of(&block.file, files) {
            Ok(text) => found.push(SecretFile {
                namespace: namespace.to_owned(),
                path: path.clone(),
                file: clean_path(&block.file.text),
                prune: block.prune,
                text,
            }),
            Err(message) => diagnostics.push(block.file.mark(Diagnostic::error(message))),
        }
    }
    found
}

/// No snippet of the file is shown: it may be a secret that was never encrypted.
fn text_of(Written { text: name, .. }: &Written, files: NearbyFiles) -> Result<String, String> {
    let bytes = files.read_up_to(name, limits::FILE_BYTES);
    let bytes = bytes.map_err(|error| format!("`{name}` {error}"))?;
    Ok(SourceFile::decode(name, &bytes).map_err(|error| error.message)?.text.clone())
}
