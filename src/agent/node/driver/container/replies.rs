//! Reads the replies in which an engine names a state that the client library does not know, as Podman does for
//! a health check that is `stopped` or `reset`.

use bollard::Docker;
use bollard::errors::Error;
use bollard::models::{ContainerInspectResponse, ContainerStateStatusEnum, ContainerSummary};
use bollard::query_parameters::ListContainersOptions;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub async fn inspect(client: &Docker, name: &str) -> Result<ContainerInspectResponse, Error> {
    let reply = client.inspect_container(name, None).await;
    reply.or_else(|error| {
        decode_again(error, |it| it.get_mut("State").into_iter().for_each(drop_unknown_states))
    })
}

pub async fn list(
    client: &Docker,
    options: ListContainersOptions,
) -> Result<Vec<ContainerSummary>, Error> {
    let reply = client.list_containers(Some(options)).await;
    reply.or_else(|error| {
        decode_again(error, |it| {
            it.as_array_mut().into_iter().flatten().for_each(drop_unknown_states)
        })
    })
}

fn decode_again<T: DeserializeOwned>(error: Error, mend: impl Fn(&mut Value)) -> Result<T, Error> {
    let Error::JsonDataError { contents, .. } = &error else { return Err(error) };
    let Ok(mut reply) = serde_json::from_str(contents) else { return Err(error) };
    mend(&mut reply);
    serde_json::from_value(reply).map_err(|_| error)
}

/// Health is never read, and an unknown state is not `running`.
fn drop_unknown_states(container: &mut Value) {
    let Some(fields) = container.as_object_mut() else { return };
    let is_known =
        |state: &Value| serde_json::from_value::<ContainerStateStatusEnum>(state.clone()).is_ok();
    fields.retain(|name, value| {
        name != "Health" && (!matches!(&**name, "State" | "Status") || is_known(value))
    });
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn the_states_of_podman_5_are_read() {
        let health = json!({"Status": "stopped"});
        let one = json!({"State": {"Status": "exited", "ExitCode": 3, "Health": health}});
        let all = json!([{"Id": "a", "State": "initialized"}, {"Id": "b", "State": "running", "Health": health}]);
        let engine = axum::Router::new()
            .route("/containers/web/json", get(async move || axum::Json(one)))
            .route("/containers/json", get(async move || axum::Json(all)));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client =
            Docker::connect_with_host(&format!("tcp://{}", listener.local_addr().unwrap()))
                .unwrap();
        tokio::spawn(async { axum::serve(listener, engine).await });

        assert_eq!(inspect(&client, "web").await.unwrap().state.unwrap().exit_code, Some(3));
        let listed = list(&client, ListContainersOptions::default()).await.unwrap();
        assert_eq!(Vec::from_iter(listed.iter().map(|it| it.state.is_some())), [false, true]);
    }
}
