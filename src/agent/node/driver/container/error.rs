//! Reads the errors of the client library: their HTTP status, and a message for the user.

use bollard::errors::Error;

/// Returns the HTTP status, or `None` if the engine did not reply.
pub fn status_of(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// Returns the engine's own message, or the reason why the engine did not reply.
pub fn explain(endpoint: &str, error: &Error) -> String {
    match error {
        Error::DockerResponseServerError { message, .. }
        | Error::DockerStreamError { error: message } => message.trim().to_owned(),
        Error::JsonDataError { message, .. } => {
            format!("cannot read the reply of the engine at {endpoint}: {message}")
        }
        Error::SocketNotFoundError(path) => format!("no engine listens at {path}"),
        Error::RequestTimeoutError => format!("the engine at {endpoint} does not answer"),
        _ => {
            let causes =
                std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
            let root = causes.last().map(ToString::to_string).unwrap_or_default();
            format!("no connection to the engine at {endpoint}: {root}")
        }
    }
}
