//! A JSON reply, with the headers that Nomad's clients expect.

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::ApiError;
use crate::api::INDEX_HEADER;

pub type Reply = Result<Response, ApiError>;

pub fn reply(index: u64, body: &impl Serialize) -> Reply {
    // `axum::Json` writes through a buffer that is slow for the many small pieces of a listing.
    let json = serde_json::to_vec(body).map_err(ApiError::internal)?;
    Ok(at_index(index, ([(CONTENT_TYPE, "application/json")], json)))
}

pub(super) fn at_index(index: u64, response: impl IntoResponse) -> Response {
    let headers = [
        (INDEX_HEADER, index.max(1).to_string()),
        ("X-Nomad-KnownLeader", "true".to_owned()),
        ("X-Nomad-LastContact", "0".to_owned()),
    ];
    (headers, response).into_response()
}
