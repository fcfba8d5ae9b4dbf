//! Holds served reads against writes. It knows nothing of LAIs, promises or closing.

use std::collections::VecDeque;

/// A read is stale if its replica lacked a write at or below the read's timestamp, whether that
/// write had already been committed or was committed later.
pub(crate) struct Checker {
    ranges: Vec<History>,
    pub(crate) violations: u64,
    pub(crate) first_violation: Option<String>,
}

#[derive(Clone, Default)]
struct History {
    newest_read: u64,
    /// How many writes every replica has.
    everywhere: u64,
    /// The timestamps of the writes after those, in commit order.
    recent: VecDeque<u64>,
}

impl Checker {
    pub(crate) fn new(ranges: usize) -> Self {
        Self { ranges: vec![History::default(); ranges], violations: 0, first_violation: None }
    }

    pub(crate) fn committed(&mut self, range: usize, write: u64) {
        let history = &mut self.ranges[range];
        history.recent.push_back(write);
        let read = history.newest_read;
        if write <= read {
            self.violation(read, write, "was committed afterwards");
        }
    }

    /// The range's oldest recent write has reached every replica.
    pub(crate) fn replicated(&mut self, range: usize) {
        let history = &mut self.ranges[range];
        history.recent.pop_front();
        history.everywhere += 1;
    }

    /// A replica that had the range's first `writes` writes served a read.
    pub(crate) fn served(&mut self, range: usize, read: u64, writes: u64) {
        let history = &mut self.ranges[range];
        history.newest_read = history.newest_read.max(read);
        let mut lacking = history.recent.iter().skip((writes - history.everywhere) as usize);
        if let Some(&write) = lacking.find(|&&write| write <= read) {
            self.violation(read, write, "had not reached the replica");
        }
    }

    fn violation(&mut self, read: u64, write: u64, how: &str) {
        self.violations += 1;
        let describe = || format!("a read at {read} missed a write at {write}, which {how}");
        self.first_violation.get_or_insert_with(describe);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_is_stale_if_its_replica_lacks_a_write_at_or_below_it() {
        let mut checker = Checker::new(1);
        checker.committed(0, 10);
        checker.replicated(0);
        checker.committed(0, 20);
        checker.served(0, 19, 1);
        checker.served(0, 20, 2);
        assert_eq!(checker.violations, 0);
        checker.served(0, 20, 1);
        assert_eq!(checker.violations, 1);
    }

    #[test]
    fn a_read_is_stale_if_a_write_lands_below_it_later() {
        let mut checker = Checker::new(2);
        checker.served(0, 20, 0);
        checker.committed(0, 21);
        checker.committed(1, 5);
        assert_eq!(checker.violations, 0);
        checker.committed(0, 20);
        assert_eq!(checker.violations, 1);
    }
}
