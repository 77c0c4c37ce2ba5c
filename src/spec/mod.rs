//! What a job file means: how it is read, how its templates render, how two jobs differ, and which
//! fields are secret.

pub mod diff;
pub mod jobspec;
pub mod masking;
pub mod template;
