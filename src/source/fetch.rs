//! Fetching a remote repository into a disposable cache, within a deadline.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Once, mpsc};
use std::time::{Duration, Instant};

use git2::{
    AutotagOption, ErrorClass, ErrorCode, FetchOptions, FetchPrune, ProxyOptions, RemoteCallbacks,
    RemoteRedirect, Repository,
};
use sha2::{Digest, Sha256};

use super::credentials::Credentials;
use super::url::GitUrl;
use super::{LoadError, Source};
use crate::model::Nanos;

/// Where the cache keeps the remote's default branch.
pub const FETCHED_HEAD: &str = "refs/fetched/head";
/// A connection that carries nothing for this long is dead.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// Each fetch with news adds a pack, and libgit2 never repacks: start afresh after this many files.
const MOST_PACK_FILES: usize = 400;

/// One remote's folder in the cache, locked against other commands until this is dropped.
pub struct Cache {
    folder: PathBuf,
    _lock: File,
    /// Used where the cache folder cannot be written.
    _stand_in: Option<tempfile::TempDir>,
}

impl Cache {
    fn lock(source: &Source, deadline: Instant) -> std::io::Result<Self> {
        let name = hex::encode(&Sha256::digest(source.to_string())[..16]);
        let lock_in = |base: &Path| {
            std::os::unix::fs::DirBuilderExt::mode(fs::DirBuilder::new().recursive(true), 0o700)
                .create(base)?;
            File::create(base.join(format!("{name}.lock"))).map(|lock| (base.join(&name), lock))
        };
        let ((folder, lock), stand_in) =
            match cache_home().and_then(|it| lock_in(&it.join("trueup/git")).ok()) {
                Some(found) => (found, None),
                None => tempfile::tempdir().and_then(|it| Ok((lock_in(it.path())?, Some(it))))?,
            };
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { folder, _lock: lock, _stand_in: stand_in }),
                // A lock cannot be waited for with a deadline.
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(20));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    pub fn discard(&self) {
        // What cannot be removed makes the next fetch fail, with its own message.
        let _ = fs::remove_dir_all(&self.folder);
    }
}

fn cache_home() -> Option<PathBuf> {
    let absolute =
        |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))
}

/// The fetch runs on a thread of its own, because libgit2 cannot be interrupted everywhere. A
/// thread that is left behind ends at its next callback or socket time-out.
pub fn fetch(source: &Source) -> Result<(Repository, Cache), LoadError> {
    set_socket_timeouts(source.fetch_timeout.min(LONGEST_SILENCE));
    let deadline = Instant::now() + source.fetch_timeout;
    let (sender, receiver) = mpsc::channel();
    let own_source = source.clone();
    std::thread::spawn(move || sender.send(fetch_into_cache(&own_source, deadline)));
    let reason = match receiver.recv_timeout(source.fetch_timeout) {
        Ok(Ok(fetched)) => return Ok(fetched),
        Ok(Err(reason)) if Instant::now() < deadline => hide_credentials(reason, source),
        _ => format!(
            "it did not finish within {} (--fetch-timeout)",
            Nanos::from(source.fetch_timeout)
        ),
    };
    Err(LoadError::Unreachable(format!("cannot fetch {source}: {reason}")))
}

fn hide_credentials(message: String, source: &Source) -> String {
    let message = message.replace(&source.location, &source.to_string());
    let url =
        GitUrl::parse(&source.location).filter(|url| url.scheme.is_some_and(|it| it != "ssh"));
    let secret = url.and_then(|url| url.user_info?.rsplit(':').next()).filter(|it| !it.is_empty());
    secret.map_or(message.clone(), |secret| message.replace(secret, "(credentials)"))
}

fn set_socket_timeouts(timeout: Duration) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let millis = i32::try_from(timeout.as_millis()).unwrap_or(i32::MAX).max(1);
        // SAFETY: only a fetch reads these globals, and every fetch waits here until they are set.
        unsafe {
            let _ = git2::opts::set_server_connect_timeout_in_milliseconds(millis);
            let _ = git2::opts::set_server_timeout_in_milliseconds(millis);
        }
    });
}

fn fetch_into_cache(source: &Source, deadline: Instant) -> Result<(Repository, Cache), String> {
    let cache =
        Cache::lock(source, deadline).map_err(|error| format!("cannot lock the cache: {error}"))?;
    let packs = cache.folder.join("objects/pack").read_dir();
    if packs.is_ok_and(|packs| packs.count() > MOST_PACK_FILES) {
        cache.discard();
    }
    let reused = Repository::open_bare(&cache.folder).and_then(|it| update(it, source, deadline));
    let fetched = match reused {
        Err(error) if !is_from_the_remote(&error) && Instant::now() < deadline => {
            cache.discard();
            Repository::init_bare(&cache.folder).and_then(|it| update(it, source, deadline))
        }
        other => other,
    };
    fetched.map(|repository| (repository, cache)).map_err(|error| error.message().to_owned())
}

/// Any other error may come from the cache, which is then rebuilt.
fn is_from_the_remote(error: &git2::Error) -> bool {
    use ErrorClass::{Callback, Http, Net, Ssh, Ssl};
    matches!(error.class(), Net | Http | Ssh | Ssl | Callback)
        || matches!(error.code(), ErrorCode::Auth | ErrorCode::Certificate | ErrorCode::Timeout)
        || error.message().starts_with("failed to connect")
}

fn update(
    repository: Repository,
    source: &Source,
    deadline: Instant,
) -> Result<Repository, git2::Error> {
    let mut credentials = Credentials::new(&source.location, deadline);
    let mut callbacks = RemoteCallbacks::new();
    callbacks.credentials(|_, user, allowed| credentials.next(user, allowed));
    callbacks.transfer_progress(|_| Instant::now() < deadline);
    callbacks.sideband_progress(|_| Instant::now() < deadline);
    let mut proxy = ProxyOptions::new();
    proxy.auto();
    let mut options = FetchOptions::new();
    options.remote_callbacks(callbacks).proxy_options(proxy).prune(FetchPrune::On);
    options.download_tags(AutotagOption::None).update_fetchhead(false);
    // Credentials must not follow a redirect to another host.
    options.follow_redirects(RemoteRedirect::None);

    let mut refspecs =
        vec!["+refs/heads/*:refs/heads/*".to_owned(), "+refs/tags/*:refs/tags/*".to_owned()];
    let other_ref = source.reference.as_deref().filter(|name| name.starts_with("refs/"));
    for (from, to) in [("HEAD", FETCHED_HEAD)].into_iter().chain(other_ref.map(|name| (name, name)))
    {
        // Pruning covers only patterns, and a name that the remote has dropped must not linger.
        if let Ok(mut stale) = repository.find_reference(to) {
            stale.delete()?;
        }
        refspecs.push(format!("+{from}:{to}"));
    }
    repository.remote_anonymous(&source.location)?.fetch(&refspecs, Some(&mut options), None)?;
    for reference in repository.references_glob("refs/heads/*")? {
        reference?.peel_to_tree()?;
    }
    Ok(repository)
}
