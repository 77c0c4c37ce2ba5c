//! Decides which workload identities a node may have signed for a task: only those that the task
//! declares, for no other audience and for no longer.

use crate::agent::control::state::State;
use crate::model::{Identity, Nanos, NodeId, Query, Task};

const DEFAULT_NAME: &str = "default";
const DEFAULT_AUDIENCE: &str = "nomadproject.io";
const DEFAULT_VAULT_AUDIENCE: &str = "vault.io";
/// A login to Vault uses its identity once, at once.
const LOGIN_TTL: Nanos = Nanos::from_mins(5);

#[derive(Debug, PartialEq)]
pub struct Grant<'a> {
    pub audience: Vec<&'a str>,
    /// `None` for an identity that never expires.
    pub ttl: Option<Nanos>,
}

/// Whether the servers allow a login to Vault with an audience that the task does not name. Only a
/// server's settings count, because a worker writes its own.
pub fn is_vault_audience(state: &State, own_node: &NodeId, audience: &str) -> bool {
    let servers = state.access().members().filter(|it| it.raft_id.is_some()).map(|it| &it.id);
    let mut nodes = servers.chain([own_node]).filter_map(|id| state.node(id));
    audience == DEFAULT_VAULT_AUDIENCE
        || nodes.any(|it| it.attributes.get("vault.audience").is_some_and(|own| own == audience))
        // A server of the first protocol level does not say which audience it is set to.
        || state.protocol_level() < 2
}

/// The error says why the request is refused.
pub fn grant<'a>(
    task: &Task,
    query: &'a Query,
    is_vault_audience: impl Fn(&str) -> bool,
) -> Result<Grant<'a>, String> {
    let name = query.name.as_str();
    let audience = Vec::from_iter(query.option("aud").unwrap_or(DEFAULT_AUDIENCE).lines());
    let is_named =
        |it: &&Identity| name == if it.name.is_empty() { DEFAULT_NAME } else { &it.name };
    let declared = Vec::from_iter(task.all_identities().filter(is_named));
    let has_audience = |it: &&&Identity| match it.audience.is_empty() {
        true => audience == [DEFAULT_AUDIENCE],
        false => it.audience.join("\n").lines().eq(audience.iter().copied()),
    };
    let is_login = task.vault.as_ref().is_some_and(|vault| {
        let cluster = if vault.cluster.is_empty() { DEFAULT_NAME } else { &vault.cluster };
        name.strip_prefix("vault_") == Some(cluster)
            && declared.iter().all(|it| it.audience.is_empty())
    });
    let longest = match (declared.iter().find(has_audience), &audience[..]) {
        (Some(identity), _) => Some(identity.ttl).filter(|ttl| *ttl > Nanos::ZERO),
        (None, [only]) if is_login && is_vault_audience(only) => Some(LOGIN_TTL),
        (None, _) if is_login => {
            return Err(format!(
                "the servers do not sign Vault logins for this audience; give a server the same \
                 `audience` in its `vault` settings, or give the task an identity `{name}` with \
                 it"
            ));
        }
        (None, _) => return Err("the task declares no identity of this name and audience".into()),
    };
    let asked = query.option("ttl").and_then(|it| it.parse().ok());
    Ok(Grant { audience, ttl: longest.into_iter().chain(asked).min() })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::QueryKind;

    fn granted(task: &Value, name: &str, audience: &str, ttl: &str) -> Option<Option<String>> {
        let task = serde_json::from_value(task.clone()).unwrap();
        let query = Query::new(QueryKind::Identity, name).with("aud", audience).with("ttl", ttl);
        let grant = grant(&task, &query, |audience| audience == "vault.test").ok()?;
        Some(grant.ttl.map(|ttl| ttl.to_string()))
    }

    #[test]
    fn an_identity_has_the_declared_audience_and_at_most_the_declared_life() {
        let named = json!({"Name": "api", "Audience": ["a", "b"], "TTL": Nanos::from_hours(1)});
        let task = json!({"Identity": {"Env": true}, "Identities": [named]});
        assert_eq!(granted(&task, "default", "", ""), Some(None));
        for (asked, given) in [("1h", "1h"), ("", "1h"), ("900h", "1h"), ("x", "1h"), ("5m", "5m")]
        {
            assert_eq!(granted(&task, "api", "a\nb", asked), Some(Some(given.into())));
        }
        for (name, audience) in [
            ("default", "a"),
            ("api", ""),
            ("api", "a\nb\nc"),
            ("other", ""),
            ("vault_default", "vault.test"),
        ] {
            assert_eq!(granted(&task, name, audience, "1h"), None, "{name} {audience}");
        }
        assert_eq!(granted(&json!({}), "default", "", ""), None);
    }

    #[test]
    fn a_login_to_vault_is_brief_and_for_the_tasks_audience_or_else_the_servers() {
        let plain = json!({"Vault": {}});
        assert_eq!(granted(&plain, "vault_default", "vault.test", ""), Some(Some("5m".into())));
        assert_eq!(granted(&plain, "vault_default", "bank", "5m"), None);
        assert_eq!(granted(&plain, "vault_default", "vault.test\nbank", "5m"), None);
        assert_eq!(granted(&plain, "vault_other", "vault.test", "5m"), None);
        let own =
            json!({"Vault": {}, "Identities": [{"Name": "vault_default", "Audience": ["a"]}]});
        assert_eq!(granted(&own, "vault_default", "a", "5m"), Some(Some("5m".into())));
        assert_eq!(granted(&own, "vault_default", "vault.test", "5m"), None);
    }
}
