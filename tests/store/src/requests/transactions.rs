//! Transfers between accounts, and reading those: as balances, and as a feed.

use std::{collections::BTreeSet, pin::pin};

use anyhow::{Result, bail};
use closedts_node::{Range, Timestamp, Unavailable};
use futures_util::StreamExt;

use super::{Store, holding, wait_for_answer};
use crate::{
    disk::{Descriptor, Lock, View},
    engine::{Data, Entry},
    protocol::{Freshness, Response, Role, TransactionStep, Version},
};

impl Store {
    pub(super) fn transact(
        &self,
        account: String,
        transaction: u64,
        step: TransactionStep,
    ) -> Result<Response> {
        let range = self.range_of(&account)?;
        let TransactionStep::Lock { primary, amount } = step else {
            let data = Data::Resolve { account, transaction, step };
            return wait_for_answer(|reply| {
                Ok(self.keeper.propose_with(
                    &range,
                    Entry { data, reply: Some(reply) },
                    Range::resolve_locks,
                )?)
            });
        };
        let write = range.write(self.node.clock().now())?;
        holding(&self.view()?, &range, &account)?;
        let (timestamp, local_timestamp) = (write.timestamp(), write.local_timestamp());
        let lock = Lock { transaction, primary, amount, timestamp, local_timestamp };
        self.propose(write, Data::Lock { account, lock })
    }

    pub(super) fn balances(&self, accounts: &[String], freshness: Freshness) -> Result<Response> {
        let (at, view) = match freshness {
            Freshness::OnRequest(at) => self.close_on_request(accounts, at)?,
            Freshness::Resolved => {
                self.newest_view(Timestamp::NONE, |view| ranges_of(view, accounts))?
            }
        };
        let balance = |account: &String| {
            let mut sum = 0;
            for row in view.history(account, Timestamp::NONE, at)? {
                sum += row?.transfer().map_or(0, |(_, amount)| amount);
            }
            Ok(Version {
                key: account.clone(),
                timestamp: at,
                value: sum.to_string(),
                local_timestamp: Timestamp::NONE,
            })
        };
        let rows = accounts.iter().map(balance).collect::<Result<_>>()?;
        Ok(Response::Rows { at, rows, served_as: Role::Follower })
    }

    /// Sends rows until that fails, or one of the ranges changes.
    pub fn feed(
        &self,
        accounts: &[String],
        mut send: impl FnMut(&Response) -> Result<()>,
    ) -> Result<()> {
        let watched: Vec<_> =
            ranges_of(&self.view()?, accounts)?.iter().map(Descriptor::id).collect();
        let (mut timestamps, mut sent) = (pin!(self.node.watch(&watched)), BTreeSet::new());
        // After the watch has begun, which then ends before it gives a timestamp for any other keys.
        let view = self.view()?;
        let is_as_told = |range: &Descriptor| {
            self.node
                .range(range.id())
                .is_some_and(|told| told.generation() == range.state.generation())
        };
        let ranges = ranges_of(&view, accounts)?;
        if !ranges.iter().map(Descriptor::id).eq(watched) || !ranges.iter().all(is_as_told) {
            bail!(Unavailable::RangeChanged);
        }
        drop(view);
        while let Some(at) = pollster::block_on(timestamps.next()).transpose()? {
            let (view, mut rows) = (self.view()?, Vec::new());
            // All of them, so that a row that came too late would be sent, and noticed.
            for account in accounts {
                rows.extend(view.versions(account, &format!("{account}\0"))?);
            }
            rows.retain(|row| sent.insert(row.clone()));
            send(&Response::Rows { at, rows, served_as: Role::Follower })?;
        }
        Ok(())
    }
}

/// Each once, in key order.
pub(super) fn ranges_of(view: &View, keys: &[String]) -> Result<Vec<Descriptor>> {
    let mut ranges = view.ranges()?;
    ranges.retain(|range| keys.iter().any(|key| range.holds(key)));
    let has_all = keys.iter().all(|key| ranges.iter().any(|range| range.holds(key)));
    if has_all { Ok(ranges) } else { bail!(Unavailable::NoReplica) }
}
