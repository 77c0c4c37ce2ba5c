//! Reading job files, through `render` and `validate`.

mod diagnostics;
mod embedded;
mod encodings;
mod file_access;
mod job_ids;
mod limits;
mod samples;
mod templatefile;
mod variables;
