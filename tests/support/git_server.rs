//! A git host on loopback: real `git upload-pack` behind just enough HTTP to inject faults.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::{Mutex, MutexGuard};

#[derive(Clone, Default)]
pub enum Behaviour {
    #[default]
    Normal,
    /// Serves only a client that sends this `user:password`.
    RequiresLogin(&'static str),
    Unavailable,
    Silent,
    /// Sends a byte now and then, so that no socket times out.
    Trickling,
    MovedTo(String),
}

#[derive(Default)]
pub struct ServerState {
    pub behaviour: Behaviour,
    pub requests: usize,
    /// Every `user:password` that was sent.
    pub logins: Vec<String>,
    /// How many silent or trickling connections the client has closed.
    pub hang_ups: usize,
    repositories: BTreeMap<String, PathBuf>,
    is_closed: bool,
}

pub struct GitServer {
    port: u16,
    state: Arc<Mutex<ServerState>>,
}

impl GitServer {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = host.state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !state.lock().is_closed) {
                let state = state.clone();
                std::thread::spawn(move || respond(stream, &state));
            }
        });
        host
    }

    /// Serves the repository under this name, and returns its URL.
    pub fn serve(&self, name: &str, repository: &Path) -> String {
        self.state().repositories.insert(format!("{name}.git"), repository.to_owned());
        format!("http://127.0.0.1:{}/{name}.git", self.port)
    }

    pub fn state(&self) -> MutexGuard<'_, ServerState> {
        self.state.lock()
    }
}

impl Drop for GitServer {
    fn drop(&mut self) {
        self.state().is_closed = true;
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

struct GitRequest {
    path: String,
    login: Option<String>,
    body: Vec<u8>,
}

fn read_request(stream: &TcpStream) -> io::Result<GitRequest> {
    let mut reader = BufReader::new(stream);
    let head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head: Vec<_> = head.collect();
    let header = |name: &str| {
        head.iter()
            .find_map(|line| {
                line.split_at_checked(name.len()).filter(|it| it.0.eq_ignore_ascii_case(name))
            })
            .map(|it| it.1)
    };
    let mut body = vec![0; header("Content-Length: ").map_or(0, |it| it.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let login = header("Authorization: Basic ").map(|it| STANDARD.decode(it).unwrap());
    let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default().to_owned();
    Ok(GitRequest { path, login: login.map(|it| String::from_utf8(it).unwrap()), body })
}

fn respond(mut stream: TcpStream, shared: &Mutex<ServerState>) -> io::Result<()> {
    let request = read_request(&stream)?;
    let mut state = shared.lock();
    state.requests += 1;
    state.logins.extend(request.login.clone());
    let name = request.path.split('/').nth(1).unwrap_or_default();
    let (behaviour, repository) = (state.behaviour.clone(), state.repositories.get(name).cloned());
    drop(state);
    let (head, body) = match (behaviour, repository) {
        (behaviour @ (Behaviour::Silent | Behaviour::Trickling), _) => {
            if let Behaviour::Trickling = behaviour {
                stream.write_all(b"HTTP/1.1 200 OK\r\nX-Slow: ")?;
                while stream.write_all(b"a").is_ok() {
                    std::thread::sleep(Duration::from_millis(50));
                }
            }
            let _ = stream.read(&mut [0]);
            shared.lock().hang_ups += 1;
            return Ok(());
        }
        (Behaviour::RequiresLogin(login), _) if request.login.as_deref() != Some(login) => {
            ("401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"git\"".to_owned(), Vec::new())
        }
        (Behaviour::Unavailable, _) => ("503 Service Unavailable".to_owned(), Vec::new()),
        (Behaviour::MovedTo(url), _) => {
            (format!("302 Found\r\nLocation: {url}/info/refs?service=git-upload-pack"), Vec::new())
        }
        (_, None) => ("404 Not Found".to_owned(), Vec::new()),
        (_, Some(repository)) => upload_pack(&repository, &request.body)?,
    };
    let length = body.len();
    write!(stream, "HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n")?;
    stream.write_all(&body)
}

fn upload_pack(repository: &Path, wants: &[u8]) -> io::Result<(String, Vec<u8>)> {
    let mut git = Command::new("git");
    git.args(["upload-pack", "--stateless-rpc"]).env("HOME", repository);
    let (kind, greeting) = if wants.is_empty() {
        git.arg("--advertise-refs");
        ("advertisement", &b"001e# service=git-upload-pack\n0000"[..])
    } else {
        ("result", &b""[..])
    };
    let git = git.arg(repository).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut git = git.stderr(Stdio::null()).spawn()?;
    git.stdin.take().unwrap().write_all(wants)?;
    let head = format!("200 OK\r\nContent-Type: application/x-git-upload-pack-{kind}");
    Ok((head, [greeting, &git.wait_with_output()?.stdout].concat()))
}
