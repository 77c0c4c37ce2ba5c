//! The sandbox's repository, served by real git on loopback, so that only a fetch can see it.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use trueup::testing::Sandbox;

pub struct GitDaemon {
    pub url: String,
    is_down: Arc<AtomicBool>,
}

impl GitDaemon {
    pub fn of(sandbox: &Sandbox) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("git://{}/repo", listener.local_addr().unwrap());
        let (is_down, base) =
            (Arc::<AtomicBool>::default(), format!("--base-path={}", sandbox.path("").display()));
        let refuses = is_down.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().filter(|_| !refuses.load(Ordering::Relaxed))
            {
                let (input, mut git) = (OwnedFd::from(stream), Command::new("git"));
                git.args(["daemon", "--inetd", "--export-all", "--log-destination=none", &base]);
                git.stdout(input.try_clone().unwrap()).stdin(input).stderr(Stdio::null());
                std::thread::spawn(move || git.status());
            }
        });
        Self { url, is_down }
    }

    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::Relaxed);
    }
}
