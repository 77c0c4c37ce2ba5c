//! Job files, templates, and the masking of secrets.

mod jobspec;
mod masking;
mod template;
