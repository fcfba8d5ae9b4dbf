//! Reads that this node serves once their leaseholders have closed them.

use std::time::Instant;

use anyhow::Result;
use closedts_node::{Read, Timestamp};

use super::{PATIENCE, Store, transactions::ranges_of};
use crate::{
    disk::{Descriptor, View},
    server::Step,
};

impl Store {
    /// Returns a storage snapshot that has every version of the keys up to the timestamp, which is the
    /// present unless one is given.
    pub(super) fn close_on_request(
        &self,
        keys: &[String],
        at: Option<Timestamp>,
    ) -> Result<(Timestamp, View)> {
        let ranges: Vec<_> = ranges_of(&self.view()?, keys)?.iter().map(Descriptor::id).collect();
        let (deadline, mut was_retried) = (Instant::now() + PATIENCE, false);
        let mut request = match at {
            Some(at) => self.node.request(&ranges, &Read::at(at)),
            None => self.node.request_present(&ranges),
        };
        loop {
            let grant = request.ready_blocking(deadline)?;
            let (at, view, mut retry) = (grant.timestamp(), self.view()?, None);
            for range in ranges_of(&view, keys)? {
                let limits = grant.confirm(&range.state)?;
                for key in keys.iter().filter(|key| range.holds(key)) {
                    for version in view.history(key, at, limits.global)? {
                        let version = version?;
                        retry =
                            retry.max(limits.retry(at, version.timestamp, version.local_timestamp));
                    }
                }
            }
            let Some(retry) = retry.filter(|_| !self.skips(Step::UncertaintyRetry)) else {
                if was_retried {
                    self.node.clock().wait_until_blocking(at);
                }
                return Ok((at, view));
            };
            (request, was_retried) = (grant.retry(retry), true);
        }
    }
}
