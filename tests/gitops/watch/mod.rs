//! `reconcile --watch`.

mod busy_git;
mod last_good;
mod listeners;
mod locks;
mod missing_files;
mod triggers;
