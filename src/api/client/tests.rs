//! Tests of the client against a mock server, for responses that a healthy cluster does not give.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::extract::RawQuery;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};

use super::{Client, ClientError, RemoteConfig};
use crate::api::NEXT_PAGE_HEADER;
use crate::model::JobKey;

/// `answer` is given the number of the request, its query and its headers.
async fn client_of(
    remote: RemoteConfig,
    answer: fn(usize, &str, &HeaderMap) -> Response,
) -> Client {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let count = Arc::new(AtomicUsize::new(0));
    let handler = move |RawQuery(query): RawQuery, headers: HeaderMap| {
        std::future::ready(answer(
            count.fetch_add(1, Ordering::Relaxed),
            &query.unwrap_or_default(),
            &headers,
        ))
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
    Client::on_network(&RemoteConfig { address, ..remote }, "it").unwrap()
}

fn page(id: &str, next: &'static str) -> Response {
    ([(NEXT_PAGE_HEADER, next)], format!(r#"[{{"ID": "{id}"}}]"#)).into_response()
}

#[tokio::test]
async fn pages_are_followed_through_an_election_and_the_connection_limit() {
    let answer = |nth, query: &str, _: &HeaderMap| match (nth, query) {
        (0, "namespace=*") => page("a", "default.b"),
        (1, _) => (StatusCode::INTERNAL_SERVER_ERROR, "No cluster leader").into_response(),
        (2, _) => StatusCode::TOO_MANY_REQUESTS.into_response(),
        (3, "namespace=*&next_token=default.b") => page("b", ""),
        _ => StatusCode::IM_A_TEAPOT.into_response(),
    };
    let jobs = client_of(RemoteConfig::default(), answer).await.jobs().await.unwrap();
    assert_eq!(Vec::from_iter(jobs.iter().map(|job| &job.id)), ["a", "b"]);
}

#[tokio::test]
async fn pages_that_go_in_a_circle_are_an_error() {
    let client = client_of(RemoteConfig::default(), |_, _, _| page("a", "default.a")).await;
    assert!(client.jobs().await.unwrap_err().to_string().contains("circle"));
}

#[tokio::test]
async fn credentials_are_sent_and_follow_no_redirect() {
    let remote = RemoteConfig {
        token: Some("secret".into()),
        basic_auth: Some("a:b".into()),
        ..RemoteConfig::default()
    };
    let answer = |nth, _: &str, headers: &HeaderMap| match nth == 0
        && headers["x-nomad-token"] == "secret"
        && headers["authorization"] == "Basic YTpi"
    {
        true => axum::response::Redirect::temporary("/elsewhere").into_response(),
        false => page("a", ""),
    };
    assert!(client_of(remote, answer).await.jobs().await.unwrap_err().to_string().contains("307"));
}

#[tokio::test]
async fn a_read_is_repeated_when_its_connection_is_dropped_and_a_write_is_not() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        for answers in [false, true, false, true] {
            let (mut connection, _) = listener.accept().await.unwrap();
            assert_ne!(connection.read(&mut [0; 4096]).await.unwrap(), 0);
            if answers {
                let reply = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\n[]";
                connection.write_all(reply).await.unwrap();
            }
        }
    });
    let client =
        Client::on_network(&RemoteConfig { address, ..RemoteConfig::default() }, "it").unwrap();
    assert!(client.jobs().await.unwrap().is_empty());
    let stopped = client.stop(&JobKey::new("default", "web")).await;
    assert!(matches!(stopped, Err(ClientError::Unreachable { .. })), "{stopped:?}");
}
