//! Reading jobs from folders and from git.

mod checkouts;
mod credentials;
mod discovery;
mod faults;
mod gitea;
mod named_file;
mod revisions;
mod settings_file;
mod signers;
mod sshd;
mod submodules;
mod teams;
mod values;
mod without_effect;
