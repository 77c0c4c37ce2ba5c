//! Which cluster a command speaks to. The rules keep a token from going where the user did not
//! send it, and a pipeline that lost its address from deploying to its own runner.

use std::fmt;
use std::path::PathBuf;

use super::exit::{Exit, Failure};
use crate::api::client::Remote;
use crate::host::DataDir;
use crate::model::Secrets;

const LOCAL: &str = "local";

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Target")]
pub struct TargetArgs {
    /// The cluster's URL, or `local` [default: TRUEUP_ADDR, NOMAD_ADDR, trueup.hcl, local]
    #[arg(long, value_name = "URL")]
    address: Option<String>,

    /// Use the embedded agent; short for `--address local`
    #[arg(long, conflicts_with = "address")]
    local: bool,

    #[command(flatten)]
    pub data_dir: DataDirArg,
}

#[derive(clap::Args, Clone, Default)]
pub struct DataDirArg {
    /// The embedded agent's folder [default: ~/.local/state/trueup; /var/lib/trueup for root]
    #[arg(
        long,
        env = "TRUEUP_DATA_DIR",
        hide_env_values = true,
        value_name = "DIR",
        global = true
    )]
    data_dir: Option<PathBuf>,
}

impl DataDirArg {
    pub fn locate(&self) -> Result<DataDir, Failure> {
        Ok(DataDir::locate(self.data_dir.as_deref())?)
    }
}

pub enum Target {
    Local(DataDir),
    Socket(PathBuf),
    Network {
        remote: Remote,
        /// The address is the repository's, and there are credentials that were not sent to it.
        withheld_credentials: bool,
    },
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(data_dir) => write!(f, "local ({})", data_dir.path().display()),
            Self::Socket(path) => write!(f, "unix://{}", path.display()),
            Self::Network { remote, .. } => f.write_str(&shown(&remote.address)),
        }
    }
}

fn shown(address: &str) -> String {
    Secrets::default().scrub(address)
}

fn invalid(message: impl ToString) -> Failure {
    Failure::new(Exit::Invalid, message)
}

fn set(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn file_named_by(name: &str) -> Result<Option<Vec<u8>>, Failure> {
    let read = |path| {
        std::fs::read(&path)
            .map_err(|error| invalid(format!("{name}: cannot read {path}: {error}")))
    };
    set(name).map(read).transpose()
}

fn authorities() -> Result<Option<Vec<u8>>, Failure> {
    if let Some(name) =
        ["TRUEUP_CACERT", "NOMAD_CACERT"].into_iter().find(|name| set(name).is_some())
    {
        return file_named_by(name);
    }
    let Some(folder) = set("NOMAD_CAPATH") else { return Ok(None) };
    let files = std::fs::read_dir(&folder).and_then(|entries| {
        let paths = entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file());
        paths.map(std::fs::read).collect::<Result<Vec<_>, _>>()
    });
    let unreadable = |error| invalid(format!("NOMAD_CAPATH: cannot read {folder}: {error}"));
    Ok(Some(files.map_err(unreadable)?.join(&b'\n')))
}

/// The variables are those of Nomad's CLI.
fn remote(address: String, with_credentials: bool) -> Result<Remote, Failure> {
    let mut remote = Remote {
        address,
        region: set("NOMAD_REGION"),
        namespace: set("NOMAD_NAMESPACE"),
        authorities: authorities()?,
        server_name: set("NOMAD_TLS_SERVER_NAME"),
        skip_verify: set("NOMAD_SKIP_VERIFY")
            .is_some_and(|it| matches!(&*it.to_lowercase(), "1" | "t" | "true")),
        ..Remote::default()
    };
    if with_credentials {
        remote.token = set("TRUEUP_TOKEN").or(set("NOMAD_TOKEN"));
        remote.basic_auth = set("NOMAD_HTTP_AUTH");
        remote.identity =
            match (file_named_by("NOMAD_CLIENT_CERT")?, file_named_by("NOMAD_CLIENT_KEY")?) {
                (Some(certificate), Some(key)) => Some([certificate, key].join(&b'\n')),
                (None, None) => None,
                _ => return Err(invalid("NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY go together")),
            };
    }
    Ok(remote)
}

impl TargetArgs {
    /// `in_repository` is the `address` of `trueup.hcl`.
    pub fn resolve(&self, in_repository: Option<&str>) -> Result<Target, Failure> {
        let variable =
            |name: &str| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned());
        let (address, named_by_user) = self.choose(in_repository, &variable)?;
        if address == LOCAL {
            return Ok(Target::Local(self.data_dir.locate()?));
        }
        if let Some(path) = address.strip_prefix("unix://") {
            return match named_by_user {
                true => Ok(Target::Socket(path.into())),
                false => Err(invalid("a socket can be named only by --address or TRUEUP_ADDR")),
            };
        }
        if !reqwest::Url::parse(&address).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
        {
            let message = format!("{:?} is not an address", shown(&address));
            return Err(
                invalid(message).hint("write a URL such as https://nomad.example:4646, or `local`")
            );
        }
        let withheld_credentials = !named_by_user
            && ["TRUEUP_TOKEN", "NOMAD_TOKEN", "NOMAD_CLIENT_CERT", "NOMAD_HTTP_AUTH"]
                .iter()
                .any(|it| set(it).is_some());
        Ok(Target::Network { remote: remote(address, named_by_user)?, withheld_credentials })
    }

    /// The address, and whether a flag or a variable gave it.
    fn choose(
        &self,
        in_repository: Option<&str>,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<(String, bool), Failure> {
        let flag = self
            .address
            .clone()
            .or(self.local.then(|| LOCAL.to_owned()))
            .map(|it| ("--address", it));
        let named = flag.or_else(|| {
            ["TRUEUP_ADDR", "NOMAD_ADDR"].into_iter().find_map(|it| Some((it, variable(it)?)))
        });
        let tidy = |address: &str| address.trim().trim_end_matches('/').to_owned();
        let in_repository = in_repository.map(tidy);
        let (origin, address) = match (&named, &in_repository) {
            (Some((origin, address)), _) => (*origin, tidy(address)),
            (None, Some(address)) => ("the address in trueup.hcl", address.clone()),
            (None, None) => ("the default", LOCAL.to_owned()),
        };
        if address.is_empty() {
            return Err(invalid(format!("{origin} is empty"))
                .hint("give an address, or --local for this machine"));
        }
        if let Some(other) = in_repository.filter(|it| origin.ends_with("_ADDR") && *it != address)
        {
            let message = format!(
                "{origin} names {}, but trueup.hcl names {}",
                shown(&address),
                shown(&other)
            );
            return Err(invalid(message).hint("correct one of them, or choose with --address"));
        }
        if named.is_none() && address == LOCAL && variable("CI").is_some_and(|ci| !ci.is_empty()) {
            let hint = "set TRUEUP_ADDR or NOMAD_ADDR, or pass --local to use this machine";
            return Err(invalid("CI is set, and no flag or variable names a target").hint(hint));
        }
        Ok((address, named.is_some()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(
        flag: Option<&str>,
        variables: &[(&str, &str)],
        repository: Option<&str>,
    ) -> Result<(String, bool), String> {
        let args = TargetArgs { address: flag.map(Into::into), ..TargetArgs::default() };
        let variable =
            |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        args.choose(repository, &variable).map_err(|failure| failure.message)
    }

    #[test]
    fn the_first_of_flag_variables_repository_and_local_wins() {
        let both = [("TRUEUP_ADDR", "http://t"), ("NOMAD_ADDR", "http://n")];
        assert_eq!(
            choose(Some("http://f"), &both, Some("http://r")),
            Ok(("http://f".into(), true))
        );
        assert_eq!(choose(None, &both, None), Ok(("http://t".into(), true)));
        assert_eq!(choose(None, &both[1..], Some("http://n/")), Ok(("http://n".into(), true)));
        assert_eq!(choose(None, &[], Some("http://r")), Ok(("http://r".into(), false)));
        assert_eq!(choose(None, &[], None), Ok(("local".into(), false)));
    }

    #[test]
    fn nothing_falls_back_to_this_machine_by_accident() {
        let refused = |variables, repository| choose(None, variables, repository).unwrap_err();
        assert_eq!(refused(&[("NOMAD_ADDR", " ")], None), "NOMAD_ADDR is empty");
        assert_eq!(
            refused(&[("TRUEUP_ADDR", ""), ("NOMAD_ADDR", "http://n")], None),
            "TRUEUP_ADDR is empty"
        );
        assert!(refused(&[("CI", "true")], None).starts_with("CI is set"));
        assert!(refused(&[("CI", "true")], Some("local")).starts_with("CI is set"));
        assert!(
            refused(&[("NOMAD_ADDR", "http://n")], Some("http://r"))
                .contains("but trueup.hcl names")
        );
        assert_eq!(
            choose(None, &[("CI", "1"), ("TRUEUP_ADDR", "local")], None),
            Ok(("local".into(), true))
        );
    }
}
