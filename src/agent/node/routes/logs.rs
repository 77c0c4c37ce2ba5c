//! `GET /v1/client/fs/logs/:alloc`: reads one stream of one task, across rotations and restarts.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use serde::Deserialize;
use tokio::sync::watch;

use super::folder_watch::FolderChanges;
use super::state::{RouteResult, RouteState};
use crate::agent::node::supervise::{LogFolder, LogPosition, Stream};
use crate::agent::node::tracked::ObservedState;
use crate::model::AllocId;

const FRAME_BYTES: usize = 64 * 1024;
/// An empty frame tells a client that a quiet log is still being followed.
const HEARTBEAT: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
pub struct LogParams {
    task: String,
    #[serde(rename = "type")]
    stream: Stream,
    #[serde(default)]
    follow: bool,
    #[serde(default)]
    origin: Origin,
    #[serde(default)]
    offset: u64,
    #[serde(default)]
    plain: bool,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Origin {
    #[default]
    Start,
    End,
}

pub async fn read(
    State(state): State<Arc<RouteState>>,
    Path(id): Path<AllocId>,
    Query(params): Query<LogParams>,
) -> RouteResult<Response> {
    let found = state.find_alloc(&id).await?;
    found.require_task(&params.task)?;
    let kind = if params.plain { "text/plain; charset=utf-8" } else { "application/json" };
    let path = state.context.store.alloc_folder(&id).join("alloc/logs");
    let observed = found.tracked.observed.subscribe();
    let mut tail = LogTail { state, path, params, observed, changes: None, reader: None };
    tail.open(true);
    let frames = futures_util::stream::try_unfold(tail, async |mut tail| {
        io::Result::Ok(tail.next_frame().await?.map(|frame| (frame, tail)))
    });
    Ok(([(CONTENT_TYPE, kind)], Body::from_stream(frames)).into_response())
}

struct LogTail {
    state: Arc<RouteState>,
    path: PathBuf,
    params: LogParams,
    observed: watch::Receiver<ObservedState>,
    changes: Option<FolderChanges>,
    /// This is `None` until the allocation has a log folder.
    reader: Option<LogReader>,
}

impl LogTail {
    /// Opens the log if its folder exists. A folder that appears only after the request holds
    /// nothing but new lines, so it is read from the start whatever offset was asked for.
    fn open(&mut self, is_first_try: bool) {
        let LogParams { task, stream, follow, origin, offset, .. } = &self.params;
        let Ok(folder) = LogFolder::open(&self.path, task, *stream) else { return };
        // If the folder cannot be watched, new lines are still found at each heartbeat.
        self.changes = follow.then(|| self.state.folder_watch.watch(&self.path).ok()).flatten();
        let (origin, offset) = if is_first_try { (*origin, *offset) } else { (Origin::Start, 0) };
        self.reader = Some(LogReader::new(folder, origin, offset, *follow));
    }

    async fn next_frame(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut heartbeat = std::pin::pin!(tokio::time::sleep(HEARTBEAT));
        loop {
            // The end is checked before the read, so that everything written before the end is
            // sent.
            let is_last_read = !self.params.follow || self.observed.borrow_and_update().has_ended;
            if self.reader.is_none() {
                self.open(false);
            }
            if let Some(mut reader) = self.reader.take() {
                let (bytes, reader) =
                    tokio::task::spawn_blocking(|| (reader.read(), reader)).await?;
                let (bytes, reader) = (bytes?, self.reader.insert(reader));
                if !bytes.is_empty() {
                    return Ok(Some(if self.params.plain { bytes } else { reader.frame(&bytes) }));
                }
            }
            if is_last_read {
                return Ok(None);
            }
            tokio::select! {
                Some(()) = async { self.changes.as_mut()?.next().await; Some(()) } => {}
                changed = self.observed.changed() => self.params.follow = changed.is_ok(),
                () = &mut heartbeat => {
                    return Ok(Some(if self.params.plain { vec![] } else { b"{}\n".into() }));
                }
                () = self.state.context.stopping.cancelled() => {
                    return Err(io::Error::other("the agent is stopping"));
                }
            }
        }
    }
}

struct LogReader {
    folder: LogFolder,
    position: LogPosition,
    /// The current file is kept open, so that rotation cannot remove it in the middle of reading.
    file: Option<File>,
    /// Without `follow`, reading stops at the size that the log had at the request, so that a busy
    /// task cannot keep the reply going.
    bytes_left: u64,
}

impl LogReader {
    fn new(folder: LogFolder, origin: Origin, offset: u64, follow: bool) -> Self {
        let numbers = folder.numbers().unwrap_or_default();
        let sizes: Vec<_> =
            numbers.into_iter().map(|number| (number, folder.size(number))).collect();
        let total: u64 = sizes.iter().map(|(_, size)| size).sum();
        let start = match origin {
            Origin::Start => offset.min(total),
            Origin::End => total.saturating_sub(offset),
        };
        let (mut position, mut to_skip) = (LogPosition::default(), start);
        for (file, size) in sizes {
            position = LogPosition { file, offset: to_skip };
            let Some(rest) = to_skip.checked_sub(size) else { break };
            to_skip = rest;
        }
        Self {
            folder,
            position,
            file: None,
            bytes_left: if follow { u64::MAX } else { total - start },
        }
    }

    /// Reads the next bytes. The result is empty at the current end of the log.
    fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.bytes_left.min(FRAME_BYTES as u64) as usize];
        loop {
            // A file is complete once there is a newer one, so the newer one is looked for before
            // reading.
            let newer =
                self.folder.numbers()?.into_iter().find(|&number| number > self.position.file);
            self.file = self.file.take().or_else(|| self.folder.read(self.position.file).ok());
            let count = self
                .file
                .as_ref()
                .map_or(Ok(0), |file| file.read_at(&mut bytes, self.position.offset))?;
            if let (0, Some(file)) = (count, newer) {
                (self.position, self.file) = (LogPosition { file, offset: 0 }, None);
                continue;
            }
            self.position.offset += count as u64;
            self.bytes_left -= count as u64;
            bytes.truncate(count);
            return Ok(bytes);
        }
    }

    fn frame(&self, bytes: &[u8]) -> Vec<u8> {
        let frame = serde_json::json!({
            "Data": base64::engine::general_purpose::STANDARD.encode(bytes),
            "File": format!("alloc/logs/{}", self.folder.file_name(self.position.file)),
            "Offset": self.position.offset,
        });
        format!("{frame}\n").into_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_count_across_files_from_either_end() {
        let path = tempfile::tempdir().unwrap();
        std::fs::write(path.path().join("web.stdout.9"), "abc").unwrap();
        std::fs::write(path.path().join("web.stdout.10"), "def").unwrap();
        for (origin, offset, expected) in [
            (Origin::Start, 0, "abcdef"),
            (Origin::Start, 3, "def"),
            (Origin::Start, 9, ""),
            (Origin::End, 0, ""),
            (Origin::End, 4, "cdef"),
            (Origin::End, 9, "abcdef"),
        ] {
            let folder = LogFolder::open(path.path(), "web", Stream::Stdout).unwrap();
            let mut reader = LogReader::new(folder, origin, offset, true);
            let parts =
                std::iter::repeat_with(|| reader.read().unwrap()).take_while(|it| !it.is_empty());
            assert_eq!(parts.flatten().collect::<Vec<_>>(), expected.as_bytes());
        }
    }
}
