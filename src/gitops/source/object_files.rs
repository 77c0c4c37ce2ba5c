//! Reads the files of volumes, namespaces, node pools and ACL policies.

use std::collections::BTreeSet;

use super::files::SettingsFiles;
use super::resource_blocks::ObjectBlocks;
use super::spanned::Spanned;
use crate::model::{ClusterObject, DynamicVolume, ResourceKind};
use crate::spec::jobspec::{
    Diagnostic, VolumeSpec, clean_path, read_acl_policy, read_namespace, read_node_pool,
    read_volume,
};

#[derive(Clone, Debug)]
pub struct ObjectFile<T> {
    pub spec: T,
    /// It is relative to the source's root.
    pub file: String,
    /// Where `trueup.hcl` names the file.
    pub place: Spanned,
    pub prune: bool,
}

#[derive(Default)]
pub struct ObjectFiles {
    pub volumes: Vec<ObjectFile<DynamicVolume>>,
    pub objects: Vec<ObjectFile<ClusterObject>>,
    /// Each with the file that it is about.
    pub errors: Vec<(String, Diagnostic)>,
}

/// `namespace` is for the volumes that name none.
pub fn read_files(blocks: &ObjectBlocks, files: SettingsFiles, namespace: &str) -> ObjectFiles {
    let (mut found, mut failed) = (ObjectFiles::default(), BTreeSet::new());
    for ((kind, name), block) in blocks {
        let (file, place, prune) = (clean_path(&block.file.text), block.file.clone(), block.prune);
        let read = files.read(&block.file).map_err(|it| vec![it]).and_then(|text| match kind {
            ResourceKind::Namespace => read_namespace(&text, name).map(Spec::Object),
            ResourceKind::NodePool => read_node_pool(&text, name).map(Spec::Object),
            ResourceKind::AclPolicy => {
                read_acl_policy(&text, name, block.settings.clone()).map(Spec::Object)
            }
            _ => read_volume(&text, name, namespace).map(|spec| match spec {
                VolumeSpec::Host(volume) => Spec::Volume(volume),
                VolumeSpec::Csi(volume) => Spec::Object(volume),
            }),
        });
        match read {
            Ok(Spec::Volume(spec)) => {
                found.volumes.push(ObjectFile { spec: *spec, file, place, prune })
            }
            Ok(Spec::Object(spec)) => found.objects.push(ObjectFile { spec, file, place, prune }),
            // Several blocks may name one file.
            Err(errors) if failed.insert(file.clone()) => {
                found.errors.extend(errors.into_iter().map(|it| (file.clone(), it)))
            }
            Err(_) => {}
        }
    }
    found
}

enum Spec {
    Volume(Box<DynamicVolume>),
    Object(ClusterObject),
}
