//! Changes values in a source's files. Every change is first tried in memory, and judged by what the jobs
//! then are in each environment. So no expression has to be understood twice.

mod editor;
mod edits;
mod read_all;
mod snapshot;

pub use editor::{Editor, texts_of};
pub use edits::Edits;
pub use snapshot::{Snapshot, SourceJob, View};
