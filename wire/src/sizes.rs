use std::time::Duration;

use crate::limits;

/// Where work is cut into pieces, and where it is refused. Tests make these small, to cross them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// Ranges in one message from a store.
    pub batch: usize,
    /// Entries in one frame or update of a change.
    pub frame: usize,
    /// Ranges in one frame of a snapshot or a catch-up. A tick may have to wait for one.
    pub catch_up_frame: usize,
    /// Changes of each sender that a consumer may fall behind by, before it is sent the newest state instead.
    pub queued_changes: usize,
    /// Removals that it may then miss, before it is sent a snapshot instead.
    pub missed_removals: usize,
    /// A lease with this many ranges under one policy gets a group to itself.
    pub own_group: usize,
    /// At most [`limits::TABLE_RANGES`].
    pub table_ranges: usize,
    /// At most [`limits::HANDSHAKES`].
    pub handshakes: usize,
    /// A store stops reporting on request once nobody has asked for this long, or twice that.
    pub reports_quiet: Duration,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            batch: 1 << 14,
            frame: limits::FRAME_ENTRIES,
            catch_up_frame: 1 << 12,
            queued_changes: 256,
            missed_removals: 1 << 20,
            own_group: 256,
            table_ranges: limits::TABLE_RANGES,
            handshakes: limits::HANDSHAKES,
            reports_quiet: Duration::from_secs(10),
        }
    }
}
