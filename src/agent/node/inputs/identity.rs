//! Workload identities: tokens that the server signs for a task's `identity` blocks. The task gets
//! them in its environment or in files.

use std::sync::Arc;

use super::task_inputs::{TaskInputs, Variables};
use crate::agent::node::driver::transient;
use crate::agent::node::lifecycle::StartFailure;
use crate::agent::node::retry;
use crate::api::QueryError;
use crate::model::{Identity, Nanos, Query, QueryKind, Time};

pub const DEFAULT: &str = "default";
/// The name of the task API's socket in `secrets`. The default identity gives access to it.
pub const API_SOCKET: &str = "api.sock";

fn name_of(identity: &Identity) -> &str {
    if identity.name.is_empty() { DEFAULT } else { &identity.name }
}

/// The identities that the task gets in a variable or a file.
fn exposed(inputs: &TaskInputs) -> impl Iterator<Item = &Identity> {
    inputs.task.identity.iter().chain(&inputs.task.identities).filter(|it| it.env || it.file)
}

pub async fn sign(
    inputs: &TaskInputs,
    name: &str,
    audience: &[String],
    ttl: Nanos,
) -> Result<String, QueryError> {
    let ttl = if ttl > Nanos::ZERO { ttl.to_string() } else { String::new() };
    let query =
        Query::new(QueryKind::Identity, name).with("aud", &audience.join("\n")).with("ttl", &ttl);
    Ok(inputs.query_server(query).await?.as_str().unwrap_or_default().to_owned())
}

/// Returns `None` if no token has been issued, and `Some(None)` if the token never expires.
fn renewal_time(inputs: &TaskInputs, identity: &Identity) -> Option<Option<Time>> {
    inputs.stored.get().identities.get(name_of(identity)).map(|(_, renewal)| *renewal)
}

async fn issue(inputs: &TaskInputs, identity: &Identity) -> Result<(), QueryError> {
    let name = name_of(identity);
    let token = sign(inputs, name, &identity.audience, identity.ttl).await?;
    let renewal = (identity.ttl > Nanos::ZERO).then(|| Time::now() + Nanos(identity.ttl.0 / 2));
    inputs.stored.update(|record| drop(record.identities.insert(name.into(), (token, renewal))));
    Ok(())
}

fn write_file(inputs: &TaskInputs, identity: &Identity) -> Result<(), String> {
    let path = match name_of(identity) {
        _ if !identity.filepath.is_empty() => identity.filepath.clone(),
        DEFAULT => "secrets/nomad_token".into(),
        name => format!("secrets/nomad_{name}.jwt"),
    };
    let token =
        inputs.stored.get().identities.get(name_of(identity)).cloned().filter(|_| identity.file);
    token.map_or(Ok(()), |(token, _)| inputs.write_token(&path, &token))
}

pub async fn issue_all(inputs: &TaskInputs) -> Result<Variables, StartFailure> {
    for identity in exposed(inputs) {
        if renewal_time(inputs, identity)
            .is_none_or(|renewal| renewal.is_some_and(|it| it <= Time::now()))
        {
            inputs.retry_until_refused("its workload identity", || issue(inputs, identity)).await?;
        }
        write_file(inputs, identity).map_err(transient)?;
    }
    Ok(variables(inputs))
}

pub fn variables(inputs: &TaskInputs) -> Variables {
    let mut variables = Variables::new();
    for identity in exposed(inputs) {
        let (name, record) = (name_of(identity), inputs.stored.get());
        let Some((token, _)) = record.identities.get(name) else { continue };
        let variable =
            if name == DEFAULT { "NOMAD_TOKEN".into() } else { format!("NOMAD_TOKEN_{name}") };
        variables.extend(identity.env.then(|| (variable, token.clone())));
        if name == DEFAULT {
            let address = inputs
                .environment
                .interpolate(&format!("unix://${{NOMAD_SECRETS_DIR}}/{API_SOCKET}"));
            variables.insert("NOMAD_UNIX_ADDR".into(), address);
        }
    }
    variables
}

pub async fn keep_fresh(inputs: Arc<TaskInputs>) {
    let keep_renewed = async |identity: &Identity| {
        let mut backoff = retry::backoff();
        while let Some(Some(renewal)) = renewal_time(&inputs, identity) {
            tokio::time::sleep((renewal - Time::now()).to_std()).await;
            if issue(&inputs, identity).await.is_err() {
                backoff.wait().await;
                continue;
            }
            let why = format!("The identity {} was renewed", name_of(identity));
            match write_file(&inputs, identity) {
                Ok(()) => {
                    inputs
                        .apply_change_mode(&identity.change_mode, &identity.change_signal, why)
                        .await
                }
                Err(error) => inputs.record_setup_event(error),
            }
        }
    };
    let all: Vec<_> = exposed(&inputs).collect();
    futures_util::future::join_all(all.into_iter().map(keep_renewed)).await;
}
