//! The resolver's process: this binary in a hidden mode. It ends when another has taken its place, or
//! when its settings are gone.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::files::Files;
use super::serve::Listeners;
use super::{forward, local_route};

/// Its first argument. The second is the data folder.
pub const ARGUMENT: &str = "__resolve";
/// The line that it prints once it listens. Any other is an error.
pub const READY: &str = "ready";
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Runs this process as the resolver if its arguments ask for that. Otherwise returns `None`.
pub fn run_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    let data_dir = arguments.next().filter(|it| it == ARGUMENT).and(arguments.next())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let Err(error) = runtime.and_then(|it| it.block_on(run(Path::new(&data_dir)))) else {
        return Some(ExitCode::SUCCESS);
    };
    let _ = writeln!(io::stdout(), "{error}");
    Some(ExitCode::FAILURE)
}

async fn run(data_dir: &Path) -> io::Result<()> {
    rustix::process::setsid()?;
    rustix::thread::set_name(c"trueup-dns")?;
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    let files = Arc::new(Files::new(data_dir));
    let settings =
        files.settings.read().ok_or_else(|| io::Error::other("its settings cannot be read"))?;
    for (namespace, address) in &settings.addresses {
        let bound = local_route::add(*address)
            .and_then(|()| Listeners::bind((*address, forward::PORT).into(), true));
        let listeners = bound
            .map_err(|error| io::Error::other(format!("cannot listen on {address}:53: {error}")))?;
        tokio::spawn(listeners.serve(files.clone(), Some(namespace.clone())));
    }
    let id = uuid::Uuid::new_v4().to_string();
    // On a full disk the earlier one stays too, which does no harm.
    let is_recorded = files.owner.write(&id).is_ok();
    let before = files.owner.read().filter(|_| !is_recorded);
    let _ = writeln!(io::stdout(), "{READY}");
    while !files.settings.is_gone() {
        if files.owner.read().is_some_and(|it| *it != id && Some(it) != before) {
            return Ok(());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    settings.addresses.values().copied().for_each(local_route::remove);
    Ok(())
}
