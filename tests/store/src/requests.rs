//! Writes and reads. They run on the client's thread, side by side with the engine and the ticks.

mod on_request;
mod transactions;

use std::{
    sync::{
        Arc,
        mpsc::{SyncSender, sync_channel},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use closedts_node::{
    Declined, Keeper, Node, Range, Redirect, Route, Timestamp, Unavailable, Uncertainty, Write,
};
use redb::Database;

use crate::{
    disk::{Descriptor, END, View},
    engine::{Data, Entry, Event, Reply},
    protocol::{ReadTime, Request, Response, Role},
    server::{Options, Step},
};

const PATIENCE: Duration = Duration::from_secs(2);

pub struct Store {
    pub node: Node,
    pub keeper: Keeper<Entry>,
    pub database: Arc<Database>,
    pub events: SyncSender<Event>,
    pub options: Options,
}

impl Store {
    pub fn handle(&self, request: Request) -> Result<Option<Response>> {
        let response = match request {
            Request::Put { key, value } => self.put(key, value),
            Request::Get { key, at } => self.get(&key, at),
            Request::Scan { start, end, max_staleness } => self.scan(&start, &end, max_staleness),
            Request::Transact { account, transaction, step } => {
                self.transact(account, transaction, step)
            }
            Request::Balances { accounts, at } => self.balances(&accounts, at),
            Request::Feed { .. } => bail!("a feed needs a connection"),
            Request::Change { key, change } => {
                self.ask_engine(|reply| Event::Change(key, change, reply))
            }
            Request::Status => self.ask_engine(Event::Status),
            Request::Dump => {
                let rows = self.view()?.versions("", END)?;
                Ok(Response::Rows { at: Timestamp::MAX, rows, served_as: Role::Follower })
            }
            Request::Raft { range, clock, message } => {
                // A reading from too far ahead is left out, but its message is not: a node with a
                // wrong clock still replicates, and so is current when the clock is put right.
                _ = self.node.clock().observe(clock);
                self.events
                    .send(Event::Raft(range, protobuf::Message::parse_from_bytes(&message)?))?;
                return Ok(None);
            }
        };
        Ok(Some(response.unwrap_or_else(refusal)))
    }

    fn put(&self, key: String, value: String) -> Result<Response> {
        let range = self.range_of(&key)?;
        let mut write = range.write(self.node.clock().now())?;
        // After the write has started, so that a split from here on gets it refused.
        let view = self.view()?;
        holding(&view, &range, &key)?;
        // A value from a leaseholder with a faster clock must not hide this one.
        if let Some(newest) = view.history(&key, Timestamp::NONE, Timestamp::MAX)?.next_back() {
            write.move_above(newest?.timestamp)?;
        }
        let data = Data::Put { key, value, local_timestamp: write.local_timestamp() };
        let response = self.propose(write, data)?;
        if let Response::Written(timestamp) = response {
            self.node.clock().wait_until_blocking(timestamp);
        }
        Ok(response)
    }

    fn propose(&self, write: Write<'_>, data: Data) -> Result<Response> {
        // Giving up on the answer releases nothing: the write holds until the log decides it.
        wait_for_answer(|reply| {
            let entry = Entry { data, reply: Some(reply) };
            Ok(match self.options.side_transport_only {
                true => self.keeper.propose_without_closing(write, entry),
                false => self.keeper.propose(write, entry),
            }?)
        })
    }

    fn get(&self, key: &str, time: ReadTime) -> Result<Response> {
        let clock = self.node.clock();
        let (now, max_offset) = (clock.now(), clock.max_offset());
        let (mut at, uncertainty) = match time {
            ReadTime::AsOf(at) => (at, Uncertainty::NONE),
            ReadTime::Now => (now, Uncertainty::server_stamped(self.node.id(), now, max_offset)),
            ReadTime::Transaction(first) => {
                (first, Uncertainty::transaction(first, max_offset).observed(self.node.id(), now))
            }
            ReadTime::OnRequest(at) => {
                let (at, view) = self.close_on_request(&[key.into()], at)?;
                let served_as = self.role(&view.range_of(key)?.ok_or(Unavailable::NoReplica)?);
                return Ok(Response::Rows {
                    at,
                    rows: view.rows(key, &format!("{key}\0"), at)?,
                    served_as,
                });
            }
        };
        let range = self.range_of(key)?;
        loop {
            // Only accounts have locks.
            let permit = match range.ignoring_locks().route(&uncertainty.read_at(at)) {
                Route::Follower => None,
                Route::Leaseholder(read) => Some(read.ready_blocking(Instant::now() + PATIENCE)?),
                Route::Redirect { .. } if self.skips(Step::FollowerCheck) => None,
                Route::Redirect { leaseholder, .. } => bail!(leaseholder),
            };
            let view = self.view()?;
            let descriptor = holding(&view, &range, key)?;
            let limits = uncertainty.limits(permit);
            let above = view.history(key, at, limits.global)?.collect::<Result<Vec<_>>>()?;
            let retry =
                above.iter().filter_map(|v| limits.retry(at, v.timestamp, v.local_timestamp)).max();
            if let Some(retry) = retry.filter(|_| !self.skips(Step::UncertaintyRetry)) {
                clock.wait_until_blocking(retry);
                at = retry;
                continue;
            }
            let rows = view.rows(key, &format!("{key}\0"), at)?;
            let served_as = permit.map_or(self.role(&descriptor), |_| Role::Leaseholder);
            return Ok(Response::Rows { at, rows, served_as });
        }
    }

    fn scan(&self, start: &str, end: &str, max_staleness: Duration) -> Result<Response> {
        let oldest = self.node.clock().now() - max_staleness;
        let (at, view) = self.newest_view(oldest, |view| covering(view, start, end))?;
        let served_as = self.role(&covering(&view, start, end)?[0]);
        Ok(Response::Rows { at, rows: view.rows(start, end, at)?, served_as })
    }

    /// The newest timestamp that some ranges can all serve, and a storage snapshot to read it from.
    fn newest_view(
        &self,
        oldest: Timestamp,
        find: impl Fn(&View) -> Result<Vec<Descriptor>>,
    ) -> Result<(Timestamp, View)> {
        let ids: Vec<_> = find(&self.view()?)?.iter().map(Descriptor::id).collect();
        // Before asking, since a merge may bring locks that the answer knew nothing of.
        let asked: Vec<_> = ids
            .iter()
            .map(|&id| (id, self.node.range(id).map(|range| range.generation())))
            .collect();
        let at = self.node.negotiate(&ids, oldest)?.min(self.node.clock().now());
        let view = self.view()?;
        if !find(&view)?.iter().map(|range| (range.id(), Some(range.state.generation()))).eq(asked)
        {
            bail!(Unavailable::RangeChanged);
        }
        Ok((at, view))
    }

    fn range_of(&self, key: &str) -> Result<Range> {
        let range =
            self.view()?.range_of(key)?.and_then(|descriptor| self.node.range(descriptor.id()));
        Ok(range.ok_or(Unavailable::NoReplica)?)
    }

    fn ask_engine(&self, event: impl FnOnce(Reply) -> Event) -> Result<Response> {
        wait_for_answer(|reply| Ok(self.events.send(event(reply))?))
    }

    fn role(&self, range: &Descriptor) -> Role {
        let leads = range.state.lease().is_some_and(|lease| lease.holder() == self.node.id());
        if leads { Role::LeaseholderAsFollower } else { Role::Follower }
    }

    fn view(&self) -> Result<View> {
        View::of(&self.database)
    }

    fn skips(&self, step: Step) -> bool {
        self.options.skip == Some(step)
    }
}

fn wait_for_answer(ask: impl FnOnce(Reply) -> Result<()>) -> Result<Response> {
    let (reply, answer) = sync_channel(1);
    ask(reply)?;
    Ok(answer.recv_timeout(PATIENCE).unwrap_or(Response::Unknown))
}

pub fn refusal(error: anyhow::Error) -> Response {
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(&Unavailable::LeaseholderIs(node)), _) => Response::Redirect(node),
        (_, Some(&Redirect { leaseholder: Some(node), cause, .. }))
            if cause != Declined::TooFarAhead =>
        {
            Response::Redirect(node)
        }
        _ => Response::Refused(error.to_string()),
    }
}

/// Checks in a storage snapshot that the key belongs to the range.
fn holding(view: &View, range: &Range, key: &str) -> Result<Descriptor> {
    Ok(view
        .range_of(key)?
        .filter(|holder| holder.id() == range.id())
        .ok_or(Unavailable::RangeChanged)?)
}

/// The ranges that hold `start..end`, if this node has them all.
fn covering(view: &View, start: &str, end: &str) -> Result<Vec<Descriptor>> {
    let ranges: Vec<_> =
        view.ranges()?.into_iter().filter(|range| range.overlaps(start, end)).collect();
    let whole = ranges.first().is_some_and(|first| first.holds(start))
        && ranges.last().is_some_and(|last| *end <= *last.end)
        && ranges.is_sorted_by(|left, right| left.end == right.start);
    if whole { Ok(ranges) } else { bail!(Unavailable::NoReplica) }
}
