//! A task's artifacts. Each is fetched and unpacked where no task can reach it, and only then
//! moved into the task's folder.

mod git;
mod http;
mod install;
mod unpack;

use std::collections::BTreeMap;
use std::path::Path;

use tokio_util::sync::CancellationToken;

use super::Supply;
use super::folder::Place;
use crate::agent::node::driver::{passing, permanent};
use crate::agent::node::lifecycle::StartFailure;
use crate::agent::node::settings::ArtifactLimits;
use crate::model::{Artifact, ArtifactSource, Getter};
use unpack::Packing;

/// What unpacking or cloning may still use. It also ends blocking work that nobody waits for.
#[derive(Clone)]
struct Allowance {
    limits: ArtifactLimits,
    files: u64,
    bytes: u64,
    abandoned: CancellationToken,
}

impl Allowance {
    fn spend(&mut self, files: u64, bytes: u64) -> std::io::Result<()> {
        (self.files, self.bytes) = (self.files + files, self.bytes.saturating_add(bytes));
        let ArtifactLimits { unpacked_files, unpacked_bytes, .. } = self.limits;
        let why = match () {
            () if self.abandoned.is_cancelled() => "it was called off".into(),
            () if self.files > unpacked_files => {
                format!("it has more than {unpacked_files} files (decompression_file_count_limit)")
            }
            () if self.bytes > unpacked_bytes => {
                format!("it unpacks to more than {unpacked_bytes} bytes (decompression_size_limit)")
            }
            () => return Ok(()),
        };
        Err(std::io::Error::other(why))
    }
}

/// One that is in place already is not fetched again for a restart.
pub async fn fetch_all(supply: &Supply) -> Result<(), StartFailure> {
    for (nth, artifact) in supply.task.artifacts.iter().enumerate() {
        if supply.memory.get().artifacts.contains(&nth) {
            continue;
        }
        let replace = |map: &BTreeMap<String, String>| -> BTreeMap<_, _> {
            map.iter()
                .map(|(key, value)| (key.clone(), supply.environment.replace(value)))
                .collect()
        };
        let source = ArtifactSource::parse(
            &supply.environment.replace(artifact.source()),
            replace(&artifact.getter_options),
        );
        let source =
            source.map_err(|why| permanent(format!("cannot fetch an artifact from {why}")))?;
        supply.running.waiting(format!("downloading {source}"));
        let limit = supply.context.settings.peers.artifacts.timeout;
        let fetching = fetch(supply, artifact, &source, replace(&artifact.getter_headers));
        let fetched = tokio::time::timeout(limit.to_std(), fetching).await;
        let fetched = fetched.unwrap_or_else(|_| Err(passing(format!("not done within {limit}"))));
        fetched.map_err(|it| StartFailure {
            message: format!("cannot fetch {source}: {}", it.message),
            ..it
        })?;
        supply.memory.change(|given| _ = given.artifacts.insert(nth));
    }
    Ok(())
}

async fn fetch(
    supply: &Supply,
    artifact: &Artifact,
    source: &ArtifactSource,
    headers: BTreeMap<String, String>,
) -> Result<(), StartFailure> {
    let destination = supply.place(&artifact.destination()).map_err(permanent)?;
    let owner = if artifact.chown { owner_of(supply)? } else { (None, None) };
    let staging =
        tempfile::Builder::new().prefix("artifact-").tempdir_in(&supply.running.run.records);
    let staging = staging.map_err(disk_failure)?;
    let (limits, abandoned) = (supply.context.settings.peers.artifacts, CancellationToken::new());
    let _ends_blocking_work = abandoned.clone().drop_guard();
    let (mut allowance, progress) = (
        Allowance { limits, files: 0, bytes: 0, abandoned },
        supply.running.download(source.to_string()),
    );
    let (download, tree) = (staging.path().join("download"), staging.path().join("tree"));
    let is_insecure = artifact.getter_insecure == Some(true);
    if source.getter == Getter::Http {
        http::Request { source, headers, is_insecure, limits }
            .download(&download, &progress)
            .await?;
    }
    let (source, mode) = (source.clone(), artifact.mode().to_owned());
    let rest = move || {
        let _removed_afterwards = staging;
        std::fs::create_dir(&tree).map_err(disk_failure)?;
        match source.getter {
            Getter::Git => git::clone(&source, is_insecure, &tree, &mut allowance, &progress)?,
            Getter::Http => open_download(&source, &mode, &download, &tree, &mut allowance)?,
        }
        let part = Place::below(&tree, Path::new(&source.subfolder)).map_err(disk_failure)?;
        install::install(&part, &destination, mode == "file", owner).map_err(disk_failure)
    };
    tokio::task::spawn_blocking(rest).await.map_err(|error| permanent(error.to_string()))?
}

fn open_download(
    source: &ArtifactSource,
    mode: &str,
    download: &Path,
    tree: &Path,
    allowance: &mut Allowance,
) -> Result<(), StartFailure> {
    let (packing, name) = Packing::of(source).map_err(permanent)?;
    if mode == "dir" && !packing.holds_many() {
        return Err(permanent(
            "mode is \"dir\", and it is not an archive; the option `archive` names its kind",
        ));
    }
    packing.unpack(download, &name, tree, allowance).map_err(disk_failure)
}

/// Space may come back; a bad archive stays bad.
fn disk_failure(error: std::io::Error) -> StartFailure {
    use std::io::ErrorKind::{QuotaExceeded, StorageFull};
    if matches!(error.kind(), StorageFull | QuotaExceeded) {
        passing(error.to_string())
    } else {
        permanent(error.to_string())
    }
}

fn owner_of(supply: &Supply) -> Result<super::folder::Owner, StartFailure> {
    let user = match supply.environment.replace(&supply.task.user) {
        user if user.is_empty() && supply.task.driver == "exec" => "nobody".into(),
        user if user.is_empty() => return Ok((None, None)),
        user => user,
    };
    let (name, group) = user.split_once(':').unwrap_or((&user, ""));
    match (name.parse().ok(), crate::agent::node::driver::find_account(name)) {
        (Some(id), _) => Ok((Some(id), group.parse().ok())),
        (_, Some(account)) => Ok((Some(account.ids.uid), Some(account.ids.gid))),
        _ => Err(permanent(format!("`chown` needs a user that this node knows, not `{name}`"))),
    }
}
