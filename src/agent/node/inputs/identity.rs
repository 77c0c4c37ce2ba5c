//! Workload identities: tokens that the server signs for a task's `identity` blocks. The task gets
//! them in its environment or in files.

use std::sync::Arc;

use super::stored::Input;
use super::task_inputs::{TaskInputs, Variables};
use crate::agent::node::lifecycle::{MonotonicTime, StartFailure};
use crate::agent::node::retry;
use crate::api::QueryError;
use crate::model::{Identity, Nanos, Query, QueryKind};

pub const DEFAULT: &str = "default";
/// The name of the task API's socket in `secrets`. The default identity gives access to it.
pub const API_SOCKET: &str = "api.sock";
/// However short its `ttl` is, an identity is not signed more often than this.
const MIN_RENEWAL_INTERVAL: Nanos = Nanos::from_millis(500);

fn name_of(identity: &Identity) -> &str {
    if identity.name.is_empty() { DEFAULT } else { &identity.name }
}

/// The identities that the task gets in a variable or a file.
fn exposed(inputs: &TaskInputs) -> impl Iterator<Item = &Identity> {
    inputs.task.all_identities().filter(|it| it.env || it.file)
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
fn renewal_time(inputs: &TaskInputs, identity: &Identity) -> Option<Option<MonotonicTime>> {
    inputs.stored.get().identities.get(name_of(identity)).map(|(_, renewal)| *renewal)
}

async fn issue(inputs: &TaskInputs, identity: &Identity) -> Result<(), QueryError> {
    let name = name_of(identity);
    let token = sign(inputs, name, &identity.audience, identity.ttl).await?;
    let interval = Nanos(identity.ttl.0 / 2).max(MIN_RENEWAL_INTERVAL);
    let renewal = (identity.ttl > Nanos::ZERO).then(|| inputs.stored.clock.monotonic() + interval);
    let store = inputs.stored.update(|record| {
        record.identities.insert(name.into(), (token, renewal));
        record.unannounced.insert(Input::Identity(name.into()));
    });
    store.await;
    Ok(())
}

async fn write_file(inputs: &TaskInputs, identity: &Identity) -> Result<(), StartFailure> {
    let path = match name_of(identity) {
        _ if !identity.filepath.is_empty() => identity.filepath.clone(),
        DEFAULT => "secrets/nomad_token".into(),
        name => format!("secrets/nomad_{name}.jwt"),
    };
    let token =
        inputs.stored.get().identities.get(name_of(identity)).cloned().filter(|_| identity.file);
    let Some((token, _)) = token else { return Ok(()) };
    inputs.write_token(&path, token).await
}

pub async fn issue_all(inputs: &TaskInputs) -> Result<Variables, StartFailure> {
    for identity in exposed(inputs) {
        if renewal_time(inputs, identity)
            .is_none_or(|renewal| renewal.is_some_and(|it| it <= inputs.stored.clock.monotonic()))
        {
            inputs.retry_until_refused("its workload identity", || issue(inputs, identity)).await?;
        }
        write_file(inputs, identity).await?;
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

/// Gives the task a renewed identity, unless it has been told of the newest already.
async fn announce(inputs: &TaskInputs, identity: &Identity) {
    let input = Input::Identity(name_of(identity).into());
    if !inputs.stored.get().unannounced.contains(&input) {
        return;
    }
    let why = format!("The identity {} was renewed", name_of(identity));
    match write_file(inputs, identity).await {
        Ok(()) => {
            inputs.announce(&input, &identity.change_mode, &identity.change_signal, why).await
        }
        Err(failure) => inputs.record_setup_event(failure.message),
    }
}

pub async fn keep_fresh(inputs: Arc<TaskInputs>) {
    let keep_renewed = async |identity: &Identity| {
        let mut backoff = retry::backoff();
        announce(&inputs, identity).await;
        while let Some(Some(renewal)) = renewal_time(&inputs, identity) {
            inputs.stored.clock.sleep_until(renewal).await;
            match issue(&inputs, identity).await {
                Ok(()) => announce(&inputs, identity).await,
                Err(_) => backoff.wait().await,
            }
        }
    };
    let all: Vec<_> = exposed(&inputs).collect();
    futures_util::future::join_all(all.into_iter().map(keep_renewed)).await;
}
