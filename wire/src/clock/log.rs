use std::time::Duration;

use tracing::{error, info, warn};

use super::ClockStatus;

impl ClockStatus {
    /// Logs the start and the end of holdover and of the fence, since the clock stood as `before`.
    pub fn log_changes(&self, before: &Self) {
        match (before.holdover_nanos, self.holdover_nanos) {
            (None, Some(gap)) => warn!(
                by = ?Duration::from_nanos(gap.unsigned_abs()),
                direction = if gap > 0 { "forward" } else { "back" },
                "the wall clock stepped; in holdover, keeping the time from before"
            ),
            (Some(_), None) => info!("holdover has ended; following the wall clock again"),
            _ => {}
        }
        match (before.fenced, self.fenced) {
            (false, true) => error!(
                "fenced: most peers' clocks are beyond the maximum offset from this node's, so it takes no lease, starts no write and serves no present-time read"
            ),
            (true, false) => info!("the fence has lifted"),
            _ => {}
        }
    }
}
