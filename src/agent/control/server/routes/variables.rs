//! The routes for variables. Items are encrypted here, so the log and the state never hold them in
//! clear text.

use axum::extract::{Path, State as RouterState};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::agent::control::server::http::{ApiError, Body, Page, Params, Reply, reply};
use crate::agent::control::server::{Server, WriteError};
use crate::agent::control::state::{Command, Rejection, State, Topic};
use crate::model::{Variable, limits};

/// The items stay the JSON that they were stored as.
#[derive(Serialize)]
struct ListedVariable {
    #[serde(flatten)]
    variable: Variable,
    #[serde(rename = "Items", skip_serializing_if = "Option::is_none")]
    items: Option<Box<RawValue>>,
}

pub async fn list(RouterState(server): RouterState<Server>, params: Params) -> Reply {
    // A variable that cannot be decrypted is listed without its items. Reading it gives the error.
    let listed = |stored: &Variable| ListedVariable {
        variable: stored.without_items(),
        items: params.items.then(|| server.keyring.open_items(stored).ok()).flatten(),
    };
    let fill = |state: &State, page: &mut Page<_>| {
        let changes = page.changes(|index| state.variable_changes(&params.prefix, index));
        let all = changes.is_none().then(|| state.variables_under(&params.prefix));
        for it in changes.into_iter().flatten().chain(all.into_iter().flatten()) {
            page.offer(&it.namespace, &it.path, || listed(it));
            if page.is_full() {
                break;
            }
        }
    };
    params.blocking_list(&server, Topic::variables_under(&params.prefix), fill).await
}

pub async fn get(
    RouterState(server): RouterState<Server>,
    Path(path): Path<String>,
    params: Params,
) -> Reply {
    let find = |state: &State| {
        let stored = state.variable(params.namespace(), &path);
        server
            .keyring
            .open(stored.ok_or_else(|| ApiError::not_found("variable"))?)
            .map_err(ApiError::internal)
    };
    let topic = Topic::Variable(params.namespace().to_owned(), path.clone());
    params.blocking_query(&server, topic, find).await
}

pub async fn put(
    RouterState(server): RouterState<Server>,
    Path(path): Path<String>,
    params: Params,
    Body(sent): Body<Variable>,
) -> Reply {
    let namespace = params.namespace().to_owned();
    if namespace == "*" {
        return Err(ApiError::bad_request(
            "a variable must be written to one namespace, not to `*`",
        ));
    }
    limits::NAME_BYTES.check(namespace.len()).map_err(ApiError::bad_request)?;
    let variable = Variable { namespace, path, items: sent.items, ..Variable::default() };
    Variable::check_path(&variable.path)
        .and(variable.check_size())
        .map_err(ApiError::bad_request)?;
    let sealed = server.keyring.seal(variable.clone()).map_err(ApiError::internal)?;
    match server.write(Command::PutVariable { variable: sealed, expect_index: params.cas }).await {
        Ok(applied) => {
            let stored = server.read(|state| {
                state.variable(&variable.namespace, &variable.path).map(Variable::without_items)
            });
            let items = variable.items.clone();
            let written =
                Variable { items, modify_index: applied.index, ..stored.unwrap_or(variable) };
            reply(applied.index, &written)
        }
        Err(error) => write_error_reply(&server, error),
    }
}

pub async fn delete(
    RouterState(server): RouterState<Server>,
    Path(path): Path<String>,
    params: Params,
) -> Reply {
    let namespace = params.namespace().to_owned();
    match server.write(Command::DeleteVariable { namespace, path, expect_index: params.cas }).await
    {
        Ok(_) => Ok(StatusCode::NO_CONTENT.into_response()),
        Err(error) => write_error_reply(&server, error),
    }
}

/// Serves the public keys with which Vault verifies workload identities.
pub async fn identity_keys(RouterState(server): RouterState<Server>) -> Reply {
    Ok(axum::Json(server.keyring.public_keys().map_err(ApiError::internal)?).into_response())
}

/// A lost compare-and-set is answered with the current value.
fn write_error_reply(server: &Server, error: WriteError) -> Reply {
    match error {
        WriteError::Rejected(Rejection::VariableConflict(stored)) => {
            let current = server.keyring.open(&stored).unwrap_or_else(|_| stored.without_items());
            Ok((StatusCode::CONFLICT, axum::Json(current)).into_response())
        }
        error => Err(error.into()),
    }
}
