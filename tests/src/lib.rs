//! Harnesses for the system tests, and the simulator.
#![allow(missing_docs)]

pub mod cluster;
pub mod pipeline;
pub mod promise;
pub mod store;
