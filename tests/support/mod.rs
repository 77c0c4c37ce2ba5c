//! What only the tests need. What they share with the benchmarks is in `trueup::testing`.

pub mod agent;
pub mod api_proxy;
pub mod blocks;
pub mod browser;
pub mod cpu;
pub mod fault_proxy;
pub mod git_daemon;
pub mod git_server;
pub mod gitea;
pub mod http;
pub mod https;
pub mod images;
pub mod namespaces;
pub mod own_engine;
pub mod partitions;
pub mod peers;
pub mod registry;
pub mod rendering;
pub mod repository;
pub mod shop;
pub mod site;
pub mod target;
pub mod tasks;
pub mod text;
pub mod watching;
pub mod web_server;
