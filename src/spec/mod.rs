//! What a job file means: reading it, its templates, how two jobs differ, and which fields are secret.

pub mod diff;
pub mod jobspec;
pub mod masking;
pub mod template;
