//! The query parameters that the routes share, and the blocking queries and pages that they ask
//! for.

use std::time::Duration;

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use serde::{Deserialize, Serialize};

use super::filter::Filter;
use super::reply::{Reply, at_index, reply};
use super::{ApiError, Lane};
use crate::agent::control::server::Server;
use crate::agent::control::state::{State, Topic};
use crate::api::{CHECKSUM_HEADER, Checksum, EPOCH_HEADER, NEXT_PAGE_HEADER};
use crate::model::{DEFAULT_NAMESPACE, JobKey, Nanos};

pub const REGION: &str = "global";
const DEFAULT_WAIT: Nanos = Nanos::from_mins(5);
const LONGEST_WAIT: Nanos = Nanos::from_mins(10);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Params {
    pub namespace: Option<String>,
    pub prefix: String,
    /// Lists variables with their items. Nomad's API does not have this parameter.
    pub items: bool,
    /// Lists only the jobs or variables that have changed after this index. Nomad lacks it too.
    changed_after: Option<u64>,
    pub cas: Option<u64>,
    pub index: u64,
    region: String,
    filter: Filter,
    per_page: usize,
    next_token: String,
    wait: Option<String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Params {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = Query::try_from_uri(&parts.uri);
        let params: Self = query.map_err(|refused| ApiError::bad_request(refused.body_text()))?.0;
        match &*params.region {
            "" | REGION => Ok(params),
            other => Err(ApiError::bad_request(format!(
                "No path to region {other:?}: this cluster is {REGION:?}"
            ))),
        }
    }
}

impl Params {
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().filter(|name| !name.is_empty()).unwrap_or(DEFAULT_NAMESPACE)
    }

    pub fn job(&self, id: String) -> JobKey {
        JobKey::new(self.namespace(), id)
    }

    pub fn covers(&self, namespace: &str) -> bool {
        // An item without a namespace, such as a node, is in every namespace.
        self.namespace() == "*" || self.namespace() == namespace || namespace.is_empty()
    }

    /// Whether an item matches the `namespace` and `prefix` parameters.
    pub fn selects(&self, namespace: &str, name: &str) -> bool {
        self.covers(namespace) && name.starts_with(&self.prefix)
    }

    /// Whether an item passes the `filter` parameter.
    pub fn passes_filter(&self, item: &impl Serialize) -> Result<bool, ApiError> {
        self.filter.matches(|| serde_json::json!(item)).map_err(ApiError::bad_request)
    }

    /// A blocking query for a listing. It replies with the page that the request asks for.
    pub async fn blocking_list<T: Serialize>(
        &self,
        server: &Server,
        watched: impl Watched,
        fill: impl FnOnce(&State, &mut Page<T>),
    ) -> Reply {
        self.wait_for_change(server, &watched).await?;
        let read = || {
            let mut page =
                Page { params: self, items: Vec::new(), next: None, error: None, checksum: None };
            let index = server.read(|state| {
                fill(state, &mut page);
                watched.position(state).0
            });
            (index, page)
        };
        let encode = |(index, page): (u64, Page<T>)| {
            let mut response = reply_with(index, page.error.map_or(Ok(page.items), Err))?;
            if let Some(Checksum(sum)) = page.checksum {
                response.headers_mut().insert(CHECKSUM_HEADER, sum.into());
                response.headers_mut().insert(EPOCH_HEADER, server.epoch.into());
            }
            if let Some(token) = page.next.and_then(|token| token.parse().ok()) {
                response.headers_mut().insert(NEXT_PAGE_HEADER, token);
            }
            Ok(response)
        };
        Lane::list(server.read(State::size), read, encode).await?
    }

    /// A blocking query for one object, or for what belongs to one.
    pub async fn blocking_query<T: Serialize>(
        &self,
        server: &Server,
        watched: impl Watched,
        view: impl FnOnce(&State) -> Result<T, ApiError>,
    ) -> Reply {
        self.wait_for_change(server, &watched).await?;
        let (index, body) = server.read(|state| (watched.position(state).0, view(state)));
        reply_with(index, body)
    }

    /// Returns once the index of what is watched has passed the `index` parameter, or when `wait` has
    /// run out.
    async fn wait_for_change(
        &self,
        server: &Server,
        watched: &impl Watched,
    ) -> Result<(), ApiError> {
        let wait = self.wait.as_deref().map_or(Ok(DEFAULT_WAIT), str::parse);
        let wait = wait.map_err(ApiError::bad_request)?;
        let wait: Duration =
            if wait > Nanos::ZERO { wait.min(LONGEST_WAIT) } else { DEFAULT_WAIT }.to_std();
        let changed = server.wait_for_any(|state| match watched.position(state) {
            (index, _) if index.max(1) > self.index => Ok(()),
            (_, topic) => Err(vec![topic]),
        });
        // A timeout is no error: the client gets the same reply again.
        let _ = tokio::time::timeout(wait, changed).await;
        Ok(())
    }
}

/// An error carries the index too, so that a client can wait for something that does not exist yet.
fn reply_with(index: u64, body: Result<impl Serialize, ApiError>) -> Reply {
    body.map_or_else(|error| Ok(at_index(index, error)), |body| reply(index, &body))
}

/// What a blocking query waits for.
pub trait Watched: Sync {
    /// Its index, and a topic that changes whenever it does.
    fn position(&self, state: &State) -> (u64, Topic);
}

impl Watched for Topic {
    fn position(&self, state: &State) -> (u64, Topic) {
        (state.index_of(self), self.clone())
    }
}

impl<F: Fn(&State) -> (u64, Topic) + Sync> Watched for F {
    fn position(&self, state: &State) -> (u64, Topic) {
        self(state)
    }
}

/// Collects one page of a listing.
pub struct Page<'a, T> {
    params: &'a Params,
    items: Vec<T>,
    next: Option<String>,
    error: Option<ApiError>,
    /// Without it, the listing is whole.
    checksum: Option<Checksum>,
}

impl<T: Serialize> Page<'_, T> {
    /// For a listing of every namespace that asks only for changes, `find` takes the index to list
    /// them after. It returns them with the checksum of the whole listing.
    pub fn changes<I>(&mut self, find: impl FnOnce(u64) -> (Checksum, I)) -> Option<I> {
        let (checksum, items) =
            find(self.params.changed_after.filter(|_| self.params.namespace() == "*")?);
        self.checksum = Some(checksum);
        Some(items)
    }

    /// Whether no further item can change the reply.
    pub fn is_full(&self) -> bool {
        self.next.is_some()
    }

    /// Items must be offered in the order of their namespaces, then names.
    pub fn offer(&mut self, namespace: &str, name: &str, item: impl FnOnce() -> T) {
        if self.is_in_range(namespace, name) {
            let item = item();
            self.push(namespace, name, self.params.passes_filter(&item), || item);
        }
    }

    /// Offers an item that is a summary. The filter is applied to the `whole` object instead.
    pub fn offer_summary<W: Serialize>(
        &mut self,
        (namespace, name): (&str, &str),
        whole: impl FnOnce() -> W,
        item: impl FnOnce() -> T,
    ) {
        if self.is_in_range(namespace, name) {
            let passes = self.params.filter.matches(|| serde_json::json!(whole()));
            self.push(namespace, name, passes.map_err(ApiError::bad_request), item);
        }
    }

    fn is_in_range(&self, namespace: &str, name: &str) -> bool {
        let starts_at = self.params.next_token.split_once('.').unwrap_or_default();
        let is_open = self.next.is_none() && self.error.is_none();
        is_open && self.params.selects(namespace, name) && (namespace, name) >= starts_at
    }

    fn push(
        &mut self,
        namespace: &str,
        name: &str,
        passes: Result<bool, ApiError>,
        item: impl FnOnce() -> T,
    ) {
        let is_full = self.params.per_page > 0 && self.items.len() == self.params.per_page;
        match passes {
            Ok(true) if is_full => self.next = Some(format!("{namespace}.{name}")),
            Ok(true) => self.items.push(item()),
            Ok(false) => {}
            Err(error) => self.error = Some(error),
        }
    }
}
