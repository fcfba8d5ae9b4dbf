//! Times each tick from the leaseholder's closing a timestamp to a follower's being able to serve it.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use closedts_node::{Node, Range, Read};
use parking_lot::Mutex;

use crate::measure::Latencies;

const NOTICE_STOP: Duration = Duration::from_millis(100);

/// A follower's replica of a range that is never written.
pub(crate) struct Probe {
    pub(crate) leaseholder: Node,
    pub(crate) policy: String,
    pub(crate) follower: Range,
}

impl Probe {
    pub(crate) fn run(&self, latencies: &Mutex<Latencies>, stop: &AtomicBool) {
        let interval = self.leaseholder.status().interval.unwrap_or(NOTICE_STOP);
        // The target moves with the clock, so its lead over a timestamp is that timestamp's age.
        let age = |closed| self.leaseholder.target(&self.policy).unwrap_or_default().since(closed);
        // Ticks that were skipped or merged count too, or a stall would be one sample among many.
        let record = |newest: Duration, ticks: f64| {
            (0..ticks as u32).for_each(|older| latencies.lock().record(newest + interval * older));
        };
        let mut closed = self.follower.closed();
        while !stop.load(Ordering::Relaxed) {
            let next = Read::at(closed.next());
            if let Ok(newer) = self.follower.wait_blocking(&next, Instant::now() + NOTICE_STOP) {
                record(age(newer), newer.since(closed).div_duration_f64(interval).round().max(1.0));
                closed = newer;
            }
        }
        record(interval, age(closed).div_duration_f64(interval) - 1.0);
    }
}
