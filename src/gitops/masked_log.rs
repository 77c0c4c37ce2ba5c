//! The end of a task's logs, for a reader who must not see its secrets.

use std::sync::LazyLock;

use regex::Regex;

use super::reconcile::{learn_job_secrets, learn_task_inputs};
use crate::api::client::{Client, ClientResult};
use crate::api::record::JobRecord;
use crate::model::{Allocation, Redacted, Redactor};

pub const STREAMS: [&str; 2] = ["stdout", "stderr"];
const SHOWN_BYTES: usize = 256 << 10;
/// What comes before helps to recognise a secret that begins there.
const READ_BYTES: usize = SHOWN_BYTES + (16 << 10);

/// A colour inside a secret would hide it from the redactor.
static TERMINAL_CODES: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"\x1b\[[0-?]*[ -/]*[@-~]").ok());

pub struct MaskedLog {
    /// The lines of each of [`STREAMS`]. It is `None` if the task has secrets that cannot be known.
    pub streams: Option<[Vec<Redacted>; 2]>,
    /// A stream has earlier lines too.
    pub is_cut: bool,
}

/// The end of each of [`STREAMS`], as it was written.
pub async fn read(client: &Client, alloc: &Allocation, task: &str) -> ClientResult<[String; 2]> {
    let end = |stderr| client.last_bytes_of_log(alloc, task, stderr, READ_BYTES as u64);
    Ok(tokio::try_join!(end(false), end(true))?.into())
}

impl MaskedLog {
    /// The secrets are learned after the texts were read, so none in them can be newer.
    pub async fn of(
        texts: &[String; 2],
        client: &Client,
        alloc: &Allocation,
        record: Option<&JobRecord>,
        redactor: &Redactor,
    ) -> Self {
        let is_maskable = learn_task_inputs(client, alloc, redactor).await;
        if let Some(record) = record {
            learn_job_secrets(client, record, redactor).await;
        }
        let mask = |text: &String| {
            let plain = TERMINAL_CODES.as_ref().map_or(text.into(), |it| it.replace_all(text, ""));
            let mut lines = redactor.redact_tail(&plain, SHOWN_BYTES);
            // It begins in the middle of a line.
            lines.drain(..usize::from(text.len() > SHOWN_BYTES && lines.len() > 1));
            lines
        };
        Self {
            streams: is_maskable.then(|| texts.each_ref().map(mask)),
            is_cut: texts.iter().any(|it| it.len() > SHOWN_BYTES),
        }
    }
}
