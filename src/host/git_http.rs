//! Git's smart HTTP protocol over `reqwest`, for what libgit2's own client cannot do: it reads the proxy
//! variables by another rule, sends plain HTTP past a proxy, and has no client certificates.

use std::cell::RefCell;
use std::error::Error;
use std::io::{self, Read, Write};
use std::sync::{Arc, OnceLock};

use bytes::{Buf, Bytes};
use git2::transport::{Service, SmartSubtransport, SmartSubtransportStream, Transport};
use git2::{ErrorClass, ErrorCode, FetchOptions, Repository};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use reqwest::header::{CONTENT_TYPE, LOCATION};
use reqwest::{Client, ClientBuilder, Response, StatusCode};
use tokio::runtime::Runtime;
use url::Url;

use super::http::Route;

/// libgit2 chooses a transport by the URL's scheme.
const SCHEME: &str = "trueup-http";
const DISCOVERY: &str = "/info/refs";
const MAX_REDIRECTS: usize = 5;

/// A user's name and password.
pub type Login = (String, String);

/// Chooses the route to a URL, and makes a client for it.
type Connect = Box<dyn Fn(&Url) -> Result<(Route, ClientBuilder), String> + Send>;

pub struct GitHttp {
    pub url: Url,
    pub connect: Connect,
    /// It is asked after each refusal, until it fails.
    pub next_login: Box<dyn FnMut() -> Result<Login, git2::Error> + Send>,
}

thread_local! {
    /// The server of the fetch that this thread is making. libgit2 passes nothing to a new transport.
    static CURRENT: RefCell<Option<Server>> = const { RefCell::new(None) };
    /// Why that fetch failed. git2 would keep only the text of a stream's error.
    static FAILURE: RefCell<Option<git2::Error>> = const { RefCell::new(None) };
}

impl GitHttp {
    /// It blocks, so it must not be called from asynchronous code.
    pub fn fetch(
        self,
        repository: &Repository,
        refspecs: &[impl AsRef<str>],
        options: &mut FetchOptions,
    ) -> Result<(), git2::Error> {
        prepare_git_http()?;
        let Self { mut url, connect, next_login } = self;
        let (route, client) = client_for(&connect, &url)?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        // A token may stand in the place of the user, without a password.
        let login = Some((decode(url.username()), decode(url.password().unwrap_or_default())));
        let login = login.filter(|it| *it != Login::default());
        let _ = (url.set_username(""), url.set_password(None));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| failure(&error))?;
        let session = Session { url, connect, route, client, login, next_login, runtime };
        CURRENT.set(Some(Server(Arc::new(session.into()))));
        let refspecs = Vec::from_iter(refspecs.iter().map(AsRef::as_ref));
        let remote = repository.remote_anonymous(&format!("{SCHEME}://server/"));
        let fetched = remote.and_then(|mut it| it.fetch(&refspecs, Some(options), Some("fetch")));

        fetched.map_err(|error| FAILURE.take().unwrap_or(error))
    }
}

/// A process that fetches on several threads calls this before a fetch of any kind.
pub fn prepare_git_http() -> Result<(), git2::Error> {
    static REGISTERED: OnceLock<Result<(), String>> = OnceLock::new();
    let start = |remote: &git2::Remote| {
        let server =
            CURRENT.take().ok_or_else(|| git2::Error::from_str("it is not a URL that git uses"))?;
        Transport::smart(remote, true, server)
    };
    let once = || {
        // SAFETY: this runs once, and no other thread looks for a transport until it has.
        unsafe { git2::transport::register(SCHEME, start) }.map_err(|it| it.message().to_owned())
    };
    REGISTERED.get_or_init(once).clone().map_err(|why| git2::Error::from_str(&why))
}

fn client_for(connect: &Connect, url: &Url) -> Result<(Route, Client), git2::Error> {
    let unusable = |why| git2::Error::new(ErrorCode::GenericError, ErrorClass::Http, why);
    let (route, client) = connect(url).map_err(unusable)?;
    Ok((route, client.build().map_err(|error| failure(&error))?))
}

/// Credentials must not follow a redirect to another server. The same host may move from HTTP to HTTPS.
fn may_follow(from: &Url, to: &Url) -> bool {
    let is_upgrade =
        to.scheme() == "https" && to.host() == from.host() && from.port().or(to.port()).is_none();
    to.origin() == from.origin() || is_upgrade
}

fn failure(error: &(dyn Error + 'static)) -> git2::Error {
    let cause = std::iter::successors(Some(error), |&it| it.source()).last().unwrap_or(error);
    git2::Error::new(ErrorCode::GenericError, ErrorClass::Net, cause.to_string())
}

struct Session {
    url: Url,
    connect: Connect,
    route: Route,
    client: Client,
    login: Option<Login>,
    next_login: Box<dyn FnMut() -> Result<Login, git2::Error> + Send>,
    runtime: Runtime,
}

impl Session {
    /// Without a body, this asks for the server's refs.
    fn send(&mut self, body: Option<Bytes>) -> Result<Response, git2::Error> {
        let mut redirects = 0;
        loop {
            let reply =
                self.send_once(body.clone()).map_err(|error| self.blame(failure(&error)))?;
            let moved = reply
                .headers()
                .get(LOCATION)
                .and_then(|it| reply.url().join(it.to_str().ok()?).ok());
            let kind =
                reply.headers().get(CONTENT_TYPE).map(|it| it.as_bytes()).unwrap_or_default();
            let why = match (reply.status(), moved) {
                (StatusCode::OK, _) if kind.starts_with(b"application/x-git-upload-pack") => {
                    return Ok(reply);
                }
                (StatusCode::OK, _) => "the answer is not that of a git server".to_owned(),
                (StatusCode::UNAUTHORIZED, _) => {
                    // Over plain HTTP, this may be how the proxy refuses its own password.
                    self.login = Some((self.next_login)().map_err(|error| self.blame(error))?);
                    continue;
                }
                (status, Some(moved)) if status.is_redirection() => {
                    let path = moved.path().strip_suffix(DISCOVERY);
                    match path
                        .filter(|_| may_follow(&self.url, &moved) && redirects < MAX_REDIRECTS)
                    {
                        Some(path) => {
                            let _ = self.url.set_scheme(moved.scheme());
                            self.url.set_path(path);
                            (self.route, self.client) = client_for(&self.connect, &self.url)?;
                            redirects += 1;
                            continue;
                        }
                        None => format!(
                            "cannot follow a redirect to {}",
                            moved.origin().ascii_serialization()
                        ),
                    }
                }
                (status, _) => format!("unexpected http status code: {}", status.as_u16()),
            };
            return Err(self.blame(git2::Error::new(
                ErrorCode::GenericError,
                ErrorClass::Http,
                why,
            )));
        }
    }

    fn send_once(&self, body: Option<Bytes>) -> reqwest::Result<Response> {
        let at = |rest: &str| {
            let mut url = self.url.clone();
            url.set_path(&format!("{}{rest}", self.url.path().trim_end_matches('/')));
            url
        };
        let mut request = match body {
            None => self.client.get(at(DISCOVERY)).query(&[("service", "git-upload-pack")]),
            Some(body) => self
                .client
                .post(at("/git-upload-pack"))
                .header(CONTENT_TYPE, "application/x-git-upload-pack-request")
                .header("Accept", "application/x-git-upload-pack-result")
                .body(body),
        };
        if let Some((user, password)) = &self.login {
            request = request.basic_auth(user, Some(password));
        }
        // Some hosts speak the smart protocol only to a client that calls itself git.
        let request = request
            .header("User-Agent", concat!("git/2.0 (trueup ", env!("CARGO_PKG_VERSION"), ")"));
        self.runtime.block_on(async { request.send().await })
    }

    fn blame(&self, error: git2::Error) -> git2::Error {
        git2::Error::new(error.code(), error.class(), self.route.blame(error.message()))
    }
}

#[derive(Clone)]
struct Server(Arc<Mutex<Session>>);

impl SmartSubtransport for Server {
    fn action(
        &self,
        _: &str,
        service: Service,
    ) -> Result<Box<dyn SmartSubtransportStream>, git2::Error> {
        let body = match service {
            Service::UploadPackLs => None,
            Service::UploadPack => Some(Vec::new()),
            _ => return Err(git2::Error::from_str("trueup never pushes")),
        };
        Ok(Box::new(Exchange { server: self.clone(), body, reply: None, unread: Bytes::new() }))
    }

    fn close(&self) -> Result<(), git2::Error> {
        Ok(())
    }
}

/// One request and its reply. The request is sent at the first read.
struct Exchange {
    server: Server,
    body: Option<Vec<u8>>,
    reply: Option<Response>,
    unread: Bytes,
}

impl Exchange {
    fn next_chunk(&mut self) -> Result<Option<Bytes>, git2::Error> {
        let mut session = self.server.0.lock();
        let reply = match &mut self.reply {
            Some(reply) => reply,
            none => none.insert(session.send(self.body.take().map(Bytes::from))?),
        };
        session.runtime.block_on(reply.chunk()).map_err(|error| session.blame(failure(&error)))
    }
}

impl Read for Exchange {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            match self.next_chunk() {
                Ok(Some(chunk)) => self.unread = chunk,
                Ok(None) => return Ok(0),
                Err(error) => {
                    FAILURE.set(Some(error));
                    return Err(io::ErrorKind::Other.into());
                }
            }
        }
        (&mut self.unread).reader().read(buffer)
    }
}

impl Write for Exchange {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.body.get_or_insert_default().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_stays_on_its_server_and_never_leaves_tls() {
        for (from, to, is_followed) in [
            ("http://a.test/x", "https://a.test/y", true),
            ("http://a.test:81/x", "http://a.test:81/y", true),
            ("https://a.test/x", "http://a.test/x", false),
            ("http://a.test/x", "https://b.test/x", false),
            ("http://a.test/x", "https://a.test:8443/x", false),
        ] {
            assert_eq!(
                may_follow(&from.parse().unwrap(), &to.parse().unwrap()),
                is_followed,
                "{from} to {to}"
            );
        }
    }
}
