//! Plans as a reviewer and a pipeline see them.

mod base;
mod nomad;
mod planted_text;
mod renderings;
mod saved;
