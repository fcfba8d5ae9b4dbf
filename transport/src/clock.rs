use std::{sync::Arc, time::Duration};

use closedts_wire::{
    Timestamp,
    clock::{Relay, SteadyClock},
};
use parking_lot::{Mutex, MutexGuard};

/// A [`Relay`] on the system's clocks. Clones share it.
#[derive(Clone)]
pub struct SharedClock(Arc<(SteadyClock, Mutex<Relay>)>);

impl SharedClock {
    /// For a transport that is starting, with this many peers.
    pub fn new(max_offset: Duration, peers: usize) -> Self {
        let steady = SteadyClock::system(Timestamp::wall);
        let relay = Relay::new(max_offset, peers, steady.sample(Timestamp::wall));
        Self(Arc::new((steady, Mutex::new(relay))))
    }

    /// The relay, as of now.
    pub fn now(&self) -> MutexGuard<'_, Relay> {
        let (steady, relay) = &*self.0;
        let mut relay = relay.lock();
        // Under the lock, or a sample from before a step could follow one from after it.
        relay.handle_sample(steady.sample(Timestamp::wall));
        relay
    }
}
