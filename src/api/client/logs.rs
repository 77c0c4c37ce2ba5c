//! Reading a task's log.

use bytes::Bytes;
use reqwest::{Method, Response};
use std::collections::VecDeque;

use super::errors::{ClientError, ClientResult};
use super::transport::Client;
use crate::model::Allocation;

/// It is more than is shown, so that a secret which begins earlier is still recognised.
const TAIL_BYTES: u64 = 32 << 10;

#[derive(Clone, Copy)]
pub struct LogRequest<'a> {
    pub alloc: &'a Allocation,
    pub task: &'a str,
    pub stderr: bool,
    pub follow: bool,
    /// Start this many bytes before the end, not at the beginning.
    pub last_bytes: Option<u64>,
}

pub struct LogStream {
    client: Client,
    response: Response,
    follow: bool,
}

impl LogStream {
    /// The next chunk, or `None` at the end. A followed log has no timeout, because its task may be
    /// silent for any length of time.
    pub async fn chunk(&mut self) -> ClientResult<Option<Bytes>> {
        let chunk = self.client.wait_for_log(self.follow, self.response.chunk()).await?;
        chunk.map_err(|error| self.client.unreachable(&error))
    }
}

impl Client {
    pub async fn log(&self, log: LogRequest<'_>) -> ClientResult<LogStream> {
        let route = format!("client/fs/logs/{}", log.alloc.id);
        let request = self.request(Method::GET, &route, &log.alloc.namespace).query(&[
            ("task", log.task),
            ("type", if log.stderr { "stderr" } else { "stdout" }),
            ("follow", if log.follow { "true" } else { "false" }),
            ("origin", if log.last_bytes.is_some() { "end" } else { "start" }),
            ("offset", &log.last_bytes.unwrap_or(0).to_string()),
            ("plain", "true"),
        ]);
        // Nomad sends the headers of a followed log only with its first bytes.
        let response = self.wait_for_log(log.follow, self.send(request)).await??;
        Ok(LogStream { client: self.clone(), response, follow: log.follow })
    }

    async fn wait_for_log<T>(
        &self,
        follow: bool,
        wait: impl Future<Output = T>,
    ) -> ClientResult<T> {
        if follow {
            return Ok(wait.await);
        }
        let wait = tokio::time::timeout(self.request_timeout(), wait);
        self.report_if_slow(wait).await.map_err(|_| self.log_timed_out())
    }

    /// How many bytes the log's last `lines` lines have, or `None` if it has no more lines than that.
    pub async fn length_of_tail(
        &self,
        log: LogRequest<'_>,
        lines: usize,
    ) -> ClientResult<Option<u64>> {
        let mut asked = TAIL_BYTES;
        loop {
            let mut stream =
                self.log(LogRequest { follow: false, last_bytes: Some(asked), ..log }).await?;
            // Only the places of the last line breaks are kept, because the lines may be huge.
            let (mut length, mut starts) = (0, VecDeque::new());
            while let Some(chunk) = stream.chunk().await? {
                for (at, _) in (length + 1..).zip(&chunk).filter(|(_, byte)| **byte == b'\n') {
                    starts.push_back(at);
                    starts.drain(..starts.len().saturating_sub(lines.saturating_add(1)));
                }
                length += chunk.len() as u64;
            }
            starts.retain(|start| *start < length);
            starts.push_back(length);
            if let Some(start) = starts.iter().rev().nth(lines).filter(|it| **it > 0) {
                return Ok(Some(length - start));
            } else if length < asked {
                return Ok(None);
            }
            asked = asked.saturating_mul(8);
        }
    }

    /// It may begin and end in the middle of a line.
    pub async fn end_of_log(
        &self,
        alloc: &Allocation,
        task: &str,
        stderr: bool,
    ) -> ClientResult<String> {
        self.last_bytes_of_log(alloc, task, stderr, TAIL_BYTES).await
    }

    pub async fn last_bytes_of_log(
        &self,
        alloc: &Allocation,
        task: &str,
        stderr: bool,
        length: u64,
    ) -> ClientResult<String> {
        let request = LogRequest { alloc, task, stderr, follow: false, last_bytes: Some(length) };
        let (mut stream, mut bytes) = (self.log(request).await?, Vec::new());
        while bytes.len() < 4 * length as usize
            && let Some(chunk) = stream.chunk().await?
        {
            bytes.extend(chunk);
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn log_timed_out(&self) -> ClientError {
        ClientError::Unreachable {
            target: self.0.name.clone(),
            cause: "the log stopped arriving".to_owned(),
        }
    }
}
