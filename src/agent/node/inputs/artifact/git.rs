//! Clones an artifact from git, with its submodules.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use git2::build::CheckoutBuilder;
use git2::{
    CertificateCheckStatus, Cred, CredentialType, ErrorClass, ErrorCode, FetchOptions, Oid,
    RemoteCallbacks, Repository,
};

use super::budget::UnpackBudget;
use super::budget::check_depth;
use super::http::is_transient_status;
use crate::agent::node::downloads::Download;
use crate::agent::node::driver::{permanent, transient};
use crate::agent::node::inputs::task_path::TaskPath;
use crate::agent::node::lifecycle::StartFailure;
use crate::host::{GitHttp, Route, prepare_git_http};
use crate::model::{ArtifactSource, LFS_POINTER_BYTES, is_lfs_pointer};

const MAX_SUBMODULE_DEPTH: usize = 5;
const REMOTE_HEAD: &str = "refs/remotes/origin/HEAD";

pub fn clone(
    source: &ArtifactSource,
    is_insecure: bool,
    tree: &Path,
    budget: &mut UnpackBudget,
    progress: &Download,
) -> Result<(), StartFailure> {
    let timeout_ms =
        budget.limits.stall_timeout.to_std().as_millis().try_into().unwrap_or(i32::MAX);
    static TIME_OUTS: std::sync::Once = std::sync::Once::new();
    // SAFETY: an agent uses libgit2 only here, and no clone begins before this has returned.
    TIME_OUTS.call_once(|| unsafe {
        let _ = git2::opts::set_server_connect_timeout_in_milliseconds(timeout_ms);
        let _ = git2::opts::set_server_timeout_in_milliseconds(timeout_ms);
    });
    prepare_git_http().map_err(|error| classify(&error))?;

    let (key, depth) = (source.ssh_key().map_err(permanent)?, source.depth().map_err(permanent)?);
    // Of a pattern, only the folders above the first wildcard are known yet.
    let subfolder = Path::new(&source.subfolder)
        .ancestors()
        .find(|it| !it.to_string_lossy().contains(['*', '?', '[']));
    let subfolder = subfolder.unwrap_or(Path::new(""));
    let mut cloner = Cloner { tree, subfolder, key, is_insecure, budget, progress };
    cloner
        .check_out(&source.address, source.option("ref"), depth, tree, 0)
        .map_err(|error| classify(&error))
}

/// Whether a failed clone is worth trying again. libgit2 gives an HTTP status only in its message.
fn classify(error: &git2::Error) -> StartFailure {
    let status = error.message().strip_prefix("unexpected http status code: ");
    let is_transient = match (status.and_then(|it| it.get(..3)?.parse().ok()), error.class()) {
        _ if error.code() == ErrorCode::Auth => false,
        (Some(status), _) => is_transient_status(status),
        (None, ErrorClass::Net | ErrorClass::Os | ErrorClass::Http | ErrorClass::Ssh) => true,
        (None, _) => false,
    };
    if is_transient { transient(error.message()) } else { permanent(error.message()) }
}

struct Cloner<'a> {
    tree: &'a Path,
    /// The part of the tree that the task gets.
    subfolder: &'a Path,
    key: Option<String>,
    is_insecure: bool,
    budget: &'a mut UnpackBudget,
    progress: &'a Download,
}

fn git_error(why: impl ToString) -> git2::Error {
    git2::Error::from_str(&why.to_string())
}

fn refusal() -> git2::Error {
    let why = "access was refused; give `sshkey`, or a password in the URL";
    git2::Error::new(ErrorCode::Auth, ErrorClass::Net, why)
}

impl Cloner<'_> {
    fn check_out(
        &mut self,
        address: &str,
        reference: Option<&str>,
        depth: i32,
        folder: &Path,
        nesting: usize,
    ) -> Result<(), git2::Error> {
        let repository = Repository::init(folder)?;
        self.fetch(&repository, address, depth)?;
        let names = match reference {
            Some(name) => vec![
                format!("refs/tags/{name}"),
                format!("refs/remotes/origin/{}", name.trim_start_matches("refs/heads/")),
                name.to_owned(),
            ],
            None => vec![REMOTE_HEAD.to_owned()],
        };
        let commit_of = |name: &String| {
            Some(repository.revparse_single(name).ok()?.peel_to_commit().ok()?.id())
        };
        if let ([tag, branch, _], Some(name)) = (&names[..], reference)
            && commit_of(tag).zip(commit_of(branch)).is_some_and(|(tag, branch)| tag != branch)
        {
            return Err(git_error(format!(
                "`{name}` is ambiguous, as both a branch and a tag; write refs/heads/{name} or refs/tags/{name}"
            )));
        }
        let found = names.iter().find_map(|name| repository.revparse_single(name).ok());
        let commit = found
            .ok_or_else(|| git_error(format!("it has no `{}`", reference.unwrap_or("HEAD"))))?
            .peel_to_commit()?;
        self.measure(
            &repository,
            commit.tree_id(),
            folder.strip_prefix(self.tree).unwrap_or(folder),
        )?;
        repository.set_head_detached(commit.id())?;
        repository.checkout_head(Some(CheckoutBuilder::new().force()))?;
        for submodule in repository.submodules()? {
            let (Some(pinned), Ok(Some(written))) = (submodule.head_id(), submodule.url()) else {
                continue;
            };
            if nesting == MAX_SUBMODULE_DEPTH {
                return Err(git_error("its submodules nest too deeply"));
            }
            let inner = TaskPath::below(folder, submodule.path());
            inner.and_then(|it| it.open_folder(Some(0o755))).map_err(git_error)?;
            let inner = folder.join(submodule.path());
            self.check_out(
                &resolve(address, written)?,
                Some(&pinned.to_string()),
                0,
                &inner,
                nesting + 1,
            )?;
        }
        Ok(())
    }

    /// The remote is not saved, since its address may hold a password.
    fn fetch(&self, repository: &Repository, address: &str, depth: i32) -> Result<(), git2::Error> {
        let (mut callbacks, mut has_tried) = (RemoteCallbacks::new(), false);
        let (max_bytes, is_too_large) =
            (self.budget.limits.download_bytes, std::cell::Cell::new(false));
        callbacks.credentials(move |_, user, allowed| match &self.key {
            _ if allowed == CredentialType::USERNAME => Cred::username("git"),
            Some(key) if allowed.is_ssh_memory() && !std::mem::replace(&mut has_tried, true) => {
                Cred::ssh_key_from_memory(user.unwrap_or("git"), None, key, None)
            }
            _ => Err(refusal()),
        });
        callbacks.certificate_check(|certificate, _| {
            match self.is_insecure && certificate.as_x509().is_some() {
                true => Ok(CertificateCheckStatus::CertificateOk),
                false => Ok(CertificateCheckStatus::CertificatePassthrough),
            }
        });
        callbacks.transfer_progress(|so_far| {
            self.progress.advance(so_far.received_bytes() as u64, None);
            is_too_large.set(so_far.received_bytes() as u64 > max_bytes);
            !is_too_large.get() && !self.budget.abandoned.is_cancelled()
        });
        let wanted = [
            &format!("+HEAD:{REMOTE_HEAD}"),
            "+refs/heads/*:refs/remotes/origin/*",
            "+refs/tags/*:refs/tags/*",
        ];
        let mut options = FetchOptions::new();
        options.remote_callbacks(callbacks).depth(depth).update_fetchhead(false);
        let fetched = match self.through_proxy(address).map_err(git_error)? {
            Some(http) => http.fetch(repository, &wanted, &mut options),
            None => repository.remote_anonymous(address)?.fetch(
                &wanted,
                Some(&mut options),
                Some("clone"),
            ),
        };
        if is_too_large.get() {
            Err(git_error(format!("it is larger than {max_bytes} bytes (http_max_size)")))
        } else {
            fetched
        }
    }

    fn through_proxy(&self, address: &str) -> Result<Option<GitHttp>, String> {
        let url =
            url::Url::parse(address).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
        let Some(url) = url else { return Ok(None) };
        if Route::to(&url)?.is_direct() {
            return Ok(None);
        }
        let (timeout, is_insecure) = (self.budget.limits.stall_timeout.to_std(), self.is_insecure);
        let connect = Box::new(move |url: &url::Url| {
            let route = Route::to(url)?;
            let client = route.client()?.connect_timeout(timeout).read_timeout(timeout);
            Ok((route, client.tls_danger_accept_invalid_certs(is_insecure)))
        });
        Ok(Some(GitHttp { url, connect, next_login: Box::new(|| Err(refusal())) }))
    }

    /// Counts the commit's files against the budget before anything is written, because a small
    /// repository can name one file countless times.
    fn measure(
        &mut self,
        repository: &Repository,
        root: Oid,
        place: &Path,
    ) -> Result<(), git2::Error> {
        let (objects, mut trees) = (repository.odb()?, vec![(root, 1, place.to_owned())]);
        while let Some((tree, depth, folder)) = trees.pop() {
            check_depth(depth).map_err(git_error)?;
            for entry in &repository.find_tree(tree)? {
                let path = folder.join(OsStr::from_bytes(entry.name_bytes()));
                let is_file = entry.kind() == Some(git2::ObjectType::Blob);
                let bytes = if is_file { objects.read_header(entry.id())?.0 } else { 0 };
                self.budget.spend(1, bytes as u64).map_err(git_error)?;
                let is_wanted = path.starts_with(self.subfolder);
                if is_wanted
                    && (1..=LFS_POINTER_BYTES).contains(&bytes)
                    && is_lfs_pointer(repository.find_blob(entry.id())?.content())
                {
                    return Err(git_error(format!(
                        "{} is kept in Git LFS, which is not fetched; use an archive of the files",
                        path.display()
                    )));
                }
                trees.extend(
                    (entry.kind() == Some(git2::ObjectType::Tree))
                        .then(|| (entry.id(), depth + 1, path)),
                );
            }
        }
        Ok(())
    }
}

/// Resolves a submodule's address. It may not name a repository on this machine's disk.
fn resolve(parent: &str, written: &str) -> Result<String, git2::Error> {
    let base = url::Url::parse(&format!("{}/", parent.trim_end_matches('/'))).ok();
    let address = match base.filter(|_| written.starts_with("./") || written.starts_with("../")) {
        Some(base) => base.join(written).map_err(git_error)?.into(),
        None => written.to_owned(),
    };
    let source = ArtifactSource::parse(&format!("git::{address}"), Default::default());
    source.map(|it| it.address).map_err(|why| git_error(format!("a submodule comes from {why}")))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};

    use super::*;
    use crate::agent::node::lifecycle::StartFailureKind;

    /// The error that libgit2 itself gives when a server answers with this status.
    fn error_of(status: u16) -> git2::Error {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/shop.git", listener.local_addr().unwrap());
        let server = std::thread::spawn(move || {
            let (mut connection, _) = listener.accept().unwrap();
            BufReader::new(&connection).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(connection, "HTTP/1.1 {status} No\r\nContent-Length: 0\r\n\r\n").unwrap();
        });
        let mut remote = git2::Remote::create_detached(url).unwrap();
        let error = remote.connect(git2::Direction::Fetch).unwrap_err();
        server.join().unwrap();
        error
    }

    #[test]
    fn a_busy_git_host_is_tried_again_and_a_missing_repository_is_not() {
        for (status, is_permanent) in [(429, false), (408, false), (503, false), (404, true)] {
            let error = error_of(status);
            assert_eq!(
                classify(&error).kind == StartFailureKind::Permanent,
                is_permanent,
                "{error}"
            );
        }
    }
}
