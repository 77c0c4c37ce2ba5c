//! The stored login that an engine gets for a pull.

use std::path::PathBuf;

use bollard::auth::DockerCredentials;

use super::endpoint::runtime_folder;
use super::settings::{EngineKind, EngineSettings};
use crate::host::{LoginStores, RegistryLogin, registry_login};

/// Returns `None` if the image is to be pulled anonymously.
pub async fn stored_credentials(
    kind: EngineKind,
    settings: &EngineSettings,
    image: &str,
) -> Result<Option<DockerCredentials>, String> {
    let stores = LoginStores {
        files: settings.auth_file.clone().map_or_else(|| usual_files(kind), |it| vec![it]),
        files_must_exist: settings.auth_file.is_some(),
        helper: settings.auth_helper.clone(),
    };
    let warn = |why: &str| tracing::warn!("pulling {image} without the credential helper: {why}");
    Ok(registry_login(&stores, image, warn).await?.map(|login| {
        let RegistryLogin {
            username, password, serveraddress, identitytoken, registrytoken, ..
        } = login;
        DockerCredentials {
            username,
            password,
            serveraddress,
            identitytoken,
            registrytoken,
            ..Default::default()
        }
    }))
}

/// In the order in which the engine's own CLI looks.
fn usual_files(kind: EngineKind) -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let in_home = |name| Some(std::env::home_dir()?.join(name));
    let docker = LoginStores::docker_file();
    if kind == EngineKind::Docker {
        return Vec::from_iter(docker);
    }
    let podman = [
        variable("REGISTRY_AUTH_FILE"),
        Some(runtime_folder().join("containers/auth.json")),
        Some(format!("/run/containers/{}/auth.json", rustix::process::geteuid().as_raw()).into()),
        variable("XDG_CONFIG_HOME")
            .or(in_home(".config"))
            .map(|it| it.join("containers/auth.json")),
    ];
    podman.into_iter().chain([docker]).flatten().collect()
}
