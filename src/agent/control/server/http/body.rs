//! Reads a request's JSON body, within limits of size and time.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_LENGTH;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::ApiError;

pub const MAX_BODY_BYTES: usize = 64 << 20;
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(30);

/// Extracts a JSON body, whatever the `Content-Type` header says.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let too_large = || {
            let why = format!("the body is larger than the limit of {} MiB", MAX_BODY_BYTES >> 20);
            ApiError(StatusCode::PAYLOAD_TOO_LARGE, why)
        };
        let announced =
            request.headers().get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
        if announced > Some(MAX_BODY_BYTES) {
            return Err(too_large());
        }
        match tokio::time::timeout(ARRIVAL_TIMEOUT, Bytes::from_request(request, state)).await {
            Ok(Ok(bytes)) => decode(&bytes).map(Self).map_err(|error| {
                ApiError::bad_request(format!("the body is not what this route takes: {error}"))
            }),
            Ok(Err(refused)) if refused.status() == StatusCode::PAYLOAD_TOO_LARGE => {
                Err(too_large())
            }
            Ok(Err(refused)) => Err(ApiError(refused.status(), refused.body_text())),
            Err(_) => {
                let why = format!("the body did not arrive within {ARRIVAL_TIMEOUT:?}");
                Err(ApiError(StatusCode::REQUEST_TIMEOUT, why))
            }
        }
    }
}

/// Go clients write `null` for any field that they leave unset, so a body that does not decode is
/// tried again without its nulls.
fn decode<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(bytes).or_else(|_| {
        let mut value = serde_json::from_slice(bytes)?;
        drop_nulls(&mut value);
        serde_json::from_value(value)
    })
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            // A driver's `Config` is the user's own data, so its nulls are kept.
            fields
                .iter_mut()
                .filter(|(name, _)| *name != "Config")
                .for_each(|(_, field)| drop_nulls(field));
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
