//! Shared leases, and leases for a store that has no keeper.

use std::time::Duration;

use closedts_bindings::Code;
use closedts_node::{Lease, LeaseRecord, LeaseRequest, NodeId, Unavailable};

use crate::{
    call::{call, closedts_error, give},
    handles::{closedts_handle, with_node},
    pointers::{Items, Out},
    state::closedts_bytes,
    values::{Value, closedts_lease, closedts_lease_record, closedts_lease_request},
};

/// The record of a node that has never had a shared lease.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_lease_record_new(
    holder: u64,
    record: Out<'_, closedts_lease_record>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(record, error, || Ok(closedts_lease_record::new(LeaseRecord::new(NodeId(holder)))))
}

/// Applies a request to its record. Commit that, and then have every node observe it.
///
/// Any thread, while no other uses what it changes. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_lease_record_apply(
    record: Option<&mut closedts_lease_record>,
    request: Option<&closedts_lease_request>,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        Ok(closedts_lease_record::get_mut(record)?.apply(closedts_lease_request::get(request)?)?)
    })
}

/// Encodes a lease record, as every language does.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_lease_record_encode(
    record: Option<&closedts_lease_record>,
    bytes: Out<'_, closedts_bytes>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(bytes, error, || Ok(closedts_bytes::new(&closedts_lease_record::get(record)?.encode())))
}

/// Reads a lease record that this release or an earlier one encoded.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_lease_record_decode(
    bytes: Items<u8>,
    length: usize,
    record: Out<'_, closedts_lease_record>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(record, error, || {
        Ok(closedts_lease_record::new(LeaseRecord::decode(bytes.slice(length)?)?))
    })
}

/// Whose record a request changes.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_lease_request_holder(
    request: Option<&closedts_lease_request>,
    holder: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(holder, error, || Ok(closedts_lease_request::get(request)?.holder().0))
}

/// Encodes a lease request, as every language does.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_lease_request_encode(
    request: Option<&closedts_lease_request>,
    bytes: Out<'_, closedts_bytes>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(bytes, error, || Ok(closedts_bytes::new(&closedts_lease_request::get(request)?.encode())))
}

/// Reads a lease request that this release or an earlier one encoded.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_lease_request_decode(
    bytes: Items<u8>,
    length: usize,
    request: Out<'_, closedts_lease_request>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(request, error, || {
        Ok(closedts_lease_request::new(LeaseRequest::decode(bytes.slice(length)?)?))
    })
}

/// Encodes a lease, as every language does.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_lease_encode(
    lease: Option<&closedts_lease>,
    bytes: Out<'_, closedts_bytes>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(bytes, error, || Ok(closedts_bytes::new(&closedts_lease::get(lease)?.encode())))
}

/// Reads a lease that this release or an earlier one encoded.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_lease_decode(
    bytes: Items<u8>,
    length: usize,
    lease: Out<'_, closedts_lease>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(lease, error, || Ok(closedts_lease::new(Lease::decode(bytes.slice(length)?)?)))
}

/// Learns of any node's shared lease, once its record is committed. At each start, observe every record
/// on disk.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_observe(
    node: closedts_handle,
    record: Option<&closedts_lease_record>,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        with_node(node, |host| Ok(host.node.observe(closedts_lease_record::get(record)?)))
    })
}

/// A node's shared lease, if it is valid now.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_shared_lease(
    node: closedts_handle,
    holder: u64,
    lease: Out<'_, closedts_lease>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(lease, error, || {
        with_node(node, |host| {
            Ok(closedts_lease::new(
                host.node.shared_lease(NodeId(holder)).ok_or(Unavailable::NoLease)?,
            ))
        })
    })
}

/// A lease of this node's for one range. Just after the transport starts, it blocks for up to 1.5 s while
/// peers check the clock.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_range_lease(
    node: closedts_handle,
    duration_nanos: u64,
    lease: Out<'_, closedts_lease>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(lease, error, || {
        with_node(node, |host| {
            Ok(closedts_lease::new(host.node.range_lease(Duration::from_nanos(duration_nanos))))
        })
    })
}
