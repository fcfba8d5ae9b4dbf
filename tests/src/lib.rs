//! Harnesses for the system tests, and the simulator.
#![allow(missing_docs)]

pub mod cluster;
pub mod crowd;
pub mod faults;
pub mod fuzz;
pub mod hardening;
pub mod pipeline;
pub mod promise;
pub mod proxy;
pub mod replicated;
pub mod scene;
pub mod sim;
pub mod store;
pub mod toy;

pub use closedts_node::testing::network;
