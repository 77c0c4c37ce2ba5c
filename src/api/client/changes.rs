//! Blocking queries, used only as a signal that something may have changed. The caller then reads
//! the current state itself.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, SelectAll, StreamExt};
use reqwest::{Method, RequestBuilder};

use super::transport::{Client, REQUEST_TIMEOUT, index_in};
use crate::model::{JobKey, Variable};

/// This wait is short, because Nomad counts an abandoned query against the connection limit until
/// the wait is over.
const WAIT_FOR_A_JOB: Duration = Duration::from_secs(5);
/// This wait can be longer, because a command has few of these queries and keeps them until it
/// exits.
const WAIT_FOR_ANY: Duration = Duration::from_secs(30);
/// How often to poll when a blocking query fails, or there is no connection to spare for one.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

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
        // On the agent, all routes of a job have one index, so the shortest reply will do.
        let parts: &[_] = match self.0.is_nomad.get() {
            Some(false) => &["/deployment"],
            _ => &["/allocations", "/deployments", "/evaluations"],
        };
        let watch = |part| self.watch(self.job_request(Method::GET, job, part), WAIT_FOR_A_JOB);
        Changes(stream::select_all(parts.iter().copied().map(watch)))
    }

    /// Signals a change to any job, or to any variable under `prefix`.
    pub fn changes_anywhere(&self, prefix: &str) -> Changes {
        // Only the index is wanted.
        let list = |route| self.request(Method::GET, route, "*").query(&[("per_page", "1")]);
        let lists = [list("jobs"), list("vars").query(&[("prefix", prefix)])];
        Changes(stream::select_all(lists.map(|list| self.watch(list, WAIT_FOR_ANY))))
    }

    /// Signals a change to any job, node or variable.
    pub fn changes_of_cluster(&self) -> Changes {
        let mut changes = self.changes_anywhere(Variable::RESERVED_PREFIX);
        // A token for Nomad need have no rights on nodes.
        if !self.is_nomad() {
            changes.0.push(self.watch(
                self.request(Method::GET, "nodes", "*").query(&[("per_page", "1")]),
                WAIT_FOR_ANY,
            ));
        }
        changes
    }

    /// The same, and also a change to any allocation or rollout, which Nomad's list of jobs does not signal.
    pub fn changes_with_tasks(&self) -> Changes {
        let mut changes = self.changes_of_cluster();
        for route in ["allocations", "deployments"].into_iter().filter(|_| self.is_nomad()) {
            changes.0.push(self.watch(
                self.request(Method::GET, route, "*").query(&[("per_page", "1")]),
                WAIT_FOR_ANY,
            ));
        }
        changes
    }

    /// How often to look although `changes_of_cluster` is silent. Nomad's list of jobs does not change
    /// when a task restarts or a check fails.
    pub fn poll_interval(&self) -> Option<Duration> {
        self.is_nomad().then_some(Duration::from_secs(5))
    }

    fn watch(&self, request: RequestBuilder, wait: Duration) -> BoxStream<'static, ()> {
        let next = move |(client, request, seen): (Self, RequestBuilder, u64)| async move {
            loop {
                let query = client.clone().index_after(request.try_clone()?, seen, wait);
                // Nomad counts a query until it ends, even if it was abandoned. Running it in its
                // own task keeps its permit for just as long.
                let index =
                    if client.is_nomad() { tokio::spawn(query).await.ok()? } else { query.await };
                match index {
                    Some(index) if index == seen => {}
                    Some(index) => return Some(((), (client, request, index))),
                    None => {
                        tokio::time::sleep(POLL_INTERVAL).await;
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
        let response =
            self.send(request.query(&query).timeout(wait + REQUEST_TIMEOUT)).await.ok()?;
        let index = index_in(&response).filter(|&index| index > 0);
        // Reading the body lets the connection be used again.
        response.bytes().await.ok().and(index)
    }
}
