//! A container's mounts: the task's folders, the `volumes` and `mount` settings, and host volumes.

use std::path::{Component, Path, PathBuf};

use bollard::models::{
    HostConfig, Mount, MountBindOptions, MountTmpfsOptions, MountType, MountVolumeOptions,
    MountVolumeOptionsDriverConfig,
};

use super::engine::non_empty;
use crate::agent::node::driver::config::ConfigReader;
use crate::agent::node::driver::failure::StartResult;
use crate::agent::node::driver::{Run, TaskSpec, permanent};
use crate::agent::node::supervise::Bind;

pub fn add(
    host: &mut HostConfig,
    run: &Run,
    spec: &TaskSpec,
    config: &mut ConfigReader,
    allow_host_paths: bool,
    selinux_label: &str,
) -> StartResult<()> {
    let sources = SourceResolver { run, allow_host_paths };
    let mut binds: Vec<_> =
        run.standard_binds().iter().map(|bind| format_bind(bind, &[selinux_label])).collect();
    for volume in &spec.volumes {
        let propagation = match volume.propagation.as_str() {
            "host-to-task" => "rslave",
            "bidirectional" => "rshared",
            _ => "",
        };
        binds.push(format_bind(&volume.bind, &[propagation, &volume.selinux_label]));
    }
    host.volume_driver = config.text("volume_driver")?;
    for volume in config.list("volumes")? {
        let malformed = || config.invalid("volumes", "a list of \"source:target\"");
        let (source, rest) = volume.split_once(':').ok_or_else(malformed)?;
        // With a volume driver, a relative source is the name of one of that driver's volumes.
        if host.volume_driver.is_some() && !source.starts_with('/') {
            sources.require_host_paths(source)?;
            binds.push(volume);
        } else {
            let label = match rest.split_once(':') {
                _ if selinux_label.is_empty() => String::new(),
                Some((_, options)) if options.split(',').any(|it| it.eq_ignore_ascii_case("z")) => {
                    String::new()
                }
                Some(_) => format!(",{selinux_label}"),
                None => format!(":{selinux_label}"),
            };
            binds.push(format!("{}:{rest}{label}", sources.path(source)?.display()));
        }
    }
    let blocks = config.blocks("mount")?.into_iter().chain(config.blocks("mounts")?);
    host.mounts =
        non_empty(blocks.map(|block| mount(block, &sources)).collect::<StartResult<_>>()?);
    host.binds = Some(binds);
    Ok(())
}

fn format_bind(bind: &Bind, options: &[&str]) -> String {
    let mut all = vec![if bind.read_only { "ro" } else { "rw" }];
    all.extend(options.iter().filter(|option| !option.is_empty()));
    format!("{}:{}:{}", bind.source.display(), bind.target.display(), all.join(","))
}

struct SourceResolver<'a> {
    run: &'a Run,
    allow_host_paths: bool,
}

impl SourceResolver<'_> {
    fn require_host_paths(&self, source: &str) -> StartResult<()> {
        let message = || {
            format!(
                "`{source}` is outside the allocation, which needs `volumes {{ enabled = true }}` in the agent's settings"
            )
        };
        if self.allow_host_paths { Ok(()) } else { Err(permanent(message())) }
    }

    /// Resolves a source path. A relative one starts in the task's folder.
    fn path(&self, source: &str) -> StartResult<PathBuf> {
        let mut path = PathBuf::new();
        for part in self.run.task_folder().join(source).components() {
            match part {
                Component::ParentDir => drop(path.pop()),
                part => path.push(part),
            }
        }
        // An earlier task may have left a symbolic link that leads out of the allocation.
        let real =
            path.ancestors().find(|it| it.symlink_metadata().is_ok()).map(Path::canonicalize);
        if !real.is_some_and(|real| real.is_ok_and(|real| real.starts_with(&self.run.alloc_folder)))
        {
            self.require_host_paths(source)?;
        }
        Ok(path)
    }
}

fn mount(mut block: ConfigReader, sources: &SourceResolver) -> StartResult<Mount> {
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
            let source = mount.source.ok_or_else(|| block.invalid("source", "set"))?;
            mount.source = Some(sources.path(&source)?.display().to_string());
            let propagation = options.parsed("propagation", "such as \"rshared\"")?;
            mount.bind_options = Some(MountBindOptions { propagation, ..Default::default() });
            mount.typ = Some(MountType::BIND);
        }
        "volume" => {
            sources.require_host_paths(mount.source.as_deref().unwrap_or("a volume"))?;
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
        _ => return Err(block.invalid("type", "\"bind\", \"volume\" or \"tmpfs\"")),
    }
    options.finish()?;
    block.finish().map(|()| mount)
}
