//! Container images made of the machine's static busybox, so that nothing is pulled from outside.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::process::output_of;

#[track_caller]
pub fn docker(arguments: &[&str]) -> String {
    output_of(Command::new("docker").args(arguments))
}

pub fn remove_image(image: &str) {
    let _ = Command::new("docker").args(["rmi", "--force", image]).output();
}

pub fn engine_has(image: &str) -> bool {
    Command::new("docker").args(["image", "inspect", image]).output().unwrap().status.success()
}

/// Archives a root file system whose `/version` holds `version`. Its content is unique, so that no
/// download is shared between tests.
pub fn image_layer(folder: &Path, version: &str) -> PathBuf {
    let (root, archive) = (folder.join("root"), folder.join("layer.tar"));
    let _ = fs::remove_dir_all(&root);
    fs::create_dir_all(root.join("bin")).unwrap();
    fs::copy(
        output_of(Command::new("sh").args(["-c", "command -v busybox"])),
        root.join("bin/busybox"),
    )
    .unwrap();
    for applet in
        output_of(Command::new("busybox").arg("--list")).lines().filter(|it| *it != "busybox")
    {
        std::os::unix::fs::symlink("busybox", root.join("bin").join(applet)).unwrap();
    }
    fs::write(root.join("version"), format!("{version}\n")).unwrap();
    fs::write(root.join("unique"), uuid::Uuid::new_v4().as_bytes()).unwrap();
    output_of(Command::new("tar").arg("-cf").arg(&archive).arg("-C").arg(&root).arg("."));
    archive
}

/// An image that is already on the engine. Create it before the agent, so that it is dropped after
/// it.
pub struct LocalImage(pub String);

impl LocalImage {
    pub fn new() -> Self {
        let (folder, name) =
            (tempfile::tempdir().unwrap(), format!("trueup-test:{}", uuid::Uuid::new_v4()));
        docker(&["import", image_layer(folder.path(), "local").to_str().unwrap(), &name]);
        Self(name)
    }
}

impl Drop for LocalImage {
    fn drop(&mut self) {
        remove_image(&self.0);
    }
}
