//! Readers that have a timestamp or the present closed on request.

use closedts_node::{Declined, Grant, Read, Request, Timestamp, Uncertainty};
use rand::RngExt;

use super::{KEYS, MAX_OFFSET, World, clocks::ClockFaults, take_any};

const MAX_ASKING: usize = 4;

pub struct Asking {
    request: Request,
    /// Each with the newest write or transfer that was acknowledged before a present-time read began.
    keys: Vec<(usize, Timestamp)>,
    is_present: bool,
}

impl World {
    pub(super) fn start_request(&mut self, host: usize) {
        let (node, one) = (self.node(host), self.rng.random_range(0..KEYS));
        let keys = if self.rng.random() { one..one + 1 } else { 0..KEYS };
        let ranges = keys.clone().map(|key| Some(self.replica_with(host, key)?.0.id()));
        let Some(mut ranges) = ranges.collect::<Option<Vec<_>>>() else { return };
        ranges.dedup();
        let gateway = self.any_host();
        let (request, is_present) =
            match (self.rng.random_range(0..4), self.node(gateway).clock().stamp()) {
                (0, Ok(stamp)) => (
                    node.request(
                        &ranges,
                        &Uncertainty::transaction(stamp, MAX_OFFSET).read_at(stamp),
                    ),
                    true,
                ),
                (1, Ok(stamp)) => (
                    node.request(&ranges, &Read::at(stamp + MAX_OFFSET - self.millis(0..=2000))),
                    false,
                ),
                _ => (node.request_present(&ranges), true),
            };
        let must_see =
            |key| self.oracle.newest_acknowledged(key).max(self.ledger.newest_acknowledged(key));
        let keys = keys.map(|key| (key, must_see(key))).collect();
        let asking = &mut self.stores[host].asking;
        asking.insert(0, Asking { request, keys, is_present });
        asking.truncate(MAX_ASKING);
    }

    pub(super) fn continue_request(&mut self, _: usize) {
        let host = self.busy_host(|store| !store.asking.is_empty());
        let Some(mut asking) = take_any(&mut self.rng, &mut self.stores[host].asking) else {
            return;
        };
        if self.rng.random() {
            self.exchange_promptly(host);
        }
        match asking.request.try_ready() {
            // Anything may happen between the answer and the storage snapshot.
            Ok(grant) if self.rng.random_ratio(3, 4) => match self.serve(host, &grant, &asking) {
                Some(retry) => asking.request = grant.retry(retry),
                None => return,
            },
            Ok(_) => {}
            Err(redirect) if redirect.cause == Declined::Deadline => self.count("request waited"),
            Err(_) => return self.count("request redirected"),
        }
        self.stores[host].asking.push(asking);
    }

    /// The host's messages get to their nodes, and theirs get back.
    fn exchange_promptly(&mut self, host: usize) {
        for from in [host].into_iter().chain(0..self.stores.len()) {
            for message in self.network.take_messages(from) {
                self.network.deliver_message(from, message);
            }
        }
    }

    /// Returns the timestamp to retry at, if a value is uncertain.
    fn serve(&mut self, host: usize, grant: &Grant, asking: &Asking) -> Option<Timestamp> {
        let (at, mut retry, mut balances, mut is_remote) =
            (grant.timestamp(), None, Vec::new(), false);
        for &(key, _) in &asking.keys {
            let (range, data) = self.replica_with(host, key)?;
            let is_whole = self.stores[host].replicas[&range.id()].installing.is_none();
            let Some(limits) = grant.confirm(&data.state).ok().filter(|_| is_whole) else {
                self.count("grant outdated");
                return None;
            };
            self.oracle.served(key, at, data.writes[key]);
            balances.push(self.ledger.passed(key, at, data.accounts[key].rows));
            let versions = self
                .oracle
                .versions(key, data.writes[key])
                .iter()
                .map(|v| (v.timestamp, v.local_timestamp));
            let rows = self
                .ledger
                .rows(key, data.accounts[key].rows)
                .iter()
                .map(|row| (row.timestamp, row.local_timestamp));
            retry = versions
                .chain(rows)
                .map(|(value, written)| limits.retry(at, value, written))
                .fold(retry, Ord::max);
            is_remote |= limits.local.is_some() && self.leaseholder_of(key) != Some(host);
        }
        self.check_total(&balances, at);
        if retry.is_some() {
            self.count("request retried for uncertainty");
            return retry;
        }
        if asking.is_present && self.clock_faults != ClockFaults::Undetected {
            for &(key, must_see) in &asking.keys {
                assert!(
                    at >= must_see,
                    "key {key}: a read on request at {at} missed what was acknowledged at {must_see}"
                );
            }
        }
        self.count(match (is_remote, asking.is_present) {
            (true, true) => "present-time read on request",
            (true, false) => "read on request",
            (false, _) => "request served without a message",
        });
        None
    }
}
