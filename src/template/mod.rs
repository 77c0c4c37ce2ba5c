//! The template module.
