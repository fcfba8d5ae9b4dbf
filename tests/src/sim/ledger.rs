//! Judges reads of accounts by the transfers alone. It knows nothing of closing, or of the library's locks.

use closedts_node::Timestamp;

use super::KEYS;

/// One side of a committed transfer.
#[derive(Clone, Copy)]
pub struct Row {
    pub timestamp: Timestamp,
    pub local_timestamp: Timestamp,
    pub amount: i64,
}

#[derive(Default)]
pub struct Ledger([History; KEYS]);

#[derive(Default)]
struct History {
    /// In the order in which their locks ended.
    rows: Vec<Row>,
    /// By a read or a feed.
    newest_passed: Timestamp,
    newest_acknowledged: Timestamp,
}

impl Ledger {
    pub fn committed(&mut self, key: usize, row: Row) {
        let (at, passed) = (row.timestamp, self.0[key].newest_passed);
        assert!(at > passed, "account {key}: a row at {at} came after {passed} had been passed");
        self.0[key].rows.push(row);
    }

    /// A replica with the account's first `rows` rows served a read or moved a feed. Returns the balance.
    pub fn passed(&mut self, key: usize, at: Timestamp, rows: usize) -> i64 {
        let history = &mut self.0[key];
        let (had, lacked) = history.rows.split_at(rows);
        assert!(
            lacked.iter().all(|row| row.timestamp > at),
            "account {key}: {at} was passed without a row"
        );
        history.newest_passed = history.newest_passed.max(at);
        had.iter().filter(|row| row.timestamp <= at).map(|row| row.amount).sum()
    }

    pub fn rows(&self, key: usize, rows: usize) -> &[Row] {
        &self.0[key].rows[..rows]
    }

    pub fn acknowledged(&mut self, key: usize, commit: Timestamp) {
        self.0[key].newest_acknowledged = commit.max(self.0[key].newest_acknowledged);
    }

    pub fn newest_acknowledged(&self, key: usize) -> Timestamp {
        self.0[key].newest_acknowledged
    }
}
