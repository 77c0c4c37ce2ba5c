//! Reads `volume`, `volume_mount` and `logs`.

use crate::model::{LogConfig, MountOptions, Volume, VolumeMount};
use crate::spec::jobspec::Reader;

pub fn volume(b: &mut Reader) -> Volume {
    Volume {
        name: b.label(),
        volume_type: b.get("type"),
        source: b.get("source"),
        read_only: b.get("read_only"),
        sticky: b.get("sticky"),
        access_mode: b.get("access_mode"),
        attachment_mode: b.get("attachment_mode"),
        mount_options: b.block("mount_options", |b| MountOptions {
            fs_type: b.get("fs_type"),
            mount_flags: b.get("mount_flags"),
        }),
        per_alloc: b.get("per_alloc"),
    }
}

pub fn volume_mount(b: &mut Reader) -> VolumeMount {
    VolumeMount {
        volume: b.get("volume"),
        destination: b.get("destination"),
        read_only: b.get("read_only"),
        propagation_mode: b.get("propagation_mode"),
        selinux_label: b.get("selinux_label"),
    }
}

pub fn logs(b: &mut Reader) -> LogConfig {
    LogConfig {
        max_files: b.get("max_files"),
        max_file_size_mb: b.get("max_file_size"),
        enabled: b.get("enabled"),
        disabled: b.get("disabled"),
    }
}
