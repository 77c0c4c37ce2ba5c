//! Service registration, in the built-in catalogue and in Consul.

mod catalogue;
mod consul;
