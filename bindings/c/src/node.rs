//! A node, its transport and its status.

use std::{ffi::c_char, time::Duration};

use closedts_bindings::{Code, Failure, Host};
use closedts_node::{NodeId, PeerAddress, RangeId, Settings, Unavailable};

use crate::{
    call::{call, closedts_error, give},
    handles::{Object, closedts_handle, insert, with_node},
    pointers::{Items, Out, Room, Text, given, write_text},
    signals::with_sigpipe_blocked,
    values::{Value, closedts_command, closedts_range, closedts_state},
};

/// How a node starts.
#[repr(C)]
pub struct closedts_node_options {
    /// The same as its transport's.
    pub id: u64,
    /// How far apart the cluster's clocks may be.
    pub max_clock_offset_nanos: u64,
    /// If not null, a transport of any other cluster refuses the node.
    pub cluster: Text,
    /// Whether `closedts_node_audit` and `closedts_own_audit` do anything.
    pub audit: bool,
}

/// How a range closes, and who hears of it.
#[repr(C)]
pub struct closedts_settings {
    /// A policy from the transport's config.
    pub policy: Text,
    /// The nodes with a replica. With none, every peer hears of the range.
    pub followers: Items<u64>,
    /// How many there are.
    pub follower_count: usize,
}

/// One node of the store's own membership.
#[repr(C)]
pub struct closedts_peer {
    /// Its id.
    pub node: u64,
    /// A host and a port.
    pub address: Text,
    /// What its certificate must carry, or null for the config's default.
    pub name: Text,
}

/// How a node stands with its transport and its peers' clocks.
#[repr(C)]
pub struct closedts_status {
    /// The node's.
    pub id: u64,
    /// Tells this run of the node from its others.
    pub incarnation: u64,
    /// As it was started with.
    pub max_clock_offset_nanos: u64,
    /// The time between ticks, or 0 unless a transport is attached and has ticked.
    pub interval_nanos: u64,
    /// Most peers disagree with the node's clock.
    pub is_fenced: bool,
    /// Present-time reads await a peer's word on the clock.
    pub is_unconfirmed: bool,
}

impl closedts_settings {
    pub(crate) fn get(settings: Option<&Self>) -> Result<Settings, Failure> {
        let Self { policy, followers, follower_count } = given(settings)?;
        Ok(Settings::policy(policy.str()?)
            .followers(followers.slice(*follower_count)?.iter().copied().map(NodeId)))
    }
}

/// Starts a new run of a node, on the system's clock. Connect or embed its transport next.
///
/// Any thread. The caller releases `node`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_new(
    options: Option<&closedts_node_options>,
    node: Out<'_, closedts_handle>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(node, error, || {
        let closedts_node_options { id, max_clock_offset_nanos, cluster, audit } = given(options)?;
        let cluster = (!cluster.is_null()).then(|| cluster.str()).transpose()?;
        insert(Object::Node(Box::new(Host::new(
            NodeId(*id),
            Duration::from_nanos(*max_clock_offset_nanos),
            cluster,
            *audit,
        )?)))
    })
}

/// Starts a thread that talks to the sidecar on this Unix socket, which need not exist yet.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_connect(
    node: closedts_handle,
    socket: Text,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || with_node(node, |host| with_sigpipe_blocked(|| host.connect(socket.path()?))))
}

/// Runs the transport in this process, from the config file that a sidecar would have.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_embed(
    node: closedts_handle,
    config_file: Text,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || with_node(node, |host| with_sigpipe_blocked(|| host.embed(config_file.path()?))))
}

/// Gives the transport the store's own membership, in place of the last.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_set_peers(
    node: closedts_handle,
    peers: Items<closedts_peer>,
    count: usize,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        let peer = |closedts_peer { node, address, name }: &closedts_peer| {
            let name = (!name.is_null()).then(|| name.str().map(String::from)).transpose()?;
            Ok(PeerAddress { node: NodeId(*node), address: address.str()?.into(), name })
        };
        let peers = peers.slice(count)?.iter().map(peer).collect::<Result<Vec<_>, Failure>>()?;
        with_node(node, |host| Ok(host.node.set_peers(peers)))
    })
}

/// For a store that remembers reads by key: a leaseholder's read no longer moves every later write of
/// its range.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_use_own_timestamp_cache(
    node: closedts_handle,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || with_node(node, |host| Ok(host.node.use_own_timestamp_cache())))
}

/// How the node stands.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_status(
    node: closedts_handle,
    status: Out<'_, closedts_status>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(status, error, || {
        with_node(node, |host| {
            let (node, status) = (&host.node, host.node.status());
            Ok(closedts_status {
                id: node.id().0,
                incarnation: node.incarnation(),
                max_clock_offset_nanos: node.clock().max_offset().as_nanos() as u64,
                interval_nanos: status.interval.unwrap_or_default().as_nanos() as u64,
                is_fenced: status.clock.fenced,
                is_unconfirmed: status.clock.unconfirmed,
            })
        })
    })
}

/// All that is wrong with the node, such as a stuck range, a line each. It writes what fits, and gives
/// the whole length, as `snprintf` does.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_problems(
    node: closedts_handle,
    text: Room<c_char>,
    capacity: usize,
    length: Out<'_, usize>,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        with_node(node, |host| write_text(&host.problems().join("\n"), text, capacity, length))
    })
}

/// An embedded transport's metrics, in Prometheus's text format. It writes as `closedts_node_problems`
/// does.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_metrics(
    node: closedts_handle,
    text: Room<c_char>,
    capacity: usize,
    length: Out<'_, usize>,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || with_node(node, |host| write_text(&host.metrics()?, text, capacity, length)))
}

/// Passes a command that applied to the transport's auditor, if the node was started with `audit`.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_audit(
    node: closedts_handle,
    command: Option<&closedts_command>,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || with_node(node, |host| Ok(host.node.audit(closedts_command::get(command)?))))
}

/// Opens a replica: a new range, one from disk, or one that a snapshot created.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_open(
    node: closedts_handle,
    state: Option<&closedts_state>,
    settings: Option<&closedts_settings>,
    range: Out<'_, closedts_range>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(range, error, || {
        with_node(node, |host| {
            Ok(closedts_range::new(
                node,
                &host.node.open(closedts_state::get(state)?, &closedts_settings::get(settings)?)?,
            ))
        })
    })
}

/// The range's replica, if it is open.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_range(
    node: closedts_handle,
    id: u64,
    range: Out<'_, closedts_range>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(range, error, || {
        with_node(node, |host| {
            Ok(closedts_range::new(
                node,
                &host.node.range(RangeId(id)).ok_or(Unavailable::NoReplica)?,
            ))
        })
    })
}
