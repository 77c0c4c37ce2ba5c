//! Checking a commit's SSH signature against the keys in the `--allowed-signers` file.

use std::path::Path;

use git2::{Commit, Repository};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use ssh_key::{HashAlg, PublicKey, SshSig};

use super::error::{LoadError, invalid};
use super::tree;
use crate::model::short_id;
use crate::spec::jobspec::{SourceFile, limits};

/// The SSH signature namespace that git uses for commits.
const NAMESPACE: &str = "git";

pub struct AllowedSigners(Vec<Signer>);

struct Signer {
    key: PublicKey,
    signs_commits: bool,
    valid_after: Option<Timestamp>,
    valid_before: Option<Timestamp>,
}

impl AllowedSigners {
    /// Reads the file. It must not be inside `checkout`, the source's working tree, where a commit
    /// could change it.
    pub fn read(path: &Path, checkout: Option<&Path>) -> Result<Self, LoadError> {
        let name = path.to_string_lossy();
        let bytes = tree::read_from_disk(path, limits::FILE_BYTES)
            .map_err(|error| invalid(format!("the allowed signers file {name} {error}")))?;
        let paths = [path.canonicalize(), std::path::absolute(path)];
        let mut inside = paths.iter().flatten().filter_map(|it| it.strip_prefix(checkout?).ok());
        if inside.any(|it| !it.starts_with(".git") && !it.starts_with("..")) {
            return Err(invalid(format!(
                "{name} is inside the repository, where a commit could add its own key; \
                 keep the allowed signers elsewhere"
            )));
        }
        let file = SourceFile::decode(&name, &bytes)?;
        let lines = (1..).zip(file.text.lines().map(str::trim));
        let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let signer = |(number, line)| {
            Signer::parse(line).map_err(|it| invalid(format!("{name}:{number}: {it}")))
        };
        let signers: Vec<_> = lines.map(signer).collect::<Result<_, _>>()?;
        if signers.is_empty() {
            return Err(invalid(format!("the allowed signers file {name} lists no key")));
        }
        Ok(Self(signers))
    }

    pub fn verify(&self, repository: &Repository, commit: &Commit) -> Result<(), LoadError> {
        self.check_signature(repository, commit).map_err(|why| {
            let id = commit.id().to_string();
            LoadError::Refused(format!("commit {} {why} (--allowed-signers)", short_id(&id)))
        })
    }

    fn check_signature(&self, repository: &Repository, commit: &Commit) -> Result<(), String> {
        let (signature, signed) =
            repository.extract_signature(&commit.id(), None).map_err(|_| "is not signed")?;
        let signature = SshSig::from_pem(signature.trim_ascii())
            .map_err(|_| "is not signed with an SSH key")?;
        let fingerprint = signature.public_key().fingerprint(HashAlg::Sha256);
        let listed = || self.0.iter().filter(|it| it.key.key_data() == signature.public_key());
        if listed().next().is_none() {
            return Err(format!("is signed by {fingerprint}, which is not an allowed signer"));
        }
        let committed = Timestamp::from_second(commit.time().seconds()).unwrap_or(Timestamp::MAX);
        let signer = listed().find(|signer| signer.may_sign_at(committed));
        let signer =
            signer.ok_or(format!("is signed by {fingerprint}, outside that key's limits"))?;
        let verified = signer.key.verify(NAMESPACE, &signed, &signature);
        Ok(verified.map_err(|_| "has a signature that does not match it")?)
    }
}

impl Signer {
    /// Parses a line as `ssh-keygen` documents it, `PRINCIPALS [OPTIONS] TYPE KEY`, or a bare
    /// public key.
    fn parse(line: &str) -> Result<Self, String> {
        let words = split_outside_quotes(line, char::is_whitespace);
        let key_at =
            |at| Some((at, PublicKey::from_openssh(&words.get(at..at + 2)?.join(" ")).ok()?));
        let (at, key) = (0..3).find_map(key_at).ok_or("there is no SSH public key on this line")?;
        let mut signer = Self { key, signs_commits: true, valid_after: None, valid_before: None };
        let options = words[..at].get(1).copied().unwrap_or_default();
        for option in split_outside_quotes(options, |c| c == ',') {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let value = value.trim_matches('"');
            match name.to_lowercase().as_str() {
                "namespaces" => {
                    let has = |wanted: &str| value.split(',').any(|it| it == wanted);
                    signer.signs_commits = (has(NAMESPACE) || has("*")) && !has("!git");
                }
                "valid-after" => signer.valid_after = Some(time(value)?),
                "valid-before" => signer.valid_before = Some(time(value)?),
                _ => return Err(format!("the option `{name}` is not supported")),
            }
        }
        Ok(signer)
    }

    /// As in git, `time` is the date in the commit rather than the current time.
    fn may_sign_at(&self, time: Timestamp) -> bool {
        self.signs_commits
            && self.valid_after.is_none_or(|start| start <= time)
            && self.valid_before.is_none_or(|end| time <= end)
    }
}

fn split_outside_quotes(text: &str, is_separator: fn(char) -> bool) -> Vec<&str> {
    let mut is_quoted = false;
    let parts = text.split(|c| {
        is_quoted ^= c == '"';
        !is_quoted && is_separator(c)
    });
    parts.filter(|part| !part.is_empty()).collect()
}

fn time(text: &str) -> Result<Timestamp, String> {
    let (digits, zone) = match text.strip_suffix('Z') {
        Some(digits) => (digits, TimeZone::UTC),
        None => (text, TimeZone::system()),
    };
    let parse = || {
        let (day, clock) =
            digits.split_at_checked(8).filter(|it| matches!(it.1.len(), 0 | 4 | 6))?;
        zone.to_timestamp(format!("{day}T{clock:0<6}").parse().ok()?).ok()
    };
    parse().ok_or(format!("`{text}` is not a time: write YYYYMMDD or YYYYMMDDHHMM[SS]"))
}
