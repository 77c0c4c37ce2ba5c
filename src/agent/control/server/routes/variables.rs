//! The routes for variables. Items are encrypted here, so the log and the state never hold them in
//! clear text.

use axum::extract::{Path, State as With};
use axum::http::StatusCode;
use axum::response::IntoResponse;

use crate::agent::control::server::http::{ApiError, Body, Page, Params, Reply, reply};
use crate::agent::control::server::{Server, WriteError};
use crate::agent::control::state::{Command, Rejection, State};
use crate::model::Variable;

fn keyless(error: std::io::Error) -> ApiError {
    ApiError(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
}

pub async fn list(With(server): With<Server>, params: Params) -> Reply {
    // A variable that cannot be decrypted is listed without its items. Reading it gives the error.
    let listed = |stored: &Variable| {
        let opened = params.items.then(|| server.keyring.open(stored).ok());
        opened.flatten().unwrap_or_else(|| stored.without_items())
    };
    let fill = |state: &State, page: &mut Page<_>| {
        state.variables().for_each(|it| page.offer(&it.namespace, &it.path, || listed(it)));
    };
    params.answer_with_list(&server, State::variables_index, fill).await
}

pub async fn get(With(server): With<Server>, Path(path): Path<String>, params: Params) -> Reply {
    let find = |state: &State| {
        let stored = state.variable(params.namespace(), &path);
        server.keyring.open(stored.ok_or_else(|| ApiError::not_found("variable"))?).map_err(keyless)
    };
    params.answer(&server, State::variables_index, find).await
}

pub async fn put(
    With(server): With<Server>,
    Path(path): Path<String>,
    params: Params,
    Body(sent): Body<Variable>,
) -> Reply {
    let namespace = params.namespace().to_owned();
    if namespace == "*" {
        return Err(ApiError::bad_request("a variable is written to one namespace"));
    }
    let variable = Variable { namespace, path, items: sent.items, ..Variable::default() };
    Variable::check_path(&variable.path)
        .and(variable.check_size())
        .map_err(ApiError::bad_request)?;
    let sealed = server.keyring.seal(variable.clone()).map_err(keyless)?;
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
        Err(error) => refuse(&server, error),
    }
}

pub async fn delete(With(server): With<Server>, Path(path): Path<String>, params: Params) -> Reply {
    let namespace = params.namespace().to_owned();
    match server.write(Command::DeleteVariable { namespace, path, expect_index: params.cas }).await
    {
        Ok(_) => Ok(StatusCode::NO_CONTENT.into_response()),
        Err(error) => refuse(&server, error),
    }
}

/// Serves the public keys with which Vault verifies workload identities.
pub async fn identity_keys(With(server): With<Server>) -> Reply {
    Ok(axum::Json(server.keyring.public_keys().map_err(keyless)?).into_response())
}

/// A lost compare-and-set is answered with the current value.
fn refuse(server: &Server, error: WriteError) -> Reply {
    match error {
        WriteError::Rejected(Rejection::VariableConflict(stored)) => {
            let current = server.keyring.open(&stored).unwrap_or_else(|_| stored.without_items());
            Ok((StatusCode::CONFLICT, axum::Json(current)).into_response())
        }
        error => Err(error.into()),
    }
}
