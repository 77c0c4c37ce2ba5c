//! The conventions of Nomad's API: plain-text errors, namespaces and blocking queries.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Server, WriteError};
use crate::cluster::{Rejection, State};
use crate::model::{DEFAULT_NAMESPACE, JobKey, Nanos};
use crate::wire::INDEX_HEADER;

pub const MAX_BODY_BYTES: usize = 64 << 20;
const DEFAULT_WAIT: Nanos = Nanos::from_mins(5);
const LONGEST_WAIT: Nanos = Nanos::from_mins(10);

pub type Reply = Result<Response, ApiError>;

#[derive(Debug)]
pub struct ApiError(pub StatusCode, pub String);

impl ApiError {
    pub fn bad_request(why: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, why.to_string())
    }

    pub fn not_found(what: &str) -> Self {
        Self(StatusCode::NOT_FOUND, format!("{what} not found"))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}

impl From<WriteError> for ApiError {
    fn from(error: WriteError) -> Self {
        let status = match &error {
            WriteError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            WriteError::Rejected(Rejection::NotFound(_)) => StatusCode::NOT_FOUND,
            WriteError::Rejected(Rejection::Invalid(_)) => StatusCode::BAD_REQUEST,
            WriteError::Rejected(Rejection::VariableConflict(_)) => StatusCode::CONFLICT,
            // Nomad answers a lost compare-and-set with 500, and its clients expect that.
            WriteError::Rejected(Rejection::JobConflict { .. } | Rejection::Stale) => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        Self(status, error.to_string())
    }
}

pub fn reply(index: u64, body: &impl Serialize) -> Reply {
    let headers = [
        (INDEX_HEADER, index.max(1).to_string()),
        ("X-Nomad-KnownLeader", "true".to_owned()),
        ("X-Nomad-LastContact", "0".to_owned()),
    ];
    Ok((headers, axum::Json(body)).into_response())
}

/// A JSON body, whatever `Content-Type` says.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let bytes = Bytes::from_request(request, state).await;
        let bytes = bytes.map_err(|refused| ApiError(refused.status(), refused.body_text()))?;
        serde_json::from_slice(&bytes).map(Self).map_err(ApiError::bad_request)
    }
}

/// The query parameters that the routes share.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Params {
    pub namespace: Option<String>,
    pub prefix: String,
    pub purge: bool,
    /// List variables with their items. Not in Nomad's API.
    pub items: bool,
    pub cas: Option<u64>,
    per_page: usize,
    next_token: String,
    index: u64,
    wait: Option<String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Params {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = Query::try_from_uri(&parts.uri)
            .map_err(|refused| ApiError::bad_request(refused.body_text()));
        Ok(query?.0)
    }
}

impl Params {
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().filter(|name| !name.is_empty()).unwrap_or(DEFAULT_NAMESPACE)
    }

    pub fn job(&self, id: String) -> JobKey {
        JobKey::new(self.namespace(), id)
    }

    /// Whether a listing includes this item.
    pub fn selects(&self, namespace: &str, name: &str) -> bool {
        (self.namespace() == "*" || self.namespace() == namespace) && name.starts_with(&self.prefix)
    }

    /// A listing, or the page of it that is asked for.
    pub async fn answer_with_list<T: Serialize>(
        &self,
        server: &Server,
        index_of: impl Fn(&State) -> u64,
        fill: impl FnOnce(&State, &mut Page<T>),
    ) -> Reply {
        let mut next = None;
        let view = |state: &State| {
            let mut page = Page { params: self, items: Vec::new(), next: None };
            fill(state, &mut page);
            next = page.next;
            Ok(page.items)
        };
        let mut response = self.answer(server, index_of, view).await?;
        if let Some(token) = next.and_then(|token| token.parse().ok()) {
            response.headers_mut().insert("X-Nomad-NextToken", token);
        }
        Ok(response)
    }

    /// Answers once `index_of` has passed the `index` parameter, or `wait` is over.
    pub async fn answer<T: Serialize>(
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
        let wait: Duration = wait.min(LONGEST_WAIT).to_std();
        let changed = server.wait_for(|state| (index_of(state).max(1) > self.index).then_some(()));
        // Running out is how a blocking query says "no change".
        let _ = tokio::time::timeout(wait, changed).await;
        let (index, body) = server.read(|state| (index_of(state), view(state)));
        reply(index, &body?)
    }
}

pub struct Page<'a, T> {
    params: &'a Params,
    items: Vec<T>,
    next: Option<String>,
}

impl<T> Page<'_, T> {
    /// Items must be offered in the order of their namespaces, then names.
    pub fn offer(&mut self, namespace: &str, name: &str, item: impl FnOnce() -> T) {
        let Params { per_page, next_token, .. } = self.params;
        let starts_at = next_token.split_once('.').unwrap_or_default();
        if self.next.is_some()
            || !self.params.selects(namespace, name)
            || (namespace, name) < starts_at
        {
            return;
        }
        match *per_page > 0 && self.items.len() == *per_page {
            true => self.next = Some(format!("{namespace}.{name}")),
            false => self.items.push(item()),
        }
    }
}
