//! The network between the agents. It hands each request to the receiver's real routes, in place of
//! TCP and TLS, and has it meet partitions, delays, losses and repetitions on the way.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use super::agent_process::AgentProcess;
use super::report;
use crate::agent::mesh::{CallError, Caller};

/// How long a sender takes to give up on a machine that does not answer at all.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long TCP keeps trying on a connection that is open.
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(40);

#[derive(Clone, Default, PartialEq)]
pub struct NetworkFaults {
    /// The pairs of machines where nothing gets from the first to the second.
    pub blocked: BTreeSet<(usize, usize)>,
    /// The share of the messages that are lost. As many are delayed, and as many repeated.
    pub loss: f64,
}

enum Host {
    Up(Weak<AgentProcess>),
    PoweredOff,
}

#[derive(Default)]
pub struct Network {
    pub faults: watch::Sender<NetworkFaults>,
    hosts: Mutex<BTreeMap<String, Host>>,
    /// Covers every reply and its time, so that a trace shows any difference between two runs.
    digest: Mutex<DefaultHasher>,
}

fn up_to(longest: Duration) -> Duration {
    longest.mul_f64(fastrand::f64())
}

impl Network {
    pub fn attach(&self, process: &Arc<AgentProcess>) {
        self.hosts.lock().insert(process.machine.address(), Host::Up(Arc::downgrade(process)));
    }

    pub fn power_off(&self, address: String) {
        self.hosts.lock().insert(address, Host::PoweredOff);
    }

    pub fn is_healthy(&self) -> bool {
        *self.faults.borrow() == NetworkFaults::default()
    }

    pub fn digest(&self) -> u64 {
        self.digest.lock().finish()
    }

    fn is_powered_off(&self, address: &str) -> bool {
        matches!(self.hosts.lock().get(address), Some(Host::PoweredOff))
    }

    fn listener_at(&self, address: &str) -> Option<Arc<AgentProcess>> {
        let Host::Up(process) = &self.hosts.lock()[address] else { return None };
        process.upgrade().filter(|it| it.network_routes().is_some())
    }

    fn has_mishap(&self) -> bool {
        fastrand::f64() < self.faults.borrow().loss
    }

    /// Takes as long as a message does, and returns whether it arrives. Without a fault it takes no
    /// time, and the message only waits for the receiver's next turn.
    async fn carry(&self, from: usize, to: usize) -> bool {
        if self.has_mishap() {
            sleep(up_to(Duration::from_millis(1 << fastrand::u8(5..12)))).await;
        }
        let mut faults = self.faults.subscribe();
        let is_open = |faults: &NetworkFaults| !faults.blocked.contains(&(from, to));
        let patience = if fastrand::bool() { CONNECT_TIMEOUT } else { KEEPALIVE_TIMEOUT };
        let is_through = timeout(patience, faults.wait_for(is_open)).await.is_ok();
        is_through && !self.has_mishap()
    }

    /// `caller` is the key in the sender's certificate, if it shows one.
    pub async fn call(
        self: Arc<Self>,
        sender: Arc<AgentProcess>,
        caller: Option<Caller>,
        address: &str,
        request: Request<Body>,
    ) -> Result<Response<Body>, CallError> {
        let from = Some(sender.machine.number).filter(|_| sender.is_alive());
        drop(sender);
        let Some(from) = from else { return std::future::pending().await };
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, to_bytes(body, usize::MAX).await.unwrap());
        let path = request.uri().path().to_owned();
        let failed = |why| Err(CallError::Failed(format!("{address}: {why}")));

        let Some(receiver) = self.listener_at(address) else {
            if self.is_powered_off(address) {
                sleep(CONNECT_TIMEOUT).await;
                return failed("no answer");
            }
            // A refusal takes a round trip too, or a caller that retries at once would stop the clock.
            sleep(Duration::from_millis(1)).await;
            return Err(CallError::ConnectionRefused(address.to_owned()));
        };
        let to = receiver.machine.number;
        if self.has_mishap() {
            drop(self.deliver(from, &receiver, caller.clone(), request.clone()));
        }
        let reply = self.deliver(from, &receiver, caller, request);
        drop(receiver);
        match reply.await {
            Ok(response) if self.carry(to, from).await => {
                (report::now(), from, to, path, response.status()).hash(&mut *self.digest.lock());
                Ok(response.map(Body::from))
            }
            _ => {
                if self.is_powered_off(address) {
                    sleep(up_to(CONNECT_TIMEOUT)).await;
                }
                failed("the connection broke")
            }
        }
    }

    /// The request arrives even if its sender has given up by then.
    fn deliver(
        self: &Arc<Self>,
        from: usize,
        receiver: &AgentProcess,
        caller: Option<Caller>,
        request: Request<Bytes>,
    ) -> oneshot::Receiver<Response<Bytes>> {
        let (network, to, disk) =
            (self.clone(), receiver.machine.number, receiver.machine.disk.clone());
        let routers = receiver.network_routes().unwrap();
        let routes = if caller.is_some() { &routers.members } else { &routers.anonymous }.clone();
        let mut request = request.map(Body::from);
        if let Some(caller) = caller {
            request.extensions_mut().insert(caller);
        }
        let (mut reply, replied) = oneshot::channel();
        receiver.runtime.spawn(async move {
            if !network.carry(from, to).await {
                return;
            }
            let hung_up = async {
                reply.closed().await;
                sleep(up_to(Duration::from_millis(100))).await;
            };
            let Ok(response) = tokio::select! {
                biased;
                response = routes.oneshot(request) => response,
                () = hung_up => return,
            };
            let (head, body) = response.into_parts();
            let body = to_bytes(body, usize::MAX).await.unwrap();
            if !disk.is_detached() {
                let _ = reply.send(Response::from_parts(head, body));
            }
        });
        replied
    }
}
