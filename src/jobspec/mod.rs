//! The jobspec module.
