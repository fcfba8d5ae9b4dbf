//! Writers, and readers that want the present.

use closedts_node::{
    LeaseholderRead, NodeId, Permit, Range, Route, Timestamp, Unavailable, Uncertainty, Write,
};
use rand::RngExt;

use super::{
    Data, KEYS, LogEntry, MAX_OFFSET, Put, World, clocks::ClockFaults, take_any, transactions::Step,
};

const MAX_READERS: usize = 4;

pub struct Evaluating {
    write: Write<'static>,
    key: usize,
    moved: bool,
    /// Whose lock it takes, if it takes one.
    transaction: Option<usize>,
}

/// A write that has applied, and is waiting out its timestamp.
pub struct Acknowledgement {
    key: usize,
    timestamp: Timestamp,
}

pub struct Reader {
    key: usize,
    timestamp: Timestamp,
    uncertainty: Uncertainty,
    must_see: Timestamp,
    /// Its stamp is the plain clock's, which the node would not vouch for, so it stays there.
    stays: bool,
    accepted: Option<(Range, LeaseholderRead)>,
}

impl Reader {
    pub fn waits_for_writes(&self) -> bool {
        self.accepted
            .as_ref()
            .is_some_and(|(_, read)| read.try_ready() == Err(Unavailable::WritesInFlight))
    }
}

impl World {
    pub(super) fn start_write(&mut self, host: usize) {
        let (host, key) = self.any_target(host);
        let age = if self.rng.random() { self.millis(0..=3000) } else { Default::default() };
        self.write(host, key, self.node(host).clock().now() - age);
    }

    pub(super) fn start_lock(&mut self, key: usize, transaction: usize) {
        let Some(host) = self.leaseholder_of(key) else { return };
        let at = self.node(host).clock().now() - self.millis(0..=1000);
        if let Some(write) = self
            .replica_with(host, key)
            .and_then(|(range, _)| Some(range.write(at).ok()?.into_owned()))
        {
            self.stores[host].evaluating.push(Evaluating {
                write,
                key,
                moved: false,
                transaction: Some(transaction),
            });
        }
    }

    /// A key, and usually its leaseholder.
    fn any_target(&mut self, host: usize) -> (usize, usize) {
        match self.any_leaseholder().filter(|_| self.rng.random_ratio(2, 3)) {
            Some((leaseholder, _, data)) => (leaseholder, self.rng.random_range(data.span)),
            None => (host, self.rng.random_range(0..KEYS)),
        }
    }

    fn write(&mut self, host: usize, key: usize, timestamp: Timestamp) {
        let Some((range, data)) = self.replica_with(host, key) else { return };
        if let Ok(mut write) = range.write(timestamp)
            && (!self.has_own_caches || write.move_above(self.stores[host].cache[key]).is_ok())
        {
            let newest =
                self.oracle.versions(key, data.writes[key]).iter().map(|v| v.timestamp).max();
            if let Some(newest) =
                newest.filter(|&newest| newest >= write.timestamp() && self.rng.random())
                && write.move_above(newest).is_ok()
            {
                self.count("write moved above a version");
            }
            self.count(if write.was_moved() { "write moved" } else { "write not moved" });
            // A takeover's floor is the expiration, so only `move_above` tells the next holder of
            // a write that was moved past it.
            let moved =
                write.was_moved() && range.lease_status().is_ok_and(|end| write.timestamp() < end);
            self.stores[host].evaluating.push(Evaluating {
                write: write.into_owned(),
                key,
                moved,
                transaction: None,
            });
        }
    }

    pub(super) fn finish_write(&mut self, any: usize) {
        self.acknowledge(any);
        let host = self.busy_host(|store| !store.evaluating.is_empty());
        let Some(Evaluating { write, key, moved, transaction }) =
            take_any(&mut self.rng, &mut self.stores[host].evaluating)
        else {
            return;
        };
        if self.rng.random_ratio(1, 10) {
            return self.count("write dropped");
        }
        let local_timestamp = write.local_timestamp();
        if let Some(transaction) = transaction {
            let step = Step::lock(transaction, write.timestamp(), local_timestamp);
            let proposed =
                if self.carry_closed { write.propose() } else { write.propose_without_closing() };
            return proposed.iter().for_each(|command| self.propose_step(host, command, key, step));
        }
        if self.rng.random() {
            let (keeper, put) =
                (self.keeping(host).keeper.clone(), Put { key, local_timestamp, moved });
            let queued = match self.carry_closed {
                true => keeper.propose(write, put),
                false => keeper.propose_without_closing(write, put),
            };
            self.count(if queued.is_ok() { "write queued" } else { "write refused at proposal" });
            return self.do_duties(host);
        }
        match if self.carry_closed { write.propose() } else { write.propose_without_closing() } {
            Ok(command) => self.propose(host, &command, key, local_timestamp).moved = moved,
            Err(_) => self.count("write refused at proposal"),
        }
    }

    /// The host has applied or rejected an entry. If that was its own write, it answers or retries.
    pub(super) fn settle(&mut self, host: usize, entry: &LogEntry, wrote: Option<Timestamp>) {
        let store = &mut self.stores[host];
        if store.proposed.extract_if(.., |own| own.id == entry.id).count() == 0 {
            return;
        }
        if let Some(timestamp) = wrote {
            store.acknowledgements.push(Acknowledgement { key: entry.key, timestamp });
            self.acknowledge(host);
        } else if entry.local_timestamp != Timestamp::NONE {
            self.count("write retried");
            self.write(host, entry.key, entry.local_timestamp);
        }
    }

    fn acknowledge(&mut self, host: usize) {
        let now = self.node(host).clock().now();
        for write in
            self.stores[host].acknowledgements.extract_if(.., |write| write.timestamp <= now)
        {
            self.oracle.acknowledged(write.key, write.timestamp);
        }
    }

    pub(super) fn start_read(&mut self, host: usize) {
        let (host, key) = self.any_target(host);
        let gateway = self.any_host();
        let mut stays = false;
        let (timestamp, uncertainty) = if self.rng.random() {
            let node = self.node(host);
            stays = node.clock().stamp().is_err();
            let stamp = node.clock().now();
            (stamp, Uncertainty::server_stamped(NodeId(host as u64), stamp, MAX_OFFSET))
        } else {
            let Ok(first) = self.node(gateway).clock().stamp() else {
                return self.count("stamp refused");
            };
            (
                first,
                Uncertainty::transaction(first, MAX_OFFSET)
                    .observed(NodeId(host as u64), self.node(host).clock().now()),
            )
        };
        let must_see = self.oracle.newest_acknowledged(key);
        let readers = &mut self.stores[host].readers;
        readers.insert(0, Reader { key, timestamp, uncertainty, must_see, stays, accepted: None });
        readers.truncate(MAX_READERS);
    }

    pub(super) fn continue_read(&mut self, _: usize) {
        let host = self.busy_host(|store| !store.readers.is_empty());
        let Some(mut reader) = take_any(&mut self.rng, &mut self.stores[host].readers) else {
            return;
        };
        if self.advance(host, &mut reader).is_none() {
            let forwarded =
                reader.accepted.is_none() && !reader.stays && self.rng.random_ratio(1, 4);
            let host = if forwarded { self.any_host() } else { host };
            self.stores[host].readers.push(reader);
        }
    }

    /// Returns `None` until the read has its answer.
    fn advance(&mut self, host: usize, reader: &mut Reader) -> Option<()> {
        let Some((range, accepted)) = reader.accepted.take() else {
            let (range, data) = self.replica_with(host, reader.key)?;
            match range.route(&reader.uncertainty.read_at(reader.timestamp)) {
                Route::Follower => return self.evaluate(reader, &data, None),
                Route::Leaseholder(accepted) => {
                    let cached = &mut self.stores[host].cache[reader.key];
                    *cached = reader.timestamp.max(*cached);
                    if reader.stays && self.is_beyond_help(host) {
                        reader.must_see = Timestamp::NONE;
                    }
                    reader.accepted = Some((range, accepted));
                }
                Route::Redirect { leaseholder: Unavailable::ClockNotTrusted, .. } => {
                    self.count("read refused for the clock")
                }
                Route::Redirect { .. } => {}
            }
            return None;
        };
        let permit = accepted.try_ready();
        if permit == Err(Unavailable::WritesInFlight) {
            self.count("read waited for writes");
            reader.accepted = Some((range.clone(), accepted));
        }
        let (_, data) =
            self.replica_with(host, reader.key).filter(|(now, _)| now.id() == range.id())?;
        self.evaluate(reader, &data, Some(permit.ok()?))
    }

    fn evaluate(&mut self, reader: &mut Reader, data: &Data, permit: Option<Permit>) -> Option<()> {
        let Reader { key, timestamp, must_see, .. } = *reader;
        self.oracle.served(key, timestamp, data.writes[key]);
        let limits = reader.uncertainty.limits(permit);
        let versions = self.oracle.versions(key, data.writes[key]).iter();
        if let Some(retry) =
            versions.filter_map(|v| limits.retry(timestamp, v.timestamp, v.local_timestamp)).max()
        {
            reader.timestamp = retry;
            self.count("read retried for uncertainty");
            return None;
        }
        let missed = self.clock_faults != ClockFaults::Undetected && timestamp < must_see;
        assert!(
            !missed,
            "key {key}: a present-time read at {timestamp} missed an acknowledged write at {must_see}"
        );
        self.count(if permit.is_some() {
            "present-time read, leaseholder"
        } else {
            "present-time read, follower"
        });
        Some(())
    }

    pub(super) fn replica_with(&self, host: usize, key: usize) -> Option<(Range, Data)> {
        let replica =
            self.stores[host].replicas.values().find(|replica| replica.data.span.contains(&key))?;
        Some((replica.range.clone(), replica.data.clone()))
    }
}
