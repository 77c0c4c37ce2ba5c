//! An error of the API. As in Nomad, it is a status and a plain-text message.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use crate::agent::control::server::WriteError;
use crate::agent::control::state::Rejection;

#[derive(Debug)]
pub struct ApiError(pub StatusCode, pub String);

impl ApiError {
    pub fn bad_request(why: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, why.to_string())
    }

    pub fn not_found(what: &str) -> Self {
        Self(StatusCode::NOT_FOUND, format!("{what} not found"))
    }

    pub fn forbidden(why: impl ToString) -> Self {
        Self(StatusCode::FORBIDDEN, why.to_string())
    }

    pub fn internal(error: impl ToString) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }

    /// Refuses an option that would otherwise be silently ignored.
    pub fn unsupported(what: &str) -> Self {
        Self::bad_request(format!("the trueup agent does not support {what}"))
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
            WriteError::NoQuorum => {
                let text = format!("{error} (see `trueup cluster status`)");
                return Self(StatusCode::SERVICE_UNAVAILABLE, text);
            }
            WriteError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            WriteError::Rejected(Rejection::NotFound(_)) => StatusCode::NOT_FOUND,
            WriteError::Rejected(Rejection::Invalid(_)) => StatusCode::BAD_REQUEST,
            WriteError::Rejected(Rejection::VariableConflict(_) | Rejection::VolumeConflict) => {
                StatusCode::CONFLICT
            }
            // Nomad answers a lost compare-and-set with 500, and its clients expect that.
            WriteError::Rejected(Rejection::JobConflict { .. } | Rejection::Stale) => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        Self(status, error.to_string())
    }
}
