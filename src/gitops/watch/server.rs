//! The watcher's two optional HTTP servers: one for a git host's webhook, and one for monitoring.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::{constant_time, hmac};
use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::routing::{get, post};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::StreamExt;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use prometheus_client::encoding::prometheus_text;
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore};

use super::metrics::Metrics;
use crate::gitops::reconcile::Events;

/// This is the size of GitHub's largest deliveries. The body is only hashed, and never kept.
const MAX_DELIVERY_BYTES: usize = 25 << 20;
const MAX_CONNECTIONS: usize = 64;
const MAX_ENDLESS_CONNECTIONS: usize = 512;
const MAX_DELIVERY_AGE: Duration = Duration::from_secs(300);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const DELAY_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);
const SIGNATURE_HEADERS: [&str; 3] =
    ["x-hub-signature-256", "x-gitea-signature", "x-forgejo-signature"];

#[derive(Clone, Copy)]
pub enum Replies {
    /// A connection that takes long is cut.
    Short,
    /// A page keeps its connection for as long as it is open.
    Endless,
}

/// Serves the routes in the background.
pub fn serve(listener: TcpListener, routes: Router, replies: Replies) {
    let (most, limit) = match replies {
        Replies::Short => (MAX_CONNECTIONS, REQUEST_TIMEOUT),
        Replies::Endless => (MAX_ENDLESS_CONNECTIONS, Duration::MAX),
    };
    let permits = Arc::new(Semaphore::new(most));
    tokio::spawn(async move {
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(DELAY_AFTER_FAILED_ACCEPT).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            let exchange = hyper::server::conn::http1::Builder::new()
                .keep_alive(false)
                .timer(TokioTimer::new())
                .header_read_timeout(REQUEST_TIMEOUT)
                .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
            tokio::spawn(async move {
                let _ = tokio::time::timeout(limit, exchange).await;
                drop(permit);
            });
        }
    });
}

pub fn monitoring(metrics: Arc<Metrics>) -> Router {
    let for_health = metrics.clone();
    let health = async move || match for_health.health() {
        Ok(state) => (StatusCode::OK, format!("{state}\n")),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    };
    let scrape =
        async move || ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], metrics.encode());
    Router::new().route("/health", get(health)).route("/metrics", get(scrape))
}

/// A delivery only triggers a fetch, so nothing in its body is parsed or trusted.
pub fn webhook(secret: String, reload: Arc<Notify>, events: Events) -> Router {
    let deliver = move |headers: HeaderMap, body: Body| async move {
        match verify(secret.as_bytes(), &headers, body).await {
            Ok(()) => {
                events.info("reading the source, because of a webhook delivery");
                reload.notify_one();
                (StatusCode::ACCEPTED, "the source is being read\n")
            }
            Err(refusal) => refusal,
        }
    };
    Router::new().fallback(post(deliver))
}

/// For the Standard Webhooks signature that GitLab sends, which also covers the delivery's id and time.
fn standard_signer(secret: &[u8], headers: &HeaderMap) -> Option<hmac::Context> {
    let key = BASE64_STANDARD.decode(secret.strip_prefix(b"whsec_")?).ok()?;
    let [id, time] =
        ["webhook-id", "webhook-timestamp"].map(|name| headers.get(name)?.to_str().ok());
    let age = jiff::Timestamp::now().as_second().abs_diff(time?.parse().ok()?);
    let mut signer = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, &key));
    signer.update(format!("{}.{}.", id?, time?).as_bytes());
    (age <= MAX_DELIVERY_AGE.as_secs()).then_some(signer)
}

async fn verify(
    secret: &[u8],
    headers: &HeaderMap,
    body: Body,
) -> Result<(), (StatusCode, &'static str)> {
    let mut signer = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, secret));
    let mut standard = standard_signer(secret, headers);
    let (mut chunks, mut size) = (body.into_data_stream(), 0);
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| (StatusCode::BAD_REQUEST, "the body was cut short\n"))?;
        size += chunk.len();
        if size > MAX_DELIVERY_BYTES {
            return Err((StatusCode::PAYLOAD_TOO_LARGE, "a delivery has at most 25 MiB\n"));
        }
        signer.update(&chunk);
        standard.iter_mut().for_each(|it| it.update(&chunk));
    }
    let is_same =
        |given: &[u8], right: &[u8]| constant_time::verify_slices_are_equal(given, right).is_ok();
    let signature = signer.sign();
    let mut given = SIGNATURE_HEADERS.iter().filter_map(|name| headers.get(*name)?.to_str().ok());
    let is_signed = given.any(|text| {
        hex::decode(text.trim_start_matches("sha256="))
            .is_ok_and(|it| is_same(&it, signature.as_ref()))
    });
    let is_signed = is_signed
        || standard.map(hmac::Context::sign).is_some_and(|right| {
            let listed = headers
                .get("webhook-signature")
                .and_then(|it| it.to_str().ok())
                .unwrap_or_default();
            let mut given = listed
                .split(' ')
                .filter_map(|it| BASE64_STANDARD.decode(it.strip_prefix("v1,")?).ok());
            given.any(|it| is_same(&it, right.as_ref()))
        });
    // Before version 19, GitLab sends the secret itself.
    let has_token = headers.get("x-gitlab-token").is_some_and(|it| is_same(it.as_bytes(), secret));
    (is_signed || has_token)
        .then_some(())
        .ok_or((StatusCode::UNAUTHORIZED, "the signature is missing or wrong\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_standard_signature_must_be_fresh_and_cover_the_body() {
        let is_accepted = async |age: i64, body: &'static str| {
            let time = jiff::Timestamp::now().as_second() - age;
            let signed = hmac::sign(
                &hmac::Key::new(hmac::HMAC_SHA256, b"key"),
                format!("7.{time}.push").as_bytes(),
            );
            let signatures = format!("v1,b2xk v1,{}", BASE64_STANDARD.encode(signed));
            let headers = [
                ("webhook-id", "7".into()),
                ("webhook-timestamp", time.to_string()),
                ("webhook-signature", signatures),
            ];
            let headers =
                headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            verify(b"whsec_a2V5", &HeaderMap::from_iter(headers), body.into()).await.is_ok()
        };
        assert!(is_accepted(0, "push").await);
        assert!(!is_accepted(0, "other").await);
        assert!(!is_accepted(600, "push").await);
    }
}
