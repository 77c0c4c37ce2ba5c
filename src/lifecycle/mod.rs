//! The lifecycle module.
