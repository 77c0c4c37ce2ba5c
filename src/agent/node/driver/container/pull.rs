//! Image pulls. Tasks that need the same image share one pull, and a pull that stalls is given up.
//!
//! The engine has no timeout of its own, and its "Retrying" messages look like activity. So only
//! bytes that have not been seen before count as progress.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bollard::Docker;
use bollard::auth::DockerCredentials;
use bollard::errors::Error;
use bollard::models::CreateImageInfo;
use bollard::query_parameters::CreateImageOptions;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::error::{explain, status_of};
use crate::agent::node::driver::{permanent, transient};
use crate::agent::node::lifecycle::StartFailure;
use crate::api::PullProgress;
use crate::model::{AllocId, Nanos};

/// Phrases by which a registry or the engine reports a permanent failure.
const PERMANENT_SIGNS: [&str; 17] = [
    "manifest unknown",
    "name unknown",
    "no matching manifest",
    "repository does not exist",
    "denied: ",
    "access denied",
    "unauthorized",
    "no basic auth credentials",
    "invalid reference format",
    // Docker with the containerd store
    "error from registry: denied",
    "403 forbidden",
    "no match for platform",
    // Podman
    "access to the resource is denied",
    "invalid username/password",
    "no image found in",
    "short-name",
    "status 403",
];

fn is_permanent(reason: &str) -> bool {
    let reason = reason.to_lowercase();
    // The containerd store says "not found" of a layer too, which a registry may have again in a moment.
    let lacks_tag =
        reason.contains("failed to resolve reference") && reason.ends_with(": not found");
    lacks_tag || !is_rate_limit(&reason) && PERMANENT_SIGNS.iter().any(|it| reason.contains(it))
}

pub fn is_rate_limit(reason: &str) -> bool {
    let reason = reason.to_lowercase();
    ["toomanyrequests", "too many requests", "pull rate limit"].iter().any(|it| reason.contains(it))
}

#[derive(Clone)]
pub struct PullRequest {
    /// The name must have a tag or a digest, or the engine would pull every tag.
    pub image: String,
    pub credentials: Option<DockerCredentials>,
    pub endpoint: String,
    pub stall_limit: Nanos,
}

/// The pulls that are in progress on one engine.
#[derive(Default)]
pub struct Pulls(Mutex<Vec<Weak<Pull>>>);

struct Pull {
    request: PullRequest,
    layers: Mutex<Layers>,
    waiters: Mutex<Vec<AllocId>>,
    /// Notified when another pull has stalled on a layer that this one shares.
    stalled_elsewhere: Notify,
    result: watch::Sender<Option<Result<(), StartFailure>>>,
    abandoned: Notify,
}

/// One task's interest in a pull. The pull is cancelled when its last waiter is dropped.
pub struct PullWaiter {
    pull: Arc<Pull>,
    alloc: AllocId,
}

impl Pulls {
    fn live(&self) -> Vec<Arc<Pull>> {
        self.0.lock().iter().filter_map(Weak::upgrade).filter(|pull| pull.is_live()).collect()
    }

    pub fn progress(&self) -> Vec<PullProgress> {
        let progress = |pull: Arc<Pull>| {
            let (bytes, total_bytes) = pull.layers.lock().totals();
            let allocations =
                BTreeSet::from_iter(pull.waiters.lock().clone()).into_iter().collect();
            PullProgress { image: pull.request.image.clone(), allocations, bytes, total_bytes }
        };
        self.live().into_iter().map(progress).collect()
    }

    /// Joins the pull of the same image with the same credentials, or starts a new one.
    pub fn join(
        self: &Arc<Self>,
        client: Docker,
        request: PullRequest,
        alloc: &AllocId,
    ) -> PullWaiter {
        let mut pulls = self.0.lock();
        pulls.retain(|pull| pull.strong_count() > 0);
        for pull in pulls.iter().filter_map(Weak::upgrade) {
            let (theirs, mut waiters) = (&pull.request, pull.waiters.lock());
            let is_same =
                (&theirs.image, &theirs.credentials) == (&request.image, &request.credentials);
            if is_same && !waiters.is_empty() && pull.result.borrow().is_none() {
                waiters.push(alloc.clone());
                return PullWaiter { pull: pull.clone(), alloc: alloc.clone() };
            }
        }
        let pull = Arc::new(Pull {
            request,
            layers: Mutex::default(),
            waiters: Mutex::new(vec![alloc.clone()]),
            stalled_elsewhere: Notify::new(),
            result: watch::Sender::new(None),
            abandoned: Notify::new(),
        });
        pulls.push(Arc::downgrade(&pull));
        let (all, own) = (self.clone(), pull.clone());
        let work = tokio::spawn(async move {
            tokio::select! {
                result = own.run(client, &all) => result,
                () = own.abandoned.notified() => Ok(()),
            }
        });
        // The result is published only after the stream has been dropped. Otherwise a retry would
        // join the old download.
        let own = pull.clone();
        tokio::spawn(async move {
            let result = work.await.unwrap_or_else(|panic| Err(transient(panic.to_string())));
            own.result.send_replace(Some(result));
        });
        PullWaiter { pull, alloc: alloc.clone() }
    }
}

impl PullWaiter {
    pub async fn wait(&self, limit: Nanos) -> Result<(), StartFailure> {
        let mut results = self.pull.result.subscribe();
        let result = tokio::time::timeout(limit.to_std(), results.wait_for(Option::is_some)).await;
        result.ok().and_then(|result| result.ok()?.clone()).unwrap_or_else(|| {
            Err(self.pull.timeout_failure(&format!("not done within image_pull_timeout, {limit}")))
        })
    }
}

impl Drop for PullWaiter {
    fn drop(&mut self) {
        let mut waiters = self.pull.waiters.lock();
        if let Some(index) = waiters.iter().position(|alloc| *alloc == self.alloc) {
            waiters.swap_remove(index);
        }
        if waiters.is_empty() {
            self.pull.abandoned.notify_one();
        }
    }
}

impl Pull {
    fn is_live(&self) -> bool {
        !self.waiters.lock().is_empty() && self.result.borrow().is_none()
    }

    async fn run(&self, client: Docker, all: &Pulls) -> Result<(), StartFailure> {
        let PullRequest { image, credentials, stall_limit, .. } = &self.request;
        let options = CreateImageOptions { from_image: Some(image.clone()), ..Default::default() };
        let client = client.with_timeout(Duration::from_secs(u32::MAX.into()));
        let mut messages = client.create_image(Some(options), None, credentials.clone());
        let mut deadline = Instant::now() + stall_limit.to_std();
        loop {
            let advanced = tokio::select! {
                message = messages.next() => match message {
                    Some(Ok(message)) => self.layers.lock().apply(message),
                    Some(Err(error)) => return Err(self.failure(&error)),
                    None => return Ok(()),
                },
                () = self.stalled_elsewhere.notified() => break,
                // The engine downloads only a few layers at a time across all of its clients, so a
                // pull that is queued has not stalled. Docker 29 does not say that a layer is queued.
                () = tokio::time::sleep_until(deadline) => {
                    let is_behind_another = || all.live().iter().any(|it| it.layers.lock().has_advanced_within(stall_limit.to_std()));
                    let (is_busy, has_begun) = { let layers = self.layers.lock(); (layers.are_queued_or_unpacking(), layers.has_begun_one()) };
                    if !is_busy && (has_begun || !is_behind_another()) {
                        break;
                    }
                    true
                }
            };
            if advanced {
                deadline = Instant::now() + stall_limit.to_std();
            }
        }
        // The engine keeps a stalled download for as long as any pull wants that layer, so the
        // pulls that share it are ended too.
        let stalled = self.layers.lock().downloading();
        for other in all.live() {
            if !other.layers.lock().downloading().is_disjoint(&stalled) {
                other.stalled_elsewhere.notify_one();
            }
        }
        Err(self.timeout_failure(&format!("no new bytes for {stall_limit}")))
    }

    fn failure(&self, error: &Error) -> StartFailure {
        let reason = explain(&self.request.endpoint, error);
        let message = format!("cannot pull {}: {reason}", self.request.image);
        if status_of(error) == Some(400) || is_permanent(&reason) {
            permanent(message)
        } else {
            transient(message)
        }
    }

    fn timeout_failure(&self, why: &str) -> StartFailure {
        let layers = self.layers.lock();
        let mut message = format!("cannot pull {}: {why}", self.request.image);
        match layers.totals() {
            _ if layers.by_id.is_empty() => message += "; the registry has not sent the manifest",
            (bytes, Some(total)) => message += &format!("; stopped at {bytes} of {total} bytes"),
            _ => {}
        }
        if layers.by_id.values().any(|layer| layer.stage == LayerStage::Retrying) {
            message += "; the registry fails to serve a layer, which the engine keeps retrying";
        }
        transient(message)
    }
}

#[derive(Default)]
struct Layers {
    by_id: BTreeMap<String, Layer>,
    /// When bytes last arrived.
    downloaded_at: Option<Instant>,
}

#[derive(Default)]
struct Layer {
    stage: LayerStage,
    downloaded: u64,
    extracted: u64,
    size: Option<u64>,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum LayerStage {
    Queued,
    #[default]
    Downloading,
    Retrying,
    Downloaded,
    Complete,
}

impl Layers {
    /// Applies a progress message. Returns whether the pull has got further than ever before.
    fn apply(&mut self, message: CreateImageInfo) -> bool {
        let status = message.status.unwrap_or_default();
        let stage = match status.as_str() {
            "Waiting" => LayerStage::Queued,
            "Pulling fs layer" | "Downloading" => LayerStage::Downloading,
            "Verifying Checksum" | "Download complete" | "Extracting" => LayerStage::Downloaded,
            "Pull complete" | "Already exists" => LayerStage::Complete,
            _ if status.starts_with("Retrying") => LayerStage::Retrying,
            _ => return false,
        };
        let Some(id) = message.id else { return false };
        let is_new = !self.by_id.contains_key(&id);
        let layer = self.by_id.entry(id).or_default();
        let before = (layer.downloaded, layer.extracted);
        let detail = message.progress_detail.unwrap_or_default();
        let current = detail.current.unwrap_or(0).unsigned_abs();
        if stage == LayerStage::Downloading {
            layer.size =
                detail.total.filter(|&total| total > 0).map(i64::unsigned_abs).or(layer.size);
            layer.downloaded = layer.downloaded.max(current);
        } else if stage >= LayerStage::Downloaded {
            layer.downloaded = layer.size.unwrap_or(layer.downloaded);
            layer.extracted = layer.extracted.max(current);
        }
        let moved_on = stage >= LayerStage::Downloaded && stage > layer.stage;
        layer.stage = stage;
        if layer.downloaded != before.0 {
            self.downloaded_at = Some(Instant::now());
        }
        is_new || moved_on || (layer.downloaded, layer.extracted) != before
    }

    /// Returns the bytes downloaded, and the total size of the layers whose size is known so far.
    fn totals(&self) -> (u64, Option<u64>) {
        let layers = self.by_id.values();
        let total = layers.clone().filter_map(|layer| layer.size).reduce(|sum, size| sum + size);
        (layers.map(|layer| layer.downloaded).sum(), total)
    }

    fn downloading(&self) -> BTreeSet<String> {
        let is_active =
            |layer: &Layer| matches!(layer.stage, LayerStage::Downloading | LayerStage::Retrying);
        self.by_id.iter().filter(|(_, layer)| is_active(layer)).map(|(id, _)| id.clone()).collect()
    }

    /// With the containerd store, Docker 27 says nothing while it unpacks.
    fn are_queued_or_unpacking(&self) -> bool {
        let is_waited_for =
            |layer: &Layer| matches!(layer.stage, LayerStage::Queued | LayerStage::Downloaded);
        self.downloading().is_empty() && self.by_id.values().any(is_waited_for)
    }

    /// Whether the engine is known to be at work on a layer. Before the first layer, it fetches the manifest.
    fn has_begun_one(&self) -> bool {
        let has_begun = |it: &Layer| {
            it.stage == LayerStage::Retrying
                || it.stage == LayerStage::Downloading && it.downloaded > 0
        };
        self.by_id.is_empty() || self.by_id.values().any(has_begun)
    }

    fn has_advanced_within(&self, limit: Duration) -> bool {
        self.downloaded_at.is_some_and(|it| it.elapsed() < limit)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_new_bytes_count_as_progress() {
        let mut layers = Layers::default();
        let mut apply = |status: &str, current: i64| {
            let detail = json!({"current": current, "total": 100});
            let message = json!({"id": "a", "status": status, "progressDetail": detail});
            layers.apply(serde_json::from_value(message).unwrap())
        };
        assert!(apply("Downloading", 40));
        assert!(!apply("Retrying in 5 seconds", 0));
        assert!(!apply("Downloading", 10) && !apply("Downloading", 40));
        assert!(
            apply("Downloading", 41) && apply("Download complete", 0) && apply("Extracting", 7)
        );
        assert!(!apply("Extracting", 7));
        assert_eq!(layers.totals(), (100, Some(100)));
    }

    #[test]
    fn the_failures_of_each_engine_and_store_are_told_apart() {
        for reason in [
            "failed to resolve reference \"reg.test/web:2\": reg.test/web:2: not found",
            "error from registry: denied\ndenied",
            "failed to resolve reference \"x\": unexpected status from HEAD request to https://reg.test/v2/: 403 Forbidden",
            "no match for platform in manifest: not found",
            "reading manifest 2 in reg.test/web: requested access to the resource is denied",
            "unable to retrieve auth token: invalid username/password: authentication required",
        ] {
            assert!(is_permanent(reason), "{reason}");
        }
        for reason in [
            "failed to copy: httpReadSeeker: failed open: content at https://reg.test/v2/web/blobs/sha256:1 not found: not found",
            "failed to resolve reference \"x\": failed to do request: dial tcp: lookup reg.test: no such host",
            "denied: toomanyrequests: You have reached your pull rate limit",
        ] {
            assert!(!is_permanent(reason), "{reason}");
        }
    }

    #[test]
    fn silence_is_no_stall_while_layers_are_unpacked_or_have_not_begun() {
        let mut layers = Layers::default();
        let mut hear = |status: &str, bytes: i64| {
            let message = serde_json::json!({"id": "a", "status": status, "progressDetail": {"current": bytes}});
            layers.apply(serde_json::from_value(message).unwrap());
            (
                layers.has_begun_one(),
                layers.are_queued_or_unpacking(),
                layers.has_advanced_within(Duration::MAX),
            )
        };
        assert_eq!(hear("Pulling fs layer", 0), (false, false, false));
        assert_eq!(hear("Downloading", 7), (true, false, true));
        assert_eq!(hear("Download complete", 0), (false, true, true));
    }
}
