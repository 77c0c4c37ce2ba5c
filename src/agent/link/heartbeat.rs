//! Keeping in touch: heartbeats, which also choose the server to use, and a fresh certificate.

use std::time::Duration;

use axum::http::StatusCode;
use futures_util::future::{FutureExt, join_all, select_ok};
use tokio::time::{Instant, sleep, timeout};

use super::{Link, REGISTER_LIMIT, Via, unavailable};
use crate::agent::control::server::ApiError;
use crate::agent::mesh::{CallError, Mesh};
use crate::api::{NodeCall, NodeReply};
use crate::model::Time;

/// Longer than a server takes to say that it has no quorum.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
/// Each further server is asked this much later, so that one that hangs costs no more than this.
const HEAD_START: Duration = Duration::from_millis(300);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const GREETING_LIMIT: Duration = Duration::from_secs(1);
/// Timers stand still while a machine sleeps, and certificates go by the wall clock.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

impl Link {
    /// Returns when this machine has been removed from the cluster.
    pub async fn keep_in_touch(&self, mesh: &Mesh) {
        // A machine that was alone until now has yet to put its assignment on disk.
        self.work.send_modify(|_| ());
        tokio::select! {
            () = mesh.until_removed() => {}
            () = self.send_heartbeats(mesh) => {}
            () = renew_certificates(mesh) => {}
        }
    }

    async fn send_heartbeats(&self, mesh: &Mesh) {
        let mut has_failed = false;
        loop {
            let sent = Instant::now();
            match self.heartbeat(mesh).await {
                Ok((via, NodeReply::Alive { roster, again_in, is_registered })) => {
                    mesh.adopt(roster);
                    self.overdue_at.send_replace(Some(sent + 2 * again_in.to_std()));
                    let is_back = std::mem::take(&mut has_failed);
                    self.via
                        .send_if_modified(|old| old.replace(via.clone()) != Some(via) || is_back);
                    if is_back {
                        tracing::info!("in touch with the cluster again");
                    }
                    let register = async {
                        let mut description = self.unsent.lock().await;
                        description.is_sent &= is_registered;
                        self.send_description(&mut description).await
                    };
                    let _ = timeout(REGISTER_LIMIT.min(again_in.to_std() * 2), register).await;
                    tokio::time::sleep_until(sent + again_in.to_std()).await;
                }
                failed => {
                    if let (false, Err(cause)) = (std::mem::replace(&mut has_failed, true), failed)
                    {
                        tracing::warn!(
                            "out of touch with the cluster, and tasks are left alone: {}",
                            cause.1
                        );
                    }
                    // Servers that cannot find each other may know of new members and addresses.
                    let servers =
                        if self.server.is_some() { mesh.other_servers() } else { Vec::new() };
                    let _ =
                        timeout(GREETING_LIMIT, join_all(servers.iter().map(|it| mesh.greet(it))))
                            .await;
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// The first answer of any server.
    async fn heartbeat(&self, mesh: &Mesh) -> Result<(Via, NodeReply), ApiError> {
        let mut others: Vec<_> = mesh.other_servers().into_iter().map(Via::Other).collect();
        fastrand::shuffle(&mut others);
        others.sort_by_key(|via| self.via.borrow().as_ref() != Some(via));
        let servers: Vec<_> = self.server.iter().map(|_| Via::OwnServer).chain(others).collect();
        if servers.is_empty() {
            return Err(unavailable("no server is known"));
        }
        let ask = |(via, nth): (Via, u32)| {
            let call = NodeCall::Heartbeat { address: mesh.me().address };
            let asked = async move {
                sleep(HEAD_START * nth).await;
                let reply = timeout(ANSWER_LIMIT, self.call_via(&via, call)).await;
                Ok((via, reply.map_err(|_| unavailable("no server answers"))??))
            };
            asked.boxed()
        };
        select_ok(servers.into_iter().zip(0..).map(ask)).await.map(|(answer, _)| answer)
    }
}

async fn renew_certificates(mesh: &Mesh) {
    let mut pause = RETRY_PAUSE;
    loop {
        match mesh.renew_if_due().await {
            Ok(()) => {
                pause = RETRY_PAUSE;
                let due_in = mesh.membership().certificate.renew_at - Time::now();
                sleep(due_in.to_std().min(LONGEST_SLEEP)).await;
            }
            Err(CallError::Answered(StatusCode::GONE, _)) => return mesh.note_removal(),
            Err(error) => {
                tracing::warn!("cannot renew this member's certificate yet: {error}");
                sleep(pause).await;
                pause = LONGEST_SLEEP.min(pause * 2);
            }
        }
    }
}
