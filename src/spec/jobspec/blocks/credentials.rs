//! Reads `identity`, `vault`, `consul` and `secret`, which give a task access to other systems.

use crate::model::{ChangeMode, Consul, Identity, List, Secret, Task, Vault};
use crate::spec::jobspec::Reader;

/// Returns the task's default identity, which is the first without a name, and then the others.
pub fn identities(b: &mut Reader) -> (Option<Identity>, List<Identity>) {
    let mut all = b.blocks("identity", identity);
    match all.iter().position(|it| it.name.is_empty() || it.name == "default") {
        Some(index) => (Some(all.remove(index)), all.into_inner().into()),
        None => (None, all),
    }
}

pub fn identity(b: &mut Reader) -> Identity {
    Identity {
        name: b.get("name"),
        audience: b.get("aud"),
        extra_claims: b.get("extra_claims"),
        change_mode: b.get("change_mode"),
        change_signal: b.get("change_signal"),
        env: b.get("env"),
        file: b.get("file"),
        filepath: b.get("filepath"),
        service_name: b.get("service_name"),
        ttl: b.get("ttl"),
    }
}

/// Nomad's parser fills in some of this block's defaults itself, so they are filled in here too.
pub fn vault(b: &mut Reader) -> Vault {
    let mut it = Vault {
        policies: b.get("policies"),
        role: b.get("role"),
        namespace: b.get("namespace"),
        cluster: b.get("cluster"),
        env: b.get("env"),
        disable_file: b.get("disable_file"),
        change_mode: b.get("change_mode"),
        change_signal: b.get("change_signal"),
        allow_token_expiration: b.get("allow_token_expiration"),
    };
    it.env.get_or_insert(true);
    it.disable_file.get_or_insert(false);
    it.change_mode.get_or_insert(ChangeMode::Restart);
    it
}

/// In a group, and only there, Nomad takes the last of several `vault` blocks and ignores unknown
/// names in them.
pub fn group_vault(b: &mut Reader) -> Option<Vault> {
    let mut all = b.blocks("vault", |b| {
        b.only_warn_of_unknown_names();
        vault(b)
    });
    if all.len() > 1 {
        b.report(
            b.evaluator.warning(b.span_of("vault"), "this `vault` block overrides an earlier one"),
        );
    }
    all.pop()
}

pub fn consul(b: &mut Reader) -> Consul {
    Consul {
        namespace: b.get("namespace"),
        cluster: b.get("cluster"),
        partition: b.get("partition"),
    }
}

pub fn secret(b: &mut Reader) -> Secret {
    Secret {
        name: b.label(),
        provider: b.get("provider"),
        path: b.get("path"),
        config: b.config("config"),
        env: b.map("env"),
    }
}

/// The blocks that a job or group holds only to pass them on to its tasks.
pub struct Inherited {
    pub vault: Option<Vault>,
    pub secrets: List<Secret>,
}

impl Inherited {
    pub fn pass_to<'t>(&self, tasks: impl Iterator<Item = &'t mut Task>, b: &Reader) {
        let bytes = serde_json::to_vec(&(&self.vault, &self.secrets)).map_or(0, |json| json.len());
        for task in tasks.take_while(|_| b.evaluator.spend(bytes, b.location.head).is_ok()) {
            task.vault = task.vault.take().or_else(|| self.vault.clone().map(Box::new));
            task.secrets.extend_from_slice(&self.secrets);
        }
    }
}
