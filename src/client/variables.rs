//! The calls for variables that the reconciler does not need.
