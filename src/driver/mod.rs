//! The driver module.
