//! Registry credentials from Docker's `config.json`, Podman's `auth.json`, and from credential helpers.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use super::text_file::read_text;
use crate::model::{ImageRef, null_as_default};

/// The key under which `docker login` stores the credentials for Docker Hub.
const HUB_KEY: &str = "https://index.docker.io/v1/";
const HELPER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ConfigFile {
    #[serde(deserialize_with = "null_as_default")]
    auths: BTreeMap<String, Option<RegistryLogin>>,
    #[serde(deserialize_with = "null_as_default")]
    cred_helpers: BTreeMap<String, String>,
    creds_store: Option<String>,
}

/// A login, with the names that the files and Docker's API have for its parts.
#[derive(Default, Deserialize)]
pub struct RegistryLogin {
    pub username: Option<String>,
    pub password: Option<String>,
    auth: Option<String>,
    pub serveraddress: Option<String>,
    pub identitytoken: Option<String>,
    pub registrytoken: Option<String>,
}

/// Where logins are looked for.
pub struct LoginStores {
    /// The first that names the registry counts.
    pub files: Vec<PathBuf>,
    pub files_must_exist: bool,
    /// The credential helper for the registries that have none in the file.
    pub helper: Option<String>,
}

impl LoginStores {
    pub fn docker_file() -> Option<PathBuf> {
        let named =
            std::env::var_os("DOCKER_CONFIG").filter(|it| !it.is_empty()).map(PathBuf::from);
        named
            .or_else(|| Some(std::env::home_dir()?.join(".docker")))
            .map(|it| it.join("config.json"))
    }
}

/// Returns `None` if the image is to be read without a login. `warn` is told of a helper that has failed, if
/// it can be done without.
pub async fn registry_login(
    stores: &LoginStores,
    image: &str,
    warn: impl Fn(&str),
) -> Result<Option<RegistryLogin>, String> {
    let registry = registry_of(image);
    let mut file = ConfigFile::default();
    for path in &stores.files {
        file = read_config(path, stores.files_must_exist)?;
        if file
            .auths
            .keys()
            .chain(file.cred_helpers.keys())
            .any(|key| closeness(key, image).is_some())
        {
            break;
        }
    }
    // An empty name says that this registry's login is in the file.
    let named = file.cred_helpers.iter().find(|(key, _)| host_of(key) == registry).map(|it| it.1);
    if let Some(helper) = named.filter(|it| !it.is_empty()) {
        return run_helper(helper, registry).await;
    }
    let entries = file.auths.into_iter().filter(|it| host_of(&it.0) == registry);
    let entry = entries.max_by_key(|it| closeness(&it.0, image));
    let has_logged_in = entry.is_some();
    let in_file = entry.and_then(|(_, entry)| decode(entry?, registry));
    // As in Docker, the file's store comes before a login that was left in the file.
    let store = file.creds_store.filter(|_| named.is_none());
    let own = stores.helper.clone();
    let helper = if in_file.is_some() && own.is_some() { None } else { own.or(store) };
    let Some(helper) = helper.filter(|it| !it.is_empty()) else { return Ok(in_file) };
    // This helper is asked about public registries too, so its failure must not stop a pull that can do without it.
    match run_helper(&helper, registry).await {
        Err(why) if !has_logged_in || in_file.is_some() => {
            warn(&why);
            Ok(in_file)
        }
        found => Ok(found?.or(in_file)),
    }
}

fn read_config(path: &std::path::Path, must_exist: bool) -> Result<ConfigFile, String> {
    match read_text(path) {
        Ok(text) if text.trim().is_empty() => Ok(ConfigFile::default()),
        // serde's own message might quote a password.
        Ok(text) => serde_json::from_str(&text)
            .map_err(|error| format!("{} is not valid at line {}", path.display(), error.line())),
        Err(_) if !must_exist => Ok(ConfigFile::default()),
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}

/// How closely a login fits an image, if it does. Podman can have one for each folder of a registry.
fn closeness(key: &str, image: &str) -> Option<usize> {
    let folder = key
        .split_once('/')
        .filter(|_| !key.contains("://"))
        .map_or("", |it| it.1.trim_end_matches('/'));
    let path = image
        .split_once('/')
        .filter(|_| ImageRef::parse(image).registry.is_some())
        .map_or(image, |it| it.1);
    let is_inside = folder.is_empty()
        || path.strip_prefix(folder).is_some_and(|it| it.starts_with(['/', ':', '@']));
    (host_of(key) == registry_of(image) && is_inside).then_some(folder.len())
}

/// Returns the host of the registry that serves `image`.
fn registry_of(image: &str) -> &str {
    ImageRef::parse(image).host()
}

/// Returns the host in an address or URL. All of Docker Hub's names map to one.
fn host_of(address: &str) -> &str {
    let address = address.split_once("://").map_or(address, |(_, rest)| rest);
    ImageRef::canonical_host(address.split('/').next().unwrap_or(address))
}

fn server_address(registry: &str) -> &str {
    if registry == ImageRef::HUB { HUB_KEY } else { registry }
}

fn decode(mut entry: RegistryLogin, registry: &str) -> Option<RegistryLogin> {
    let pair =
        entry.auth.take().and_then(|auth| String::from_utf8(STANDARD.decode(auth).ok()?).ok());
    if let Some((username, password)) = pair.as_ref().and_then(|pair| pair.split_once(':')) {
        (entry.username, entry.password) = (Some(username.into()), Some(password.into()));
    }
    entry.serveraddress = Some(server_address(registry).into());
    let logins = [&entry.username, &entry.identitytoken, &entry.registrytoken];
    logins.iter().any(|it| it.is_some()).then_some(entry)
}

async fn run_helper(helper: &str, registry: &str) -> Result<Option<RegistryLogin>, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct HelperReply {
        username: String,
        secret: String,
    }

    let program = format!("docker-credential-{helper}");
    let ask = async {
        let mut command = tokio::process::Command::new(&program);
        command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // A helper that exits without reading says why in its output.
            let _ = stdin.write_all(server_address(registry).as_bytes()).await;
        }
        child.wait_with_output().await
    };
    let output = tokio::time::timeout(HELPER_TIMEOUT, ask)
        .await
        .unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    let output = output.map_err(|error| format!("cannot run {program}: {error}"))?;
    if !output.status.success() {
        let printed =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let first_line = printed.trim().lines().next().unwrap_or_default();
        let failed = format!("{program} failed for {registry}: {first_line}");
        return if printed.contains("credentials not found") { Ok(None) } else { Err(failed) };
    }
    let reply: HelperReply = serde_json::from_slice(&output.stdout)
        .map_err(|_| format!("{program} did not answer with a Username and a Secret"))?;
    let serveraddress = Some(server_address(registry).to_owned());
    let mut credentials = RegistryLogin { serveraddress, ..Default::default() };
    match reply.username.as_str() {
        "<token>" => credentials.identitytoken = Some(reply.secret),
        _ => {
            (credentials.username, credentials.password) =
                (Some(reply.username), Some(reply.secret))
        }
    }
    Ok(Some(credentials))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_and_logins_meet_at_the_registrys_host() {
        assert_eq!(registry_of("redis:7"), host_of(HUB_KEY));
        assert_eq!(registry_of("docker.io/library/redis:7"), registry_of("someone/app:1"));
        assert_eq!(registry_of("localhost:5000/a/b:1"), host_of("http://localhost:5000/v2/"));
        assert_ne!(registry_of("registry.example/a:1"), host_of("registry.example.org"));
    }

    #[test]
    fn every_form_of_name_leads_to_its_registry() {
        let digest = format!("sha256:{}", "ab".repeat(32));
        for (image, registry) in [
            ("index.docker.io/a/b:1", ImageRef::HUB),
            ("registry-1.docker.io/a/b:1", ImageRef::HUB),
            (digest.as_str(), ImageRef::HUB),
            ("localhost/a:1", "localhost"),
            ("10.0.0.1:5000/a:1", "10.0.0.1:5000"),
            ("[::1]:5000/a:1", "[::1]:5000"),
            (format!("registry.example/a:1@{digest}").as_str(), "registry.example"),
        ] {
            assert_eq!(registry_of(image), registry, "{image}");
        }
    }

    #[test]
    fn the_login_for_the_nearest_folder_is_the_closest() {
        let rank = |key| closeness(key, "reg.test/shop/web:1");
        assert_eq!(
            ["https://reg.test/v1/", "reg.test/shop", "reg.test/shop/web"].map(rank),
            [0, 4, 8].map(Some)
        );
        assert_eq!(["reg.test/sho", "other.test"].map(rank), [None, None]);
    }
}
