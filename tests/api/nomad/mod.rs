//! The client against a real Nomad.

mod access;
mod outages;
