//! The supervisor's life: start the task, serve the agent and the logs until it ends, clear up
//! what it left, record the outcome.

use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process};

use super::child::Spawner;
use super::connection::Peer;
use super::logs::{LogFolder, LogWriter, Stream};
use super::protocol::{Launch, Outcome, RECORD_FORMAT, Record, Reply, Request};
use super::setup_error::{SetupContext, SetupError};
use super::{isolate, tree};
use crate::host::{ProcessId, boot_id};

/// The record is written over itself at this size, so a full disk cannot lose an exit status.
const RECORD_BYTES: usize = 4096;
/// How long to wait for leftover processes that SIGKILL does not end, such as another user's.
const LEFTOVER_LIMIT: Duration = Duration::from_secs(10);

pub fn run(listener: UnixListener) -> io::Result<()> {
    rustix::process::setsid()?;
    rustix::thread::set_name(c"trueup-task")?;
    let child_ended = take_over_signals()?;

    // If the agent dies before it has said all of this, nothing is started and nothing recorded.
    let mut agent = Peer::new(listener.accept()?.0);
    let launch: Launch = loop {
        match agent.next_line() {
            Some(line) => break serde_json::from_slice(&line)?,
            None => agent.receive()?,
        }
    };
    let record = Record {
        format: RECORD_FORMAT,
        run: launch.run,
        boot: boot_id(),
        supervisor: ProcessId::of(rustix::process::getpid().as_raw_pid()).unwrap_or_default(),
        process: None,
        started_at: None,
        outcome: None,
    };
    let mut supervisor = Supervisor {
        listener,
        child_ended,
        peers: vec![agent],
        record,
        file: None,
        logs: Vec::new(),
    };
    let outcome = match supervisor.start(Arc::new(launch)) {
        Ok((spawner, task)) => supervisor.serve(&spawner, task)?,
        Err(error) => error.to_outcome(),
    };
    supervisor.record.outcome = Some(outcome);
    supervisor.publish()
}

/// Returns a descriptor that is readable when a child has ended. The signals of a terminal or a
/// shutdown are blocked for good: the supervisor ends when its task does.
fn take_over_signals() -> io::Result<SignalFd> {
    use nix::sys::signal::Signal::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};

    // The fork server ignores SIGCHLD, which would discard the task's exit status.
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    let child_ended = SignalFd::with_flags(&SigSet::from(SIGCHLD), flags)?;
    SigSet::from_iter([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ]).thread_set_mask()?;
    Ok(child_ended)
}

struct Supervisor {
    listener: UnixListener,
    child_ended: SignalFd,
    peers: Vec<Peer>,
    record: Record,
    file: Option<File>,
    logs: Vec<(PipeReader, LogWriter)>,
}

impl Supervisor {
    fn start(&mut self, launch: Arc<Launch>) -> Result<(Spawner, Pid), SetupError> {
        let noting = format_args!("write {}", launch.record.display());
        let file = File::options().write(true).create(true).truncate(false).open(&launch.record);
        self.file = Some(file.context(noting)?);
        self.save().context(noting)?;
        let stdio = [
            File::open("/dev/null").context("open /dev/null")?.into(),
            self.open_log(&launch, Stream::Stdout).context("open the task's log")?,
            self.open_log(&launch, Stream::Stderr).context("open the task's log")?,
        ];
        let spawner = Spawner::new(launch.clone())?;
        launch.network.as_deref().map_or(Ok(()), isolate::join_network)?;
        let own_pids = launch.isolation.as_ref().is_some_and(|isolation| isolation.own_pids);
        if own_pids {
            isolate::become_init()?;
        }
        match (&launch.isolation, &launch.user) {
            (Some(isolation), _) => isolate::enter_root(isolation)?,
            (None, Some(user)) => isolate::open_way_to(&launch.alloc_folder, user)
                .context("open the task's folders to its user")?,
            (None, None) => {}
        }
        // Daemonised descendants become our children, and so cannot slip away.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
            .context("adopt the task's orphans")?;

        let task = spawner.spawn(&launch.argv, stdio, false)?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.record.started_at = i64::try_from(now.as_nanos()).ok();
        self.record.process = if own_pids { None } else { ProcessId::of(task.as_raw_pid()) };
        // The task runs now, whether or not that can be written down.
        let _ = self.publish();
        Ok((spawner, task))
    }

    fn open_log(&mut self, launch: &Launch, stream: Stream) -> io::Result<OwnedFd> {
        let Some(limits) = launch.log_limits else {
            return Ok(File::options().write(true).open("/dev/null")?.into());
        };
        let folder = LogFolder::open(&launch.log_folder, &launch.task, stream)?;
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        self.logs.push((reader, LogWriter::new(folder, limits)?));
        Ok(writer.into())
    }

    fn save(&self) -> io::Result<()> {
        let mut text = serde_json::to_vec(&self.record)?;
        text.resize(text.len().max(RECORD_BYTES), b' ');
        self.file.as_ref().map_or(Ok(()), |file| file.write_all_at(&text, 0))
    }

    fn publish(&self) -> io::Result<()> {
        let saved = self.save();
        self.peers.iter().for_each(|peer| peer.send(&Reply::Record(self.record.clone())));
        saved
    }

    fn serve(&mut self, spawner: &Spawner, task: Pid) -> io::Result<Outcome> {
        let outcome = loop {
            self.obey(spawner, task);
            self.wait_and_read(None)?;
            if let (Some(outcome), _) = self.reap(task) {
                break outcome;
            }
        };
        // Only our own children are signalled, whose numbers stay theirs until we reap them.
        // Each that dies hands its children to us for the next round.
        let deadline = Instant::now() + LEFTOVER_LIMIT;
        while let (_, true) = self.reap(task)
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            let children = tree::children(rustix::process::getpid().as_raw_pid());
            for child in children.into_iter().filter_map(Pid::from_raw) {
                let _ = kill_process(child, Signal::KILL);
            }
            self.wait_and_read(Some(left))?;
        }
        while self.copy_logs() && Instant::now() < deadline {}
        Ok(outcome)
    }

    /// Sleeps until anything happens, and takes in what there is to read.
    fn wait_and_read(&mut self, limit: Option<Duration>) -> io::Result<()> {
        let sources = [self.listener.as_fd(), self.child_ended.as_fd()]
            .into_iter()
            .chain(self.peers.iter().map(|peer| peer.socket.as_fd()))
            .chain(self.logs.iter().map(|(pipe, _)| pipe.as_fd()));
        let mut sources: Vec<_> =
            sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)).collect();
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        rustix::io::retry_on_intr(|| poll(&mut sources, limit.as_ref()))?;
        let ready: Vec<_> = sources.iter().map(|source| !source.revents().is_empty()).collect();

        let mut peers_ready = ready[2..].iter();
        self.peers.retain_mut(|peer| {
            let gone = peers_ready.next() == Some(&true) && peer.receive().is_err();
            if gone && let Some(command) = peer.command {
                let _ = rustix::process::kill_process_group(command, Signal::KILL);
            }
            !gone
        });
        if ready[0]
            && let Ok((socket, _)) = self.listener.accept()
        {
            let peer = Peer::new(socket);
            peer.send(&Reply::Record(self.record.clone()));
            self.peers.push(peer);
        }
        if ready[1] {
            let _ = self.child_ended.read_signal();
        }
        self.copy_logs();
        Ok(())
    }

    /// Returns whether there was anything to copy.
    fn copy_logs(&mut self) -> bool {
        let mut buffer = [std::mem::MaybeUninit::uninit(); 16 * 1024];
        let mut copied = false;
        self.logs.retain_mut(|(pipe, log)| match rustix::io::read(&*pipe, &mut buffer) {
            Ok(([], _)) => false,
            Ok((bytes, _)) => {
                log.write(bytes);
                copied = true;
                true
            }
            Err(_) => true,
        });
        copied
    }

    fn obey(&mut self, spawner: &Spawner, task: Pid) {
        for peer in &mut self.peers {
            while let Some(line) = peer.next_line() {
                match serde_json::from_slice(&line) {
                    Ok(Request::Signal(number)) => {
                        // SAFETY: `kill` touches no memory, and the task is our unreaped child.
                        unsafe { libc::kill(task.as_raw_pid(), number) };
                    }
                    Ok(Request::Kill) => drop(kill_process(task, Signal::KILL)),
                    Ok(Request::Exec { argv, terminal }) => {
                        let stdio = <[OwnedFd; 3]>::try_from(std::mem::take(&mut peer.descriptors));
                        let stdio =
                            stdio.or(Err(io::ErrorKind::InvalidInput)).context("get a stream");
                        match stdio.and_then(|stdio| spawner.spawn(&argv, stdio, terminal)) {
                            Ok(command) => peer.command = Some(command),
                            Err(error) => peer.send(&Reply::Ran(error.to_outcome())),
                        }
                    }
                    Err(unknown) => {
                        let why = format!("the task's supervisor is too old for this: {unknown}");
                        peer.send(&Reply::Ran(Outcome::NotStarted { why, errno: None }));
                    }
                }
            }
        }
    }

    /// Returns the task's outcome if it has just ended, and whether any child is left.
    fn reap(&mut self, task: Pid) -> (Option<Outcome>, bool) {
        let mut outcome = None;
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == task => outcome = Some(outcome_of(status)),
                Ok(Some((pid, status))) => {
                    for peer in self.peers.iter_mut().filter(|peer| peer.command == Some(pid)) {
                        peer.command = None;
                        peer.send(&Reply::Ran(outcome_of(status)));
                    }
                }
                Ok(None) => return (outcome, true),
                Err(_) => return (outcome, false),
            }
        }
    }
}

fn outcome_of(status: WaitStatus) -> Outcome {
    match status.terminating_signal() {
        Some(signal) => Outcome::Signalled(signal),
        None => Outcome::Exited(status.exit_status().unwrap_or(-1)),
    }
}
