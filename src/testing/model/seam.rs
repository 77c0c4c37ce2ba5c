//! What lies under one run's client instead of a socket. It hands each request to the cluster's
//! routes, after the delay or the mishap that the run is to have.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use axum::body::Body;
use axum::response::IntoResponse;
use fastrand::Rng;
use http::{Method, StatusCode};
use parking_lot::Mutex;
use reqwest::ResponseBuilderExt;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::cluster::Cluster;
use super::observation::RunId;
use super::step::{Command, Mishap};
use super::trace;
use crate::api::client::Client;

const STALL: Duration = Duration::from_secs(3);
/// A run that sends this many requests in one instant would never let the clock move.
const REQUESTS_PER_INSTANT: u32 = 5000;

pub struct Seam {
    pub crashed: CancellationToken,
    pub interrupt: CancellationToken,
    cluster: Arc<Mutex<Cluster>>,
    run: RunId,
    mishap: Option<(Mishap, u8)>,
    traffic: Mutex<Traffic>,
}

struct Traffic {
    jitter: Option<Rng>,
    writes: usize,
    burst: (tokio::time::Instant, u32),
}

impl Seam {
    pub fn new(cluster: Arc<Mutex<Cluster>>, run: RunId, command: &Command) -> Arc<Self> {
        let jitter = command.jitter.map(|seed| Rng::with_seed(seed.into()));
        let traffic = Traffic { jitter, writes: 0, burst: (tokio::time::Instant::now(), 0) };
        let (crashed, interrupt) = Default::default();
        let (mishap, traffic) = (command.mishap, Mutex::new(traffic));
        Arc::new(Self { crashed, interrupt, cluster, run, mishap, traffic })
    }

    pub fn client(self: &Arc<Self>) -> Client {
        let seam = self.clone();
        Client::in_memory(Box::new(move |request| Box::pin(seam.clone().answer(request))))
    }

    /// The delay before a request arrives, and the mishap that it meets.
    fn fate(&self, request: &reqwest::Request) -> (Duration, Option<Mishap>) {
        let Traffic { jitter, writes, burst } = &mut *self.traffic.lock();
        let now = tokio::time::Instant::now();
        *burst = (now, if burst.0 == now { burst.1 + 1 } else { 0 });
        assert!(burst.1 < REQUESTS_PER_INSTANT, "a run spins on {}", request.url());
        // Tokio wakes blocking queries in a random order, so they must not draw from the seed.
        if request.url().query().is_some_and(|query| query.contains("&index=")) {
            return (Duration::ZERO, None);
        }
        // No step waits for its events, and they must not change what a seed's other requests meet.
        if request.url().path().starts_with("/v1/var/trueup/events/") {
            return (Duration::ZERO, None);
        }
        let is_write = request.method() != Method::GET
            && !["/plan", "/job-views"].iter().any(|it| request.url().path().ends_with(it));
        let mishap = self.mishap.filter(|it| is_write && usize::from(it.1) == *writes);
        *writes += usize::from(is_write);
        let delays: &[u64] = if is_write { &[1, 5, 40, 300] } else { &[0, 0, 0, 0, 1, 5, 40] };
        // Even a calm write takes a moment, so that the steps of one pass interleave.
        let delay = jitter.as_mut().map_or(is_write.into(), |rng| *rng.choice(delays).unwrap());
        (Duration::from_millis(delay), mishap.map(|it| it.0))
    }

    async fn answer(self: Arc<Self>, request: reqwest::Request) -> reqwest::Response {
        let (delay, mishap) = self.fate(&request);
        let delay = if mishap == Some(Mishap::Stall) { STALL } else { delay };
        if !delay.is_zero() {
            sleep(delay).await;
        }
        if self.crashed.is_cancelled() {
            return pending().await;
        }
        if let Some(mishap) = mishap {
            trace::line(|| format!("  run {}: {mishap:?} at {}", self.run, request.url().path()));
            self.cluster.lock().checker.befall(self.run, mishap);
        }
        let lost = || StatusCode::GATEWAY_TIMEOUT.into_response();
        let mut response = match mishap {
            Some(Mishap::CrashBefore | Mishap::LoseRequest) => lost(),
            _ => self.serve(&request).await,
        };
        match mishap {
            Some(Mishap::CrashBefore | Mishap::CrashAfter) => {
                self.crashed.cancel();
                return pending().await;
            }
            Some(Mishap::LoseReply) => response = lost(),
            Some(Mishap::Interrupt) => self.interrupt.cancel(),
            _ => {}
        }
        let (parts, body) = response.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        let response = http::Response::builder().status(parts.status).url(request.url().clone());
        let mut response = response.body(body).unwrap();
        *response.headers_mut() = parts.headers;
        response.into()
    }

    async fn serve(&self, request: &reqwest::Request) -> axum::response::Response {
        let url = request.url();
        if let Some(alloc) = url.path().strip_prefix("/v1/client/fs/logs/") {
            return self.cluster.lock().log_of(alloc).into_response();
        }
        let body = request.body().and_then(|it| it.as_bytes()).unwrap_or_default().to_vec();
        let sent = http::Request::builder().method(request.method());
        let sent = sent.uri(&url[url::Position::BeforePath..]).body(Body::from(body)).unwrap();
        let routes = self.cluster.lock().server.routes.clone();
        // The route must queue its write when it is first polled, so that it is known whose it is.
        let mut reply = pin!(tokio::task::unconstrained(routes.oneshot(sent)));
        poll_fn(|context| {
            loop {
                match reply.as_mut().poll(context) {
                    Poll::Pending if self.cluster.lock().apply_write_of(self.run) => {}
                    polled => return polled.map(|Ok(response)| response),
                }
            }
        })
        .await
    }
}
