//! The query parameters that the routes share, and the blocking queries and pages that they ask
//! for.

use std::time::Duration;

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use serde::{Deserialize, Serialize};

use super::ApiError;
use super::filter::Filter;
use super::reply::{Reply, at_index, reply};
use crate::agent::control::server::Server;
use crate::agent::control::state::State;
use crate::api::NEXT_PAGE_HEADER;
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
        index_of: impl Fn(&State) -> u64,
        fill: impl FnOnce(&State, &mut Page<T>),
    ) -> Reply {
        let mut next = None;
        let view = |state: &State| {
            let mut page = Page { params: self, items: Vec::new(), next: None, error: None };
            fill(state, &mut page);
            next = page.next;
            page.error.map_or(Ok(page.items), Err)
        };
        let mut response = self.blocking_query(server, index_of, view).await?;
        if let Some(token) = next.and_then(|token| token.parse().ok()) {
            response.headers_mut().insert(NEXT_PAGE_HEADER, token);
        }
        Ok(response)
    }

    /// A blocking query. It replies once `index_of` has passed the `index` parameter, or when
    /// `wait` has run out.
    pub async fn blocking_query<T: Serialize>(
        &self,
        server: &Server,
        index_of: impl Fn(&State) -> u64,
        view: impl FnOnce(&State) -> Result<T, ApiError>,
    ) -> Reply {
        let wait = self
            .wait
            .as_deref()
            .map_or(Ok(DEFAULT_WAIT), str::parse)
            .map_err(ApiError::bad_request)?;
        let wait: Duration =
            if wait > Nanos::ZERO { wait.min(LONGEST_WAIT) } else { DEFAULT_WAIT }.to_std();
        let changed = server.wait_for(|state| (index_of(state).max(1) > self.index).then_some(()));
        // A timeout is no error: the client gets the same index again, which means "no change".
        let _ = tokio::time::timeout(wait, changed).await;
        match server.read(|state| (index_of(state), view(state))) {
            (index, Ok(body)) => reply(index, &body),
            // The error carries the index, so that a client can wait for something that does not
            // exist yet.
            (index, Err(error)) => Ok(at_index(index, error)),
        }
    }
}

/// Collects one page of a listing.
pub struct Page<'a, T> {
    params: &'a Params,
    items: Vec<T>,
    next: Option<String>,
    error: Option<ApiError>,
}

impl<T: Serialize> Page<'_, T> {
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
