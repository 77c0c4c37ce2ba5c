//! Service registration. An allocation's services go either into its reports, for the built-in
//! catalogue, or into Consul.

mod address;
mod consul_entry;
mod consul_registry;
mod consul_sync;
mod health;
mod ids;
mod publish;

pub use address::{AddressResolver, ServiceAddress};
pub use consul_registry::ConsulRegistry;
pub use consul_sync::keep_consul_in_sync;
pub use publish::publish;
