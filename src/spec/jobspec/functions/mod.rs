//! Nomad's built-in functions. Each family has a file with a table of its functions, and `all`
//! joins the tables.

mod args;
mod collection;
mod context;
mod crypto;
mod encoding;
mod error;
mod files;
mod format;
mod function;
mod json_encode;
mod network;
mod numeric;
mod terraform;
mod text;
mod time;
mod yaml_decode;
mod yaml_encode;

pub use args::Args;
pub use context::{CallContext, FileError, Files};
pub use error::check_size;
pub use files::clean_path;
pub use function::Function;
pub use json_encode::to_json;
pub use terraform::why_terraform_lacks;

pub fn all() -> impl Iterator<Item = &'static Function> {
    [
        collection::FUNCTIONS,
        crypto::FUNCTIONS,
        encoding::FUNCTIONS,
        files::FUNCTIONS,
        format::FUNCTIONS,
        network::FUNCTIONS,
        numeric::FUNCTIONS,
        text::FUNCTIONS,
        time::FUNCTIONS,
    ]
    .into_iter()
    .flatten()
}

/// The functions of a `templatefile`. Where both have a name, Terraform's own comes first.
pub fn of_terraform() -> impl Iterator<Item = &'static Function> {
    let is_shared = |it: &&Function| !["regex_replace", "strlen", "uuidv4"].contains(&it.name);
    terraform::FUNCTIONS.iter().chain(all().filter(is_shared))
}
