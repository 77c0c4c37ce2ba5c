//! The settings for what tasks draw on outside the cluster: Consul, Vault and artifacts.

use std::path::PathBuf;

use super::block::{Block, Read};
use crate::model::Nanos;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExternalSettings {
    pub consul: Option<ConnectionSettings>,
    pub vault: Option<VaultSettings>,
    pub artifacts: ArtifactLimits,
}

#[derive(Clone, Default, PartialEq)]
pub struct ConnectionSettings {
    pub address: String,
    pub token: Option<String>,
    pub ca_file: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<[PathBuf; 2]>,
    pub skip_verify: bool,
}

/// Without the token.
impl std::fmt::Debug for ConnectionSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.address)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct VaultSettings {
    pub connection: ConnectionSettings,
    pub namespace: Option<String>,
    /// The token role under which a task's `policies` are granted.
    pub create_from_role: Option<String>,
    pub jwt_auth_backend_path: String,
    pub audience: String,
    /// How often a secret without a lease is read again.
    pub refresh_interval: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ArtifactLimits {
    pub download_bytes: u64,
    pub unpacked_bytes: u64,
    pub unpacked_files: u64,
    pub stall_timeout: Nanos,
    pub timeout: Nanos,
}

impl Default for ArtifactLimits {
    fn default() -> Self {
        Self {
            download_bytes: 100 << 30,
            unpacked_bytes: 100 << 30,
            unpacked_files: 100_000,
            // As for pulling an image.
            stall_timeout: Nanos::from_mins(2),
            timeout: Nanos::from_mins(5),
        }
    }
}

impl ExternalSettings {
    pub(super) fn read(top: &mut Block) -> Read<Self> {
        Ok(Self {
            consul: consul(top.block("consul")?)?,
            vault: vault(top.block("vault")?)?,
            artifacts: artifacts(top.block("artifact")?)?,
        })
    }
}

fn duration(block: &mut Block, name: &'static str) -> Read<Option<Nanos>> {
    block.value(name, "a duration, such as \"30s\"", |it| *it > Nanos::ZERO)
}

/// `None` for a block that sets nothing.
fn connection(
    block: &mut Block,
    scheme: &str,
    skip_verify: bool,
) -> Read<Option<ConnectionSettings>> {
    let address = block.text("address")?;
    let token = block.text("token")?;
    let ca_file = block.text("ca_file")?.map(PathBuf::from);
    let identity = match (block.text("cert_file")?, block.text("key_file")?) {
        (Some(certificate), Some(key)) => Some([certificate.into(), key.into()]),
        (None, None) => None,
        _ => return Err(block.error("cert_file", "`cert_file` and `key_file` go together")),
    };
    let Some(address) = address else {
        return match token.is_some() || ca_file.is_some() || identity.is_some() {
            true => Err(block.error("", "`address` is required: no address is assumed")),
            false => Ok(None),
        };
    };
    let address = if address.contains("://") { address } else { format!("{scheme}://{address}") };
    let is_fit = |url: url::Url| {
        ["http", "https"].contains(&url.scheme())
            && url.password().is_none()
            && url.query().is_none()
    };
    if !address.parse().is_ok_and(is_fit) {
        return Err(block.error("address", "`address` must be HOST:PORT, or an http or https URL"));
    }
    let address = address.trim_end_matches('/').to_owned();
    Ok(Some(ConnectionSettings { address, token, ca_file, identity, skip_verify }))
}

fn consul(mut block: Block) -> Read<Option<ConnectionSettings>> {
    let scheme = if block.flag("ssl")? == Some(true) { "https" } else { "http" };
    let skip_verify = block.flag("verify_ssl")? == Some(false);
    let connection = connection(&mut block, scheme, skip_verify)?;
    block.finish().and(Ok(connection))
}

fn vault(mut block: Block) -> Read<Option<VaultSettings>> {
    let (enabled, skip_verify) = (block.flag("enabled")?, block.flag("tls_skip_verify")?);
    let connection = connection(&mut block, "https", skip_verify == Some(true))?;
    if enabled == Some(true) && connection.is_none() {
        return Err(block.error("", "`address` is required: no address is assumed"));
    }
    let is_set = connection.is_some() && enabled != Some(false);
    let settings = VaultSettings {
        connection: connection.unwrap_or_default(),
        namespace: block.text("namespace")?,
        create_from_role: block.text("create_from_role")?,
        jwt_auth_backend_path: block.text("jwt_auth_backend_path")?.unwrap_or("jwt-nomad".into()),
        audience: block.text("audience")?.unwrap_or("vault.io".into()),
        refresh_interval: duration(&mut block, "refresh_interval")?.unwrap_or(Nanos::from_mins(5)),
    };
    block.finish().and(Ok(is_set.then_some(settings)))
}

/// Bytes, written as "512KiB" or "10GB".
struct Size(u64);

impl std::str::FromStr for Size {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = unit.to_lowercase();
        let prefix = unit.trim_end_matches('b');
        let base: u64 = if prefix.ends_with('i') { 1024 } else { 1000 };
        let power =
            ["", "k", "m", "g", "t"].iter().position(|it| *it == prefix.trim_end_matches('i'));
        let number: u64 = number.trim().parse().map_err(drop)?;
        number.checked_mul(base.pow(power.ok_or(())? as u32)).map(Self).ok_or(())
    }
}

fn artifacts(mut block: Block) -> Read<ArtifactLimits> {
    let default = ArtifactLimits::default();
    let mut size = |name| {
        let size = block.value(name, "a size, such as \"10GB\"", |size: &Size| size.0 > 0)?;
        Ok(size.map(|size| size.0))
    };
    let limits = ArtifactLimits {
        download_bytes: size("http_max_size")?.unwrap_or(default.download_bytes),
        unpacked_bytes: size("decompression_size_limit")?.unwrap_or(default.unpacked_bytes),
        unpacked_files: block
            .value("decompression_file_count_limit", "a number above 0", |count| *count > 0)?
            .unwrap_or(default.unpacked_files),
        stall_timeout: duration(&mut block, "stall_timeout")?.unwrap_or(default.stall_timeout),
        timeout: duration(&mut block, "timeout")?.unwrap_or(default.timeout),
    };
    block.finish().and(Ok(limits))
}
