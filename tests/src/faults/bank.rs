//! Clients of the store's accounts, and a check of what they saw that uses nothing of closedts.

use std::{
    collections::BTreeSet,
    thread,
    time::{Duration, Instant},
};

use closedts_node::{NodeId, Timestamp};
use closedts_store::{
    client::{Client, Pace},
    protocol::{Freshness, Request, Response},
};
use rand::{RngExt, rngs::SmallRng, seq::IndexedRandom};

use super::{checker::Version, clients::version, deployment::CLOCK_SPREAD_MS};

/// They lie among the other keys, so splits and merges move them.
const ACCOUNTS: [&str; 6] = [
    "global/1/account",
    "key/04/account",
    "key/07/account",
    "key/10/account",
    "key/12/account",
    "key/15/account",
];
const PAUSE: Duration = Duration::from_millis(20);
const LINGER: Duration = Duration::from_millis(250);

/// What one client saw.
#[derive(Default)]
pub struct Bank {
    /// Each transfer's commit timestamp, and when it was acknowledged.
    pub transfers: Vec<(u64, Instant)>,
    pub reads: Vec<Balances>,
    /// Each item of the feed: its new rows, and then the timestamp that it passed.
    pub feed: Vec<(Vec<Version>, u64)>,
}

pub struct Balances {
    pub timestamp: u64,
    pub balances: Vec<(String, i64)>,
    /// When it began, if it wanted the present.
    pub present_at: Option<Instant>,
}

pub struct Teller {
    pub client: Client,
    pub nodes: u64,
    pub rng: SmallRng,
    pub bank: Bank,
}

pub fn is_account(key: &str) -> bool {
    ACCOUNTS.contains(&key)
}

impl Teller {
    /// Some transfers take long, and some are abandoned before or after they commit.
    pub fn transfer(&mut self) {
        let (node, amount) = (self.any_node(), self.rng.random_range(1..100));
        let accounts = ACCOUNTS.sample_array(&mut self.rng).expect("there are two");
        let pace = || match self.rng.random_range(0..40) {
            0 => Pace::WalkAway,
            1..8 => {
                thread::sleep(LINGER);
                Pace::Linger
            }
            _ => Pace::Go,
        };
        if let Some(commit) = self.client.transfer(node, accounts, amount, pace) {
            // Until the slowest clock has reached it.
            let spread = Duration::from_millis(CLOCK_SPREAD_MS as u64);
            thread::sleep((commit + spread).since(Timestamp::wall()));
            self.bank.transfers.push((commit.0, Instant::now()));
        }
        thread::sleep(PAUSE);
    }

    pub fn read(&mut self) {
        let (node, began) = (self.any_node(), Instant::now());
        let at = match self.rng.random_range(0..8) {
            0 => Freshness::OnRequest(None),
            1 => Freshness::OnRequest(Some(Timestamp::wall() - PAUSE)),
            _ => Freshness::Resolved,
        };
        if let Ok(Response::Rows { at: served, rows, .. }) =
            self.client.ask(node, &Request::Balances { accounts: accounts(), at })
        {
            self.bank.reads.push(Balances {
                timestamp: served.0,
                balances: rows
                    .into_iter()
                    .map(|row| (row.key, row.value.parse().unwrap()))
                    .collect(),
                present_at: matches!(at, Freshness::OnRequest(None)).then_some(began),
            });
        }
        thread::sleep(PAUSE);
    }

    /// Follows one node's feed until that ends, or for a second. The next call takes up with any node.
    pub fn follow_feed(&mut self, mut client: Client) {
        let (node, start) = (self.any_node(), Instant::now());
        let mut item = client.ask(node, &Request::Feed { accounts: accounts() });
        while let Ok(Response::Rows { at, rows, .. }) = item {
            self.bank.feed.push((rows.into_iter().map(version).collect(), at.0));
            if start.elapsed() > Duration::from_secs(1) {
                return;
            }
            item = client.more(node);
        }
        thread::sleep(PAUSE);
    }

    fn any_node(&mut self) -> NodeId {
        NodeId(self.rng.random_range(1..=self.nodes))
    }
}

impl Bank {
    pub fn merge(mut self, other: Self) -> Self {
        self.transfers.extend(other.transfers);
        self.reads.extend(other.reads);
        self.feed.extend(other.feed);
        self
    }

    pub fn counts(&self) -> [(&'static str, u64); 4] {
        let present = self.reads.iter().filter(|read| read.present_at.is_some());
        [
            ("transfers acknowledged", self.transfers.len() as u64),
            ("totals read", self.reads.len() as u64),
            ("totals read at the present, on request", present.count() as u64),
            ("timestamps passed by the feed", self.feed.len() as u64),
        ]
    }

    /// `rows` are the accounts' rows that the nodes had at the end.
    pub fn check(&self, rows: &BTreeSet<Version>) -> Vec<String> {
        let wrong_reads = self.reads.iter().filter_map(|read| self.check_read(read, rows));
        wrong_reads.chain(self.late_rows()).collect()
    }

    fn check_read(
        &self,
        Balances { timestamp, balances, present_at }: &Balances,
        rows: &BTreeSet<Version>,
    ) -> Option<String> {
        let amount = |row: &Version| row.value.split_once(':').unwrap().1.parse::<i64>().unwrap();
        let truth = |account: &String| {
            rows.iter()
                .filter(|row| row.key == *account && row.timestamp <= *timestamp)
                .map(amount)
                .sum::<i64>()
        };
        let missed = self
            .transfers
            .iter()
            .find(|&&(commit, when)| Some(when) < *present_at && commit > *timestamp);
        if balances.iter().map(|(_, balance)| balance).sum::<i64>() != 0 {
            Some(format!("the total was not kept at {timestamp}: {balances:?}"))
        } else if balances.iter().any(|(account, balance)| truth(account) != *balance) {
            Some(format!("the balances were not exact at {timestamp}: {balances:?}"))
        } else {
            missed.map(|(commit, _)| {
                format!("a present-time read missed the transfer at {commit}, at {timestamp}")
            })
        }
    }

    fn late_rows(&self) -> Vec<String> {
        let (mut seen, mut passed, mut late) = (BTreeSet::new(), 0, Vec::new());
        for (rows, timestamp) in &self.feed {
            let new = rows.iter().filter(|row| seen.insert(*row) && row.timestamp <= passed);
            late.extend(
                new.map(|row| format!("the feed got {row:?} after it had passed {passed}")),
            );
            passed = passed.max(*timestamp);
        }
        late
    }
}

fn accounts() -> Vec<String> {
    ACCOUNTS.map(String::from).into()
}
