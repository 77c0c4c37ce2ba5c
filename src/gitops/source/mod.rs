//! Loads the jobs that a job file, a folder or a git repository asks for.
//!
//! Everything here blocks. No earlier load changes the result of one, so it can be repeated for each pass.

mod checkout;
mod chosen_settings;
mod commit;
mod config;
mod cross_checks;
mod discover;
pub mod edit;
mod enclosing;
mod entry_kind;
mod error;
mod file_names;
mod files;
mod found;
mod image_blocks;
mod job_blocks;
mod job_loader;
mod libgit2;
mod line_ends;
mod load;
mod loaded;
mod loader;
mod members;
mod object_files;
mod open;
mod origin;
mod os_names;
mod preview_block;
mod read_cache;
mod reading;
mod relation;
mod reload;
mod remote;
mod resource_blocks;
mod revision;
mod revision_names;
mod semver_range;
mod settings;
mod settings_above;
mod signers;
mod spanned;
mod submodule;
#[cfg(test)]
mod tests;
mod threads;
mod tree;
mod unreadable;
mod url;
mod values;
mod variable_files;
mod watch;
mod without_effect;

pub use config::Source;
pub use discover::SkipReason;
pub use enclosing::EnclosingSource;
pub use error::LoadError;
pub use image_blocks::{ImagePolicy, Versions};
pub use libgit2::start_libgit2_without_https;
pub use loaded::{LoadedJob, LoadedSource, MovedFrom};
pub use members::{Identity, LoadedSources, Member};
pub use reload::LoadCache;
pub use remote::fetch_if_asked;
pub use remote::git_token;
pub use revision::Revision;
pub use revision_names::revision_names;
#[cfg(test)]
pub use semver_range::VersionRange;
pub use settings::Settings;
pub use threads::map_on_threads;
pub use url::{GitUrl, Origin};
pub use watch::WatchPaths;
