//! What is mounted into a container: the task's folders, `volumes`, `mount` and host volumes.

use std::path::{Component, Path, PathBuf};

use bollard::models::{
    HostConfig, Mount, MountBindOptions, MountTmpfsOptions, MountType, MountVolumeOptions,
    MountVolumeOptionsDriverConfig,
};

use super::engine::filled;
use crate::agent::node::driver::config::Config;
use crate::agent::node::driver::failure::StartResult;
use crate::agent::node::driver::{Run, TaskSpec, permanent};
use crate::agent::node::supervise::Bind;

pub fn add(
    host: &mut HostConfig,
    run: &Run,
    spec: &TaskSpec,
    config: &mut Config,
    allow_host_paths: bool,
) -> StartResult<()> {
    let sources = Sources { run, allow_host_paths };
    let mut binds: Vec<_> = run.standard_binds().iter().map(|bind| spell(bind, &[])).collect();
    for volume in &spec.volumes {
        let propagation = match volume.propagation.as_str() {
            "host-to-task" => "rslave",
            "bidirectional" => "rshared",
            _ => "",
        };
        binds.push(spell(&volume.bind, &[propagation, &volume.selinux_label]));
    }
    host.volume_driver = config.text("volume_driver")?;
    for volume in config.list("volumes")? {
        let malformed = || config.wrong("volumes", "a list of \"source:target\"");
        let (source, rest) = volume.split_once(':').ok_or_else(malformed)?;
        // With a driver, a relative source is the name of one of its volumes.
        if host.volume_driver.is_some() && !source.starts_with('/') {
            sources.permit(source)?;
            binds.push(volume);
        } else {
            binds.push(format!("{}:{rest}", sources.path(source)?.display()));
        }
    }
    let blocks = config.blocks("mount")?.into_iter().chain(config.blocks("mounts")?);
    host.mounts = filled(blocks.map(|block| mount(block, &sources)).collect::<StartResult<_>>()?);
    host.binds = Some(binds);
    Ok(())
}

fn spell(bind: &Bind, options: &[&str]) -> String {
    let mut all = vec![if bind.read_only { "ro" } else { "rw" }];
    all.extend(options.iter().filter(|option| !option.is_empty()));
    format!("{}:{}:{}", bind.source.display(), bind.target.display(), all.join(","))
}

struct Sources<'a> {
    run: &'a Run,
    allow_host_paths: bool,
}

impl Sources<'_> {
    fn permit(&self, source: &str) -> StartResult<()> {
        let refusal = || {
            format!(
                "`{source}` is outside the allocation, and the agent's settings turn volumes off"
            )
        };
        if self.allow_host_paths { Ok(()) } else { Err(permanent(refusal())) }
    }

    /// A relative source is in the task's folder.
    fn path(&self, source: &str) -> StartResult<PathBuf> {
        let mut path = PathBuf::new();
        for part in self.run.task_folder().join(source).components() {
            match part {
                Component::ParentDir => drop(path.pop()),
                part => path.push(part),
            }
        }
        // An earlier task may have left a link on the way.
        let real =
            path.ancestors().find(|it| it.symlink_metadata().is_ok()).map(Path::canonicalize);
        if !real.is_some_and(|real| real.is_ok_and(|real| real.starts_with(&self.run.alloc_folder)))
        {
            self.permit(source)?;
        }
        Ok(path)
    }
}

fn mount(mut block: Config, sources: &Sources) -> StartResult<Mount> {
    let mut mount = Mount {
        target: Some(block.required("target")?),
        source: block.text("source")?,
        read_only: Some(block.flag("readonly")?),
        ..Default::default()
    };
    let kind = block.text("type")?.unwrap_or_else(|| "volume".into());
    let mut options = block.block(&format!("{kind}_options"))?.unwrap_or_default();
    match kind.as_str() {
        "bind" => {
            let source = mount.source.ok_or_else(|| block.wrong("source", "set"))?;
            mount.source = Some(sources.path(&source)?.display().to_string());
            let propagation = options.parsed("propagation", "such as \"rshared\"")?;
            mount.bind_options = Some(MountBindOptions { propagation, ..Default::default() });
            mount.typ = Some(MountType::BIND);
        }
        "volume" => {
            sources.permit(mount.source.as_deref().unwrap_or("a volume"))?;
            let driver_config = options.block("driver_config")?.map(|mut driver| {
                let (name, options) = (driver.text("name")?, Some(driver.pairs("options")?));
                driver.finish().map(|()| MountVolumeOptionsDriverConfig { name, options })
            });
            mount.volume_options = Some(MountVolumeOptions {
                no_copy: Some(options.flag("no_copy")?),
                labels: Some(options.pairs("labels")?),
                driver_config: driver_config.transpose()?,
                subpath: None,
            });
            mount.typ = Some(MountType::VOLUME);
        }
        "tmpfs" => {
            let (size_bytes, mode) = (options.number("size")?, options.number("mode")?);
            mount.tmpfs_options = Some(MountTmpfsOptions { size_bytes, mode, options: None });
            mount.typ = Some(MountType::TMPFS);
        }
        _ => return Err(block.wrong("type", "\"bind\", \"volume\" or \"tmpfs\"")),
    }
    options.finish()?;
    block.finish().map(|()| mount)
}
