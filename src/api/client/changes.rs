//! Blocking queries as a signal that something may have changed. What changed is then read afresh.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, SelectAll, StreamExt};
use reqwest::{Method, RequestBuilder};

use super::transport::{Client, REPLY_LIMIT};
use crate::api::INDEX_HEADER;
use crate::model::JobKey;

/// Short, because Nomad counts an abandoned query against the connection limit until it is over.
const WAIT_FOR_A_JOB: Duration = Duration::from_secs(5);
/// A command has few of these, and keeps them to its end.
const WAIT_FOR_ANY: Duration = Duration::from_secs(30);
/// The pace where a blocking query cannot be had: no connection to spare, or no answer.
const POLL: Duration = Duration::from_secs(1);

pub struct Changes(SelectAll<BoxStream<'static, ()>>);

impl Changes {
    /// Returns at once the first time, and then when something has changed or the target has
    /// stopped answering. Cancelling it loses nothing.
    pub async fn next(&mut self) {
        self.0.next().await;
        while self.0.next().now_or_never().is_some() {}
    }
}

impl Client {
    pub fn changes_of(&self, job: &JobKey) -> Changes {
        let watch = |part| self.watch(self.job_request(Method::GET, job, part), WAIT_FOR_A_JOB);
        Changes(stream::select_all(["/allocations", "/deployments", "/evaluations"].map(watch)))
    }

    /// Of any job, or any variable under `prefix`.
    pub fn changes_anywhere(&self, prefix: &str) -> Changes {
        // Only the index is wanted.
        let list = |route| self.request(Method::GET, route, "*").query(&[("per_page", "1")]);
        let lists = [list("jobs"), list("vars").query(&[("prefix", prefix)])];
        Changes(stream::select_all(lists.map(|list| self.watch(list, WAIT_FOR_ANY))))
    }

    fn watch(&self, request: RequestBuilder, wait: Duration) -> BoxStream<'static, ()> {
        let next = move |(client, request, seen): (Self, RequestBuilder, u64)| async move {
            loop {
                let query = client.clone().index_after(request.try_clone()?, seen, wait);
                // In a task of its own, an abandoned query goes on counting here as it does there.
                let index =
                    if client.is_nomad() { tokio::spawn(query).await.ok()? } else { query.await };
                match index {
                    Some(index) if index == seen => {}
                    Some(index) => return Some(((), (client, request, index))),
                    None => {
                        tokio::time::sleep(POLL).await;
                        return Some(((), (client, request, 0)));
                    }
                }
            }
        };
        stream::unfold((self.clone(), request, 0), next).boxed()
    }

    async fn index_after(self, request: RequestBuilder, seen: u64, wait: Duration) -> Option<u64> {
        let _connection = self.0.blocking_queries.try_acquire().ok()?;
        let query = [("index", seen.to_string()), ("wait", format!("{}s", wait.as_secs()))];
        let response = self.send(request.query(&query).timeout(wait + REPLY_LIMIT)).await.ok()?;
        let index = response
            .headers()
            .get(INDEX_HEADER)?
            .to_str()
            .ok()?
            .parse()
            .ok()
            .filter(|&index| index > 0);
        // Reading the body lets the connection be used again.
        response.bytes().await.ok().and(index)
    }
}
