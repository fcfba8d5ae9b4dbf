//! Keeps a bad time out of leases, floors and values, where it could never be taken back.
//!
//! A [`Timekeeper`] decides which time a node uses, and whether the node may act on it. Its evidence
//! is the other stores' clocks, as [`Reading`]s that each sidecar's [`Relay`] passes along. Every
//! hop is timed by a [`RoundTrip`], so a reading is an interval that surely holds the truth: a slow
//! link or a stalled process makes it wider, never wrong.
//!
//! Only [`SteadyClock`] reads a clock. The rest take time as an argument.

mod log;
mod reading;
mod relay;
mod steady;
mod timekeeper;

use std::time::Duration;

pub use self::{
    reading::{Check, Probe, Reading, Report, RoundTrip},
    relay::{Heartbeat, PeerClocks, Relay, StoreClock},
    steady::{Sample, SteadyClock},
    timekeeper::{ClockStatus, Timekeeper},
};

/// How often a store and its sidecar each look at their clock, and the store compares it.
pub const COMPARE_EVERY: Duration = Duration::from_millis(100);
