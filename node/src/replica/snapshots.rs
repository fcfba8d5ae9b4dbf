//! Snapshots that are being installed. Several may overlap in time.

use super::Replica;
use crate::{RangeState, queue::QueueHandle};

/// Snapshots that overlap in time.
#[derive(Default)]
pub(super) struct Snapshots {
    /// How many have begun, which is also the newest one's number.
    pub(super) begun: u32,
    /// Those that are neither finished nor dropped.
    pub(super) open: u32,
    /// The state of the one that began last, once that is finished.
    newest: Option<RangeState>,
}

impl Replica {
    #[inline]
    pub(crate) fn is_installing(&self) -> bool {
        self.installing
    }

    /// Stops serving as leaseholder, and has the transport told. Returns the snapshot's number.
    pub(crate) fn begin_snapshot(&mut self, queue: QueueHandle<'_>) -> u32 {
        self.installing = true;
        self.end_reports(queue);
        let snapshots = self.activity().snapshots.get_or_insert_default();
        snapshots.begun += 1;
        snapshots.open += 1;
        snapshots.newest = None;
        snapshots.begun
    }

    /// Ends a snapshot, which was finished if it has a state and dropped if not. If the data is
    /// whole again, returns the state to [adopt](Self::adopt) under the same lock.
    pub(crate) fn end_snapshot(
        &mut self,
        number: u32,
        state: Option<&RangeState>,
    ) -> Option<RangeState> {
        let overlapping = &mut self.activity().snapshots;
        let snapshots = overlapping.as_mut()?;
        snapshots.open -= 1;
        if number == snapshots.begun {
            snapshots.newest = state.cloned();
        }
        // While another is open, it may be replacing the data. If the newest was dropped, it may
        // have replaced half.
        let newest = overlapping.take_if(|snapshots| snapshots.open == 0)?.newest?;
        self.installing = false;
        // The one that was finished last wrote the data last.
        Some(state.cloned().unwrap_or(newest))
    }
}
