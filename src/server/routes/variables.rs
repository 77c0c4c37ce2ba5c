//! Variables, where the reconciler keeps its records.

use axum::extract::{Path, State as With};
use axum::http::StatusCode;
use axum::response::IntoResponse;

use crate::cluster::{Command, Rejection, State};
use crate::model::Variable;
use crate::server::http::{ApiError, Body, Page, Params, Reply, reply};
use crate::server::{Server, WriteError};

pub async fn list(With(server): With<Server>, params: Params) -> Reply {
    let listed = |variable: &Variable| match params.items {
        true => variable.clone(),
        false => Variable { items: Default::default(), ..variable.clone() },
    };
    let fill = |state: &State, page: &mut Page<_>| {
        state.variables().for_each(|it| page.offer(&it.namespace, &it.path, || listed(it)));
    };
    params.answer_with_list(&server, State::variables_index, fill).await
}

pub async fn get(With(server): With<Server>, Path(path): Path<String>, params: Params) -> Reply {
    let find = |state: &State| {
        state
            .variable(params.namespace(), &path)
            .cloned()
            .ok_or_else(|| ApiError::not_found("variable"))
    };
    params.answer(&server, State::variables_index, find).await
}

pub async fn put(
    With(server): With<Server>,
    Path(path): Path<String>,
    params: Params,
    Body(sent): Body<Variable>,
) -> Reply {
    if path.len() > Variable::MAX_PATH_BYTES || !path.bytes().all(Variable::allows_in_path) {
        let limit = Variable::MAX_PATH_BYTES;
        return Err(ApiError::bad_request(format!(
            "a path has at most {limit} letters, digits and -_~/"
        )));
    }
    let size: usize = sent.items.iter().map(|(key, value)| key.len() + value.len()).sum();
    if sent.items.is_empty() || size > Variable::MAX_ITEM_BYTES {
        let limit = Variable::MAX_ITEM_BYTES;
        return Err(ApiError::bad_request(format!(
            "a variable has at least one item, and at most {limit} bytes"
        )));
    }
    let variable = Variable {
        namespace: params.namespace().to_owned(),
        path,
        items: sent.items,
        ..Variable::default()
    };
    match server
        .write(Command::PutVariable { variable: variable.clone(), expect_index: params.cas })
        .await
    {
        Ok(applied) => reply(applied.index, &Variable { modify_index: applied.index, ..variable }),
        Err(error) => refuse(error),
    }
}

pub async fn delete(With(server): With<Server>, Path(path): Path<String>, params: Params) -> Reply {
    let namespace = params.namespace().to_owned();
    match server.write(Command::DeleteVariable { namespace, path, expect_index: params.cas }).await
    {
        Ok(_) => Ok(StatusCode::NO_CONTENT.into_response()),
        Err(error) => refuse(error),
    }
}

/// A lost compare-and-set is answered with the current value.
fn refuse(error: WriteError) -> Reply {
    match error {
        WriteError::Rejected(Rejection::VariableConflict(current)) => {
            Ok((StatusCode::CONFLICT, axum::Json(current)).into_response())
        }
        error => Err(error.into()),
    }
}
