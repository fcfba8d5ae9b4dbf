//! The keeper, which keeps each range's lease with its Raft leader.

use std::{
    mem::MaybeUninit,
    task::{Context, Poll},
    time::Duration,
};

use closedts_bindings::{Code, Failure, poll_duty};
use closedts_node::{Duties, Duty, Keeper, Leases, NodeId};
use parking_lot::Mutex;

use crate::{
    call::{call, closedts_error, give},
    handles::{closedts_handle, insert_shared, with_node, with_shared},
    pointers::Out,
    range::closedts_step,
    values::{Value, closedts_command, closedts_lease_request, closedts_range},
    waits::{closedts_waiting, wait},
    writes::{closedts_write, take_write},
};

/// Propose `command` to the log of `range`, with the store's part if it `has_data`.
pub const CLOSEDTS_DUTY_PROPOSE: u32 = 0;
/// Have Raft pick another leader for `range`.
pub const CLOSEDTS_DUTY_STEP_DOWN: u32 = 1;
/// Replicate `request`. It comes only where some node uses shared leases.
pub const CLOSEDTS_DUTY_RECORD: u32 = 2;

/// Something for the store to do. Do them in order. One that fails needs no retry and no report.
#[repr(C)]
pub struct closedts_duty {
    /// One of `CLOSEDTS_DUTY_`.
    pub kind: u32,
    /// Whether the command is the store's, and not the keeper's own.
    pub has_data: bool,
    /// What the store gave with it.
    pub data: u64,
    /// The range.
    pub range: u64,
    /// The command.
    pub command: MaybeUninit<closedts_command>,
    /// The request.
    pub request: MaybeUninit<closedts_lease_request>,
}

/// The store's part of a command is a number of its own choosing.
struct Keeping {
    keeper: Keeper<u64>,
    duties: Mutex<Duties<u64>>,
}

impl From<Duty<u64>> for closedts_duty {
    fn from(duty: Duty<u64>) -> Self {
        let (command, request) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        let blank = Self {
            kind: CLOSEDTS_DUTY_PROPOSE,
            has_data: false,
            data: 0,
            range: 0,
            command,
            request,
        };
        match duty {
            Duty::Propose(command, data) => Self {
                has_data: data.is_some(),
                data: data.unwrap_or(0),
                range: command.range().0,
                command: MaybeUninit::new(closedts_command::new(command)),
                ..blank
            },
            Duty::StepDown(range) => {
                Self { kind: CLOSEDTS_DUTY_STEP_DOWN, range: range.0, ..blank }
            }
            Duty::Record(request) => Self {
                kind: CLOSEDTS_DUTY_RECORD,
                request: MaybeUninit::new(closedts_lease_request::new(request)),
                ..blank
            },
        }
    }
}

/// Gives the node its one keeper. With `shared`, one lease covers all the node's ranges. A
/// `lease_nanos` of 0 is the default length.
///
/// Any thread. The caller releases `keeper`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_keeper_new(
    node: closedts_handle,
    shared: bool,
    lease_nanos: u64,
    keeper: Out<'_, closedts_handle>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(keeper, error, || {
        with_node(node, |host| {
            let leases = if shared { Leases::shared() } else { Leases::per_range() };
            let leases = if lease_nanos == 0 {
                leases
            } else {
                leases.lasting(Duration::from_nanos(lease_nanos))
            };
            let (keeper, duties) = Keeper::with_leases(&host.node, leases);
            insert_shared(Keeping { keeper, duties: Mutex::new(duties) })
        })
    })
}

/// Says who leads the range's Raft group, or with null that nobody is known to. Call it on every node,
/// after opening and after each change.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_keeper_set_leader(
    keeper: closedts_handle,
    range: Option<&closedts_range>,
    leader: Option<&u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        with_shared(keeper, |Keeping { keeper, .. }| {
            closedts_range::with(range, |range| {
                Ok(keeper.set_leader(range, leader.copied().map(NodeId)))
            })
        })
    })
}

/// Proposes a write, which then comes out of `closedts_keeper_next` with `data`, in the right order.
/// With `closes`, the command also carries a closed timestamp.
///
/// Any thread. It releases `write`, even if it fails.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_keeper_propose(
    keeper: closedts_handle,
    write: Option<&closedts_write>,
    closes: bool,
    data: u64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        let write = take_write(write)?;
        with_shared(keeper, |Keeping { keeper, .. }| {
            Ok(if closes {
                keeper.propose(write, data)
            } else {
                keeper.propose_without_closing(write, data)
            }?)
        })
    })
}

/// The same, for any other command.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_keeper_propose_step(
    keeper: closedts_handle,
    range: Option<&closedts_range>,
    step: Option<&closedts_step<'_>>,
    data: u64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        let step = closedts_step::get(step)?;
        with_shared(keeper, |Keeping { keeper, .. }| {
            closedts_range::with(range, |range| {
                keeper.propose_with(range, data, |range| step.command(range))
            })
        })
    })
}

/// The next duty. No lease is renewed while nobody takes them. It gives `CLOSEDTS_ENDED` once the
/// keeper has shut down.
///
/// Any thread, but only the last to wait is woken. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_keeper_next(
    keeper: closedts_handle,
    waiting: Option<&closedts_waiting>,
    duty: Out<'_, closedts_duty>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(duty, error, || {
        let next = |Keeping { duties, .. }: &Keeping, context: &mut Context<'_>| {
            let duties = &mut *duties.lock();
            // A caller that does not wait will not be woken for more work, so all that is due is done now.
            Ok(duties
                .try_next()
                .map_or_else(|| poll_duty(duties, context), |duty| Poll::Ready(Ok(duty))))
        };
        wait(waiting, |context| with_shared(keeper, |keeping| next(keeping, context)))?
            .map(Into::into)
            .ok_or_else(Failure::pending)
    })
}

/// Gives up every lease, so that nobody need wait for it. Keep doing the duties until they end.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_keeper_shut_down(
    keeper: closedts_handle,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || with_shared(keeper, |Keeping { keeper, .. }| Ok(keeper.shut_down())))
}
