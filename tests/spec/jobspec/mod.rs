//! Reading job files, through `render` and `validate`.

mod diagnostics;
mod embedded;
mod encodings;
mod file_access;
mod limits;
mod samples;
mod variables;
