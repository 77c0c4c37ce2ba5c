//! Go-style templates, as a `template` block holds them.

mod check;

pub use check::{FUNCTIONS, Fault, Problem, check};
