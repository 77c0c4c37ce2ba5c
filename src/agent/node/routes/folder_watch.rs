//! Wakes the readers of logs when their folder changes. They share one inotify instance, because
//! the kernel allows each user only a few.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::agent::node::driver::to_async_fd;

/// Holds the inotify instance weakly, so that it lives only while somebody follows a log.
#[derive(Default)]
pub struct FolderWatch(Mutex<Weak<InotifyInstance>>);

struct InotifyInstance {
    dispatcher: Arc<Dispatcher>,
    _reader: AbortOnDropHandle<()>,
}

struct Dispatcher {
    inotify: AsyncFd<OwnedFd>,
    watches: Mutex<HashMap<i32, watch::Sender<()>>>,
}

pub struct FolderChanges {
    receiver: watch::Receiver<()>,
    _instance: Arc<InotifyInstance>,
}

impl FolderChanges {
    pub async fn next(&mut self) {
        if self.receiver.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

impl FolderWatch {
    pub fn watch(&self, folder: &Path) -> io::Result<FolderChanges> {
        let mut current = self.0.lock();
        let instance = match current.upgrade() {
            Some(instance) => instance,
            None => {
                let inotify = to_async_fd(inotify::init(CreateFlags::CLOEXEC)?)?;
                let dispatcher = Arc::new(Dispatcher { inotify, watches: Mutex::default() });
                let reader = AbortOnDropHandle::new(tokio::spawn(dispatcher.clone().dispatch()));
                Arc::new(InotifyInstance { dispatcher, _reader: reader })
            }
        };
        *current = Arc::downgrade(&instance);
        let mut watches = instance.dispatcher.watches.lock();
        let flags = WatchFlags::MODIFY | WatchFlags::CREATE | WatchFlags::DONT_FOLLOW;
        let id = inotify::add_watch(&instance.dispatcher.inotify, folder, flags)?;
        let receiver = watches.entry(id).or_default().subscribe();
        Ok(FolderChanges { receiver, _instance: instance.clone() })
    }
}

impl Dispatcher {
    async fn dispatch(self: Arc<Self>) {
        while self
            .inotify
            .async_io(Interest::READABLE, |inotify| self.read_events(inotify))
            .await
            .is_ok()
        {
            tokio::task::yield_now().await;
        }
    }

    fn read_events(&self, inotify: &OwnedFd) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        let mut watches = self.watches.lock();
        loop {
            match events.next()?.wd() {
                // The queue overflowed.
                -1 => watches.values().for_each(|readers| readers.send_replace(())),
                id if watches.get(&id).is_some_and(|readers| readers.send(()).is_err()) => {
                    watches.remove(&id);
                    let _ = inotify::remove_watch(inotify, id);
                }
                _ => {}
            }
            if events.is_buffer_empty() {
                return Ok(());
            }
        }
    }
}
