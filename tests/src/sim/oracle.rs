//! Judges reads by the writes alone. It knows nothing of leases, LAIs or promises.

use closedts_node::Timestamp;

use super::KEYS;

#[derive(Clone, Copy)]
pub struct Version {
    pub timestamp: Timestamp,
    pub local_timestamp: Timestamp,
    pub moved: bool,
}

#[derive(Default)]
pub struct Oracle {
    keys: [History; KEYS],
    pub digest: u64,
}

#[derive(Default)]
struct History {
    /// In commit order.
    writes: Vec<Version>,
    newest_read: Timestamp,
    newest_acknowledged: Timestamp,
}

impl Oracle {
    pub fn committed(&mut self, key: usize, version: Version) {
        let (write, read) = (version.timestamp, self.keys[key].newest_read);
        assert!(
            write > read,
            "key {key}: a write at {write} landed under a read that was served at {read}"
        );
        let shares = |other: &Version| other.moved && version.moved && other.timestamp == write;
        assert!(
            !self.keys[key].writes.iter().any(shares),
            "key {key}: two writes were moved to {write}"
        );
        self.keys[key].writes.push(version);
    }

    /// A replica that had the key's first `writes` writes served a read.
    pub fn served(&mut self, key: usize, read: Timestamp, writes: usize) {
        let history = &mut self.keys[key];
        let missed = history.writes[writes..].iter().find(|write| write.timestamp <= read);
        assert!(
            missed.is_none(),
            "key {key}: a read at {read} missed a write at {}",
            missed.unwrap().timestamp
        );
        history.newest_read = history.newest_read.max(read);
        self.digest = self.digest.rotate_left(7).wrapping_add(read.0 ^ writes as u64);
    }

    /// What such a replica has on disk.
    pub fn versions(&self, key: usize, writes: usize) -> &[Version] {
        &self.keys[key].writes[..writes]
    }

    pub fn acknowledged(&mut self, key: usize, write: Timestamp) {
        let newest = &mut self.keys[key].newest_acknowledged;
        *newest = write.max(*newest);
    }

    /// A present-time read that begins now must see this write.
    pub fn newest_acknowledged(&self, key: usize) -> Timestamp {
        self.keys[key].newest_acknowledged
    }
}
