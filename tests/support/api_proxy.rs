//! A proxy between a command and the agent. It lists the requests, and can hold up the writes.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

use parking_lot::Mutex;
use trueup::testing::Sandbox;

pub struct ApiProxy {
    /// The value to give to `--address`.
    pub address: String,
    state: Arc<Mutex<ProxyState>>,
}

#[derive(Default)]
struct ProxyState {
    requests: Vec<String>,
    /// The requests in full, with their bodies.
    text: String,
    writes_allowed: usize,
    is_holding: bool,
    is_closed: bool,
}

impl ProxyState {
    fn take_write(&mut self) -> bool {
        let left = self.writes_allowed.checked_sub(1);
        self.is_holding |= left.is_none();
        left.inspect(|left| self.writes_allowed = *left).is_some()
    }
}

impl Drop for ApiProxy {
    fn drop(&mut self) {
        self.state.lock().is_closed = true;
    }
}

/// Events are written beside the steps, at no fixed point, so they do not count.
fn is_write(request: &str) -> bool {
    !request.starts_with("GET ")
        && !request.contains("/plan")
        && !request.contains("/job-views")
        && !request.contains("/trueup/events/")
}

impl ApiProxy {
    pub fn open(sandbox: &Sandbox) -> Self {
        Self::allowing(sandbox, usize::MAX)
    }

    /// Starts a proxy that passes on this many writes, and holds back later ones until `release`.
    pub fn allowing(sandbox: &Sandbox, writes_allowed: usize) -> Self {
        let (path, agent) = (sandbox.path("proxy.sock"), sandbox.data_dir.join("agent.sock"));
        let listener = UnixListener::bind(&path).unwrap();
        let state = Arc::new(Mutex::new(ProxyState { writes_allowed, ..ProxyState::default() }));
        let shared = state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(agent) = UnixStream::connect(&agent) else { continue };
                let (mut replies, mut back) =
                    (agent.try_clone().unwrap(), client.try_clone().unwrap());
                std::thread::spawn(move || {
                    let _ = std::io::copy(&mut replies, &mut back);
                    back.shutdown(Shutdown::Both)
                });
                let state = shared.clone();
                std::thread::spawn(move || forward(client, agent, &state));
            }
        });
        Self { address: format!("unix://{}", path.display()), state }
    }

    pub fn requests(&self) -> Vec<String> {
        self.state.lock().requests.clone()
    }

    pub fn times_sent(&self, text: &str) -> usize {
        self.state.lock().text.matches(text).count()
    }

    pub fn writes(&self) -> Vec<String> {
        self.requests().into_iter().filter(|request| is_write(request)).collect()
    }

    pub fn release(&self) {
        self.state.lock().writes_allowed = usize::MAX;
    }

    pub fn is_holding(&self) -> bool {
        self.state.lock().is_holding
    }
}

/// The client sends one request at a time, so each request starts at the beginning of a read.
fn forward(mut client: UnixStream, mut agent: UnixStream, state: &Mutex<ProxyState>) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(size @ 1..) = client.read(&mut buffer) {
        let text = String::from_utf8_lossy(&buffer[..size]);
        state.lock().text += &text;
        if let Some((request, _)) = text.split_once(" HTTP/1.1\r\n") {
            state.lock().requests.push(request.to_owned());
            while is_write(request) && !state.lock().take_write() {
                if state.lock().is_closed {
                    return;
                }
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        }
        if agent.write_all(&buffer[..size]).is_err() {
            break;
        }
    }
    let _ = agent.shutdown(Shutdown::Write);
}
