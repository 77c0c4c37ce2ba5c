//! A task's `identity` blocks: tokens that the server signs, in its environment or in files.

use std::sync::Arc;

use super::{Supply, Variables, task_api};
use crate::agent::node::Backoff;
use crate::agent::node::driver::passing;
use crate::agent::node::lifecycle::StartFailure;
use crate::api::Unanswered;
use crate::model::{Identity, Nanos, Query, Subject, Time};

pub const DEFAULT: &str = "default";

fn name_of(identity: &Identity) -> &str {
    if identity.name.is_empty() { DEFAULT } else { &identity.name }
}

/// Those that the task is to see.
fn exposed(supply: &Supply) -> impl Iterator<Item = &Identity> {
    supply.task.identity.iter().chain(&supply.task.identities).filter(|it| it.env || it.file)
}

pub async fn sign(
    supply: &Supply,
    name: &str,
    audience: &[String],
    ttl: Nanos,
) -> Result<String, Unanswered> {
    let ttl = if ttl > Nanos::ZERO { ttl.to_string() } else { String::new() };
    let query =
        Query::new(Subject::Identity, name).with("aud", &audience.join("\n")).with("ttl", &ttl);
    Ok(supply.ask_server(query).await?.as_str().unwrap_or_default().to_owned())
}

fn renewal_of(supply: &Supply, identity: &Identity) -> Option<Option<Time>> {
    supply.memory.get().identities.get(name_of(identity)).map(|(_, renewal)| *renewal)
}

async fn issue(supply: &Supply, identity: &Identity) -> Result<(), Unanswered> {
    let name = name_of(identity);
    let token = sign(supply, name, &identity.audience, identity.ttl).await?;
    let renewal = (identity.ttl > Nanos::ZERO).then(|| Time::now() + Nanos(identity.ttl.0 / 2));
    supply.memory.change(|given| drop(given.identities.insert(name.into(), (token, renewal))));
    Ok(())
}

fn write_file(supply: &Supply, identity: &Identity) -> Result<(), String> {
    let path = match name_of(identity) {
        _ if !identity.filepath.is_empty() => identity.filepath.clone(),
        DEFAULT => "secrets/nomad_token".into(),
        name => format!("secrets/nomad_{name}.jwt"),
    };
    let token =
        supply.memory.get().identities.get(name_of(identity)).cloned().filter(|_| identity.file);
    token.map_or(Ok(()), |(token, _)| supply.write_token(&path, &token))
}

pub async fn issue_all(supply: &Supply) -> Result<Variables, StartFailure> {
    for identity in exposed(supply) {
        if renewal_of(supply, identity)
            .is_none_or(|renewal| renewal.is_some_and(|it| it <= Time::now()))
        {
            supply.insist("its workload identity", || issue(supply, identity)).await?;
        }
        write_file(supply, identity).map_err(passing)?;
    }
    Ok(variables(supply))
}

pub fn variables(supply: &Supply) -> Variables {
    let mut variables = Variables::new();
    for identity in exposed(supply) {
        let (name, given) = (name_of(identity), supply.memory.get());
        let Some((token, _)) = given.identities.get(name) else { continue };
        let variable =
            if name == DEFAULT { "NOMAD_TOKEN".into() } else { format!("NOMAD_TOKEN_{name}") };
        variables.extend(identity.env.then(|| (variable, token.clone())));
        if name == DEFAULT {
            let address = supply
                .environment
                .replace(&format!("unix://${{NOMAD_SECRETS_DIR}}/{}", task_api::SOCKET));
            variables.insert("NOMAD_UNIX_ADDR".into(), address);
        }
    }
    variables
}

pub async fn keep_fresh(supply: Arc<Supply>) {
    let keep = async |identity: &Identity| {
        let mut backoff = Backoff::new();
        while let Some(Some(renewal)) = renewal_of(&supply, identity) {
            tokio::time::sleep((renewal - Time::now()).to_std()).await;
            if issue(&supply, identity).await.is_err() {
                backoff.pause().await;
                continue;
            }
            let why = format!("The identity {} was renewed", name_of(identity));
            match write_file(&supply, identity) {
                Ok(()) => {
                    supply.announce(&identity.change_mode, &identity.change_signal, why).await
                }
                Err(error) => supply.note(error),
            }
        }
    };
    let all: Vec<_> = exposed(&supply).collect();
    futures_util::future::join_all(all.into_iter().map(keep)).await;
}
