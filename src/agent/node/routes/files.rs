//! Reading an allocation's folder: `GET /v1/client/fs/{ls,stat,cat,readat}/:id`.
//!
//! A task can change the folder at any moment, so each step of a path is opened from the one
//! before, and no symbolic link is followed.

use std::fs::{File, Metadata};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, PathBuf};
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use rustix::fs::{Mode, OFlags};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use super::{Api, Reply};
use crate::model::{AllocId, Time};

const MAX_ENTRIES: usize = 100_000;
/// In each task's folder.
const SECRET_FOLDERS: [&str; 2] = ["secrets", "private"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Place {
    path: PathBuf,
    offset: u64,
    limit: u64,
}

/// Opened with `O_PATH`, which has no effect on a FIFO or a device.
struct Entry {
    handle: File,
    metadata: Metadata,
}

impl Entry {
    /// Leads to this very entry, whatever has become of its name.
    fn path(&self) -> String {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd())
    }
}

impl Place {
    fn failed(&self, error: io::Error) -> (StatusCode, String) {
        let status = if error.kind() == io::ErrorKind::NotFound {
            StatusCode::NOT_FOUND
        } else {
            StatusCode::BAD_REQUEST
        };
        (status, format!("{}: {error}", self.path.display()))
    }

    async fn open(&self, api: &Api, id: &AllocId) -> Reply<Entry> {
        let found = api.find(id).await?;
        let forbidden =
            |why: &str| Err((StatusCode::FORBIDDEN, format!("{}: {why}", self.path.display())));
        let mut steps = Vec::new();
        for component in self.path.components() {
            match component {
                Component::Normal(name) => steps.push(name),
                Component::ParentDir if steps.pop().is_none() => {
                    return forbidden("it leaves the allocation's folder");
                }
                _ => {}
            }
        }
        if let [task, folder, ..] = steps[..]
            && *task != *"alloc"
            && SECRET_FOLDERS.iter().any(|secret| *folder == **secret)
        {
            return forbidden("a task's secrets cannot be read");
        }
        let step = |folder: File, name| {
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            io::Result::Ok(File::from(rustix::fs::openat(folder, name, flags, Mode::empty())?))
        };
        let root = File::open(api.context.store.folder_of(&found.assigned.alloc.id));
        let handle = root.and_then(|root| steps.into_iter().try_fold(root, step));
        handle
            .and_then(|handle| Ok(Entry { metadata: handle.metadata()?, handle }))
            .map_err(|error| self.failed(error))
    }
}

fn describe(name: &std::ffi::OsStr, metadata: &Metadata) -> Value {
    let kind = match metadata.mode() & libc::S_IFMT {
        libc::S_IFREG => '-',
        libc::S_IFDIR => 'd',
        libc::S_IFLNK => 'L',
        libc::S_IFIFO => 'p',
        libc::S_IFSOCK => 'S',
        _ => 'D',
    };
    let rights = "rwxrwxrwx"
        .char_indices()
        .map(|(at, it)| if metadata.mode() & (0o400 >> at) > 0 { it } else { '-' });
    json!({
        "Name": name.to_string_lossy(),
        "IsDir": metadata.is_dir(),
        "Size": metadata.len(),
        "FileMode": String::from_iter([kind].into_iter().chain(rights)),
        "ModTime": Time(metadata.mtime().saturating_mul(1_000_000_000)).to_timestamp().to_string(),
    })
}

pub async fn stat(
    State(api): State<Arc<Api>>,
    Path(id): Path<AllocId>,
    Query(place): Query<Place>,
) -> Reply<Json<Value>> {
    Ok(Json(describe(
        place.path.file_name().unwrap_or_default(),
        &place.open(&api, &id).await?.metadata,
    )))
}

pub async fn list(
    State(api): State<Arc<Api>>,
    Path(id): Path<AllocId>,
    Query(place): Query<Place>,
) -> Reply<Json<Vec<Value>>> {
    let folder = place.open(&api, &id).await?;
    let read = move || {
        if !folder.metadata.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let mut entries: Vec<_> =
            std::fs::read_dir(folder.path())?.flatten().take(MAX_ENTRIES + 1).collect();
        if entries.len() > MAX_ENTRIES {
            return Err(io::Error::other(format!(
                "it has more entries than the limit of {MAX_ENTRIES}"
            )));
        }
        entries.sort_by_cached_key(|entry| entry.file_name());
        Ok(entries
            .iter()
            .filter_map(|it| Some(describe(&it.file_name(), &it.metadata().ok()?)))
            .collect())
    };
    let entries = tokio::task::spawn_blocking(read)
        .await
        .unwrap_or_else(|error| Err(io::Error::other(error)));
    entries.map(Json).map_err(|error| place.failed(error))
}

pub async fn read(
    State(api): State<Arc<Api>>,
    Path(id): Path<AllocId>,
    Query(place): Query<Place>,
) -> Reply<Body> {
    let entry = place.open(&api, &id).await?;
    if !entry.metadata.is_file() {
        return Err(place.failed(io::Error::other("it is not a plain file")));
    }
    let mut file = File::open(entry.path()).map_err(|error| place.failed(error))?;
    file.seek(SeekFrom::Start(place.offset)).map_err(|error| place.failed(error))?;
    // A file that keeps growing is read as far as it went when it was asked for.
    let rest = entry.metadata.len().saturating_sub(place.offset);
    let length = if place.limit > 0 { rest.min(place.limit) } else { rest };
    Ok(Body::from_stream(tokio_util::io::ReaderStream::new(
        tokio::fs::File::from_std(file).take(length),
    )))
}
