//! Running tasks on a node, against the real kernel and real engines.

mod damage;
mod disk;
mod dns;
mod driver;
mod garbage;
mod inputs;
mod lifecycle;
mod limits;
mod logs;
mod migration;
mod prefetch;
mod probe;
mod services;
mod sticky;
mod supervise;
mod usage;
mod volumes;
