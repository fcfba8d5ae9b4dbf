//! The router, which picks where a client sends a read.

use std::time::{Duration, Instant};

use closedts_bindings::Code;
use closedts_node::{NodeId, Placement, RangeId, Router, Timestamp};

use crate::{
    call::{call, closedts_error, give},
    handles::{closedts_handle, insert_exclusive, with_exclusive},
    pointers::{Items, Out, given},
    reads::closedts_read,
};

/// Where a range is, as far as a client knows.
#[repr(C)]
pub struct closedts_placement {
    /// The range.
    pub range: u64,
    /// Who has its lease.
    pub leaseholder: u64,
    /// The nodes with a replica.
    pub replicas: Items<u64>,
    /// How many there are.
    pub replica_count: usize,
    /// From `closedts_node_expected_closed`, or `UINT64_MAX` for followers that close on request.
    pub expected_closed: u64,
}

/// A router. It needs no node.
///
/// Any thread. The caller releases `router`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_router_new(
    router: Out<'_, closedts_handle>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(router, error, || insert_exclusive(Router::default()))
}

/// Says how far a node is.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_router_set_round_trip(
    router: closedts_handle,
    node: u64,
    nanos: u64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        with_exclusive(router, |router: &mut Router| {
            Ok(router.set_round_trip(NodeId(node), Duration::from_nanos(nanos)))
        })
    })
}

/// The node to try first: the nearest follower that is expected to serve the read, or else the
/// leaseholder. Try the leaseholder next.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_router_route(
    router: closedts_handle,
    placement: Option<&closedts_placement>,
    read: Option<&closedts_read>,
    node: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(node, error, || {
        let (
            closedts_placement { range, leaseholder, replicas, replica_count, expected_closed },
            read,
        ) = (given(placement)?, given(read)?.read());
        let replicas: Vec<_> =
            replicas.slice(*replica_count)?.iter().copied().map(NodeId).collect();
        let placement = Placement {
            range: RangeId(*range),
            leaseholder: NodeId(*leaseholder),
            replicas: &replicas,
            expected_closed: Some(Timestamp(*expected_closed)),
        };
        with_exclusive(router, |router: &mut Router| {
            Ok(router
                .route(&placement, &read, Instant::now())
                .next()
                .map_or(*leaseholder, |node| node.0))
        })
    })
}

/// Says whether a follower served a read. One that keeps refusing is avoided for a while.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_router_report(
    router: closedts_handle,
    node: u64,
    range: u64,
    served: bool,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        with_exclusive(router, |router: &mut Router| {
            Ok(if served {
                router.served(NodeId(node), RangeId(range))
            } else {
                router.refused(NodeId(node), RangeId(range), Instant::now())
            })
        })
    })
}
