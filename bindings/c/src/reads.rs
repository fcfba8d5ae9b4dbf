//! Follower reads, and the leaseholder's.

use std::ffi::c_char;

use closedts_bindings::{Code, Failure, Reading, Timestamps};
use closedts_node::{RangeId, Read, ReadKind, Route, Timestamp, Unavailable};

use crate::{
    call::{call, closedts_error, give},
    handles::{closedts_handle, insert_exclusive, with_exclusive, with_node},
    pointers::{Items, Out, Room, Text, fixed_text, given},
    values::{Value, closedts_permit, closedts_range},
    waits::{closedts_waiting, wait},
};

/// It is read-only and takes no locks, and its client chose its timestamp. Only this suits a follower.
pub const CLOSEDTS_READ_PLAIN: u32 = 0;
/// It takes locks.
pub const CLOSEDTS_READ_LOCKING: u32 = 1;
/// It writes too.
pub const CLOSEDTS_READ_WRITE: u32 = 2;
/// It has no defined result at a past timestamp.
pub const CLOSEDTS_READ_NON_MVCC: u32 = 3;
/// The serving node chose its timestamp.
pub const CLOSEDTS_READ_SERVER_TIMESTAMP: u32 = 4;

/// A read that a replica is asked to serve. With only a timestamp, it is a plain one.
#[repr(C)]
pub struct closedts_read {
    /// The timestamp to read at.
    pub timestamp: u64,
    /// A transaction's global uncertainty limit, or 0.
    pub uncertainty_limit: u64,
    /// One of `CLOSEDTS_READ_`.
    pub kind: u32,
    /// For a store that tells of its locks, but checks for them itself: go by the closed timestamp.
    pub ignore_locks: bool,
}

/// One read of a batch.
#[repr(C)]
pub struct closedts_check {
    /// Its range.
    pub range: u64,
    /// The read.
    pub read: closedts_read,
}

/// The outcome of one.
#[repr(C)]
pub struct closedts_verdict {
    /// `CLOSEDTS_OK` if the replica may serve it.
    pub code: Code,
    /// The newest timestamp that the replica can serve.
    pub newest: u64,
}

/// Why a replica can serve what it can.
#[repr(C)]
pub struct closedts_explanation {
    /// The newest timestamp that it can serve.
    pub newest: u64,
    /// What holds it back, as a word for programs, or "none".
    pub cause: [c_char; 32],
    /// The same, for a person.
    pub sentence: [c_char; 472],
}

const KINDS: [ReadKind; 5] = [
    ReadKind::Plain,
    ReadKind::Locking,
    ReadKind::Write,
    ReadKind::NonMvcc,
    ReadKind::ServerTimestamp,
];

impl closedts_read {
    /// A kind that is not known is not plain.
    #[inline(always)]
    pub(crate) fn read(&self) -> Read {
        let kind = KINDS.get(self.kind as usize).copied().unwrap_or(ReadKind::Write);
        Read {
            timestamp: Timestamp(self.timestamp),
            uncertainty_limit: Timestamp(self.uncertainty_limit),
            kind,
        }
    }
}

impl From<Read> for closedts_read {
    fn from(Read { timestamp, uncertainty_limit, kind }: Read) -> Self {
        let kind = KINDS
            .iter()
            .position(|&known| known == kind)
            .map_or(CLOSEDTS_READ_WRITE, |kind| kind as u32);
        Self {
            timestamp: timestamp.0,
            uncertainty_limit: uncertainty_limit.0,
            kind,
            ignore_locks: false,
        }
    }
}

pub(crate) fn range_ids(ranges: &Items<u64>, count: usize) -> Result<Vec<RangeId>, Failure> {
    Ok(ranges.slice(count)?.iter().copied().map(RangeId).collect())
}

/// May this replica serve the read as a follower? If so, take the storage snapshot next, and check in
/// it that the keys belong to the range. It gives the newest timestamp that the replica can serve.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_range_check(
    range: Option<&closedts_range>,
    read: Option<&closedts_read>,
    newest: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(newest, error, || {
        let (asked, read) = given(read).map(|asked| (asked, asked.read()))?;
        closedts_range::with(range, |range| {
            Ok(if asked.ignore_locks {
                range.ignoring_locks().check(&read)
            } else {
                range.check(&read)
            }?
            .0)
        })
    })
}

/// The same for a batch, by range id, with a verdict for each.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_check(
    node: closedts_handle,
    checks: Items<closedts_check>,
    count: usize,
    mut verdicts: Room<closedts_verdict>,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        with_node(node, |host| {
            for (closedts_check { range, read }, verdict) in
                checks.slice(count)?.iter().zip(verdicts.slice(count)?)
            {
                let (node, range) = (&host.node, RangeId(*range));
                let checked = if read.ignore_locks {
                    node.ignoring_locks().check(range, &read.read())
                } else {
                    node.check(range, &read.read())
                };
                let (code, newest) =
                    checked.map_or_else(Code::of_refusal, |newest| (Code::Ok, newest));
                verdict.write(closedts_verdict { code, newest: newest.0 });
            }
            Ok(())
        })
    })
}

/// The newest timestamp that the replica can serve: the resolved one, or with `ignore_locks` the closed
/// one. They differ only in a store that tells of its locks.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_range_newest(
    range: Option<&closedts_range>,
    ignore_locks: bool,
    newest: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(newest, error, || {
        closedts_range::with(range, |range| {
            Ok(if ignore_locks { range.closed() } else { range.resolved() }.0)
        })
    })
}

/// A store with locks reads this before it asks about a read, and serves that only from a storage
/// snapshot whose state has the same.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_range_generation(
    range: Option<&closedts_range>,
    generation: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(generation, error, || closedts_range::with(range, |range| Ok(range.generation())))
}

/// Says where a read is served. If that is here as a follower, `reading` is 0. If it is here as
/// leaseholder, wait for `closedts_reading_ready`. Otherwise it fails, as a write would.
///
/// Any thread. The caller releases `reading`, unless it is 0.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_range_route(
    range: Option<&closedts_range>,
    read: Option<&closedts_read>,
    reading: Out<'_, closedts_handle>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(reading, error, || {
        let (asked, read) = given(read).map(|asked| (asked, asked.read()))?;
        closedts_range::with(range, |range| {
            match if asked.ignore_locks {
                range.ignoring_locks().route(&read)
            } else {
                range.route(&read)
            } {
                Route::Follower => Ok(0),
                Route::Leaseholder(read) => insert_exclusive(Reading::new(read)),
                Route::Redirect { leaseholder, .. } => Err(leaseholder.into()),
            }
        })
    })
}

/// Waits for the writes that the leaseholder's read could see, for as long as the lease lasts.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_reading_ready(
    reading: closedts_handle,
    waiting: Option<&closedts_waiting>,
    permit: Out<'_, closedts_permit>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(permit, error, || {
        let permit = wait(waiting, |context| {
            with_exclusive(reading, |reading: &mut Reading| Ok(reading.poll(context)))
        })?;
        Ok(closedts_permit::new(permit.ok_or(Unavailable::WritesInFlight)?))
    })
}

/// Starts to wait until the replica can serve the read. `closedts_timestamps_next` then gives what
/// `closedts_range_check` would.
///
/// Any thread. The caller releases `timestamps`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_range_wait(
    range: Option<&closedts_range>,
    read: Option<&closedts_read>,
    timestamps: Out<'_, closedts_handle>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(timestamps, error, || {
        let read = given(read)?;
        closedts_range::with(range, |range| {
            insert_exclusive(Timestamps::of_read(range.clone(), read.read(), read.ignore_locks))
        })
    })
}

/// For change feeds and backups: `closedts_timestamps_next` gives the lowest timestamp that the ranges
/// can serve, each time that it rises. Check after this call which keys they hold. It fails with
/// `CLOSEDTS_RANGE_CHANGED` before it gives a timestamp for any others.
///
/// Any thread. The caller releases `timestamps`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_watch(
    node: closedts_handle,
    ranges: Items<u64>,
    count: usize,
    ignore_locks: bool,
    timestamps: Out<'_, closedts_handle>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(timestamps, error, || {
        with_node(node, |host| {
            insert_exclusive(Timestamps::of_watch(
                &host.node,
                &range_ids(&ranges, count)?,
                ignore_locks,
            ))
        })
    })
}

/// Waits for the next timestamp of a wait or a watch.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_timestamps_next(
    timestamps: closedts_handle,
    waiting: Option<&closedts_waiting>,
    timestamp: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(timestamp, error, || {
        let next = wait(waiting, |context| {
            with_exclusive(timestamps, |all: &mut Timestamps| Ok(all.poll(context)))
        })?;
        Ok(next.ok_or_else(Failure::pending)?.0)
    })
}

/// For a bounded-staleness read: the newest timestamp that all the ranges can serve here, if it is not
/// older than `oldest`.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_negotiate(
    node: closedts_handle,
    ranges: Items<u64>,
    count: usize,
    oldest: u64,
    ignore_locks: bool,
    timestamp: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(timestamp, error, || {
        with_node(node, |host| {
            let (node, ranges, oldest) =
                (&host.node, range_ids(&ranges, count)?, Timestamp(oldest));
            Ok(if ignore_locks {
                node.ignoring_locks().negotiate(&ranges, oldest)
            } else {
                node.negotiate(&ranges, oldest)
            }?
            .0)
        })
    })
}

/// For routing: a timestamp that healthy followers can be expected to serve under a policy, or 0 unless
/// the transport is ticking that.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_expected_closed(
    node: closedts_handle,
    policy: Text,
    timestamp: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(timestamp, error, || {
        with_node(node, |host| Ok(host.node.expected_closed(policy.str()?).unwrap_or_default().0))
    })
}

/// The answer of `closedts explain`. It asks the transport, and blocks for up to 3 s if a sidecar
/// hangs.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_range_explain(
    range: Option<&closedts_range>,
    explanation: Out<'_, closedts_explanation>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(explanation, error, || {
        closedts_range::with(range, |range| {
            let explanation = range.explain();
            Ok(closedts_explanation {
                newest: explanation.closed.0,
                cause: fixed_text(&explanation.cause),
                sentence: fixed_text(&explanation.sentence),
            })
        })
    })
}
