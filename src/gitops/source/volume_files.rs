//! The `volume` blocks of `trueup.hcl`, each of which names the file of a dynamic host volume.

use std::collections::BTreeMap;

use super::files::FileResolver;
use super::spanned::Spanned;
use crate::model::{DEFAULT_NAMESPACE, DynamicVolume};
use crate::spec::jobspec::{Diagnostic, Reader, SourceFile, clean_path, limits, read_volume};

#[derive(Clone, Debug)]
pub struct VolumeFile {
    pub volume: DynamicVolume,
    /// It is relative to the source's root.
    pub file: String,
    /// Where `trueup.hcl` names the file.
    pub place: Spanned,
}

/// Each block's `file`, by its label.
pub type VolumeBlocks = BTreeMap<String, Spanned>;

pub fn read_blocks(b: &mut Reader) -> VolumeBlocks {
    let mut all = VolumeBlocks::new();
    b.labelled("volume", |b| {
        let (name, file) = (b.label(), b.required("file"));
        if let Err(problem) = DynamicVolume::check_name(&name) {
            b.report(b.error_at("", problem));
        } else if all.insert(name.clone(), Spanned::find_in(b, "file", file)).is_some() {
            b.report(b.error_at("", format!("there is already a block for volume `{name}`")));
        }
    });
    all
}

/// `shown` gives the name under which a file appears in errors. Errors come with the file that they
/// are about.
pub fn read_files(
    blocks: &VolumeBlocks,
    files: FileResolver,
    shown: impl Fn(&str) -> String,
    default_namespace: Option<&str>,
) -> Vec<Result<VolumeFile, (String, Vec<Diagnostic>)>> {
    let read = |name: &str, place: &Spanned, file: &str| {
        let bytes = files.read_up_to(&place.text, limits::FILE_BYTES);
        let bytes = bytes.map_err(|error| {
            vec![place.mark(Diagnostic::error(format!("`{}` {error}", place.text)))]
        })?;
        let mut volume =
            read_volume(&SourceFile::decode(&shown(file), &bytes).map_err(|it| vec![it])?, name)?;
        if volume.namespace.is_empty() {
            default_namespace.unwrap_or(DEFAULT_NAMESPACE).clone_into(&mut volume.namespace);
        }
        Ok(VolumeFile { volume, file: file.to_owned(), place: place.clone() })
    };
    let each = blocks.iter().map(|(name, place)| {
        let file = clean_path(&place.text);
        read(name, place, &file).map_err(|errors| (file, errors))
    });
    // Several blocks may name one file.
    let mut failed = std::collections::BTreeSet::new();
    each.filter(|it| it.as_ref().err().is_none_or(|(file, _)| failed.insert(file.clone())))
        .collect()
}
