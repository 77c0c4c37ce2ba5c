//! Reads job files into `Job` values exactly as Nomad does, and validates them.
//!
//! `syntax` parses, `eval` and `functions` compute values, `reader` and `blocks` build the job, and
//! `validate` checks it. Nothing here does IO: files and randomness come in through `JobInputs`.

mod api_json;
mod blocks;
mod diagnostic;
mod driver_settings;
pub mod embedded;
mod eval;
mod from_value;
mod functions;
mod hash;
mod job_file;
mod job_variable;
pub mod limits;
mod object_file;
mod placeholders;
pub mod preview;
mod preview_routes;
mod reader;
mod recognise;
mod redact;
mod settings_edit;
mod source_file;
mod source_map;
mod spec_path;
mod syntax;
mod template_file;
#[cfg(test)]
mod tests;
mod text;
mod validate;
mod value;
mod variables;
mod volume_file;

pub use diagnostic::{Diagnostic, Mark, Severity, did_you_mean, is_misspelling};
pub use functions::{FileError, Files, clean_path};
pub use job_file::{JobFile, JobFileContent, JobInputs, ParsedJob};
pub use job_variable::{Constant, JobVariable, Written, escape_templates};
pub use object_file::{read_acl_policy, read_namespace, read_node_pool, read_variable};
pub use reader::{Reader, read_settings};
pub use recognise::looks_like_job;
pub use settings_edit::{TextEdit, add_to_vars};
pub use source_file::{SourceFile, Span};
pub use source_map::SourceMap;
pub use spec_path::SpecPath;
pub use syntax::{check_limits, is_json};
pub use text::decode_lossily;
pub use validate::{validate, validate_names};
pub use variables::{Provenance, SensitiveNames, VariableValues};
pub use volume_file::{VolumeSpec, read_volume};
