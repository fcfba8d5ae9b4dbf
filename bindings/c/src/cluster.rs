//! Connected nodes in one process, for a store's own tests.

use std::time::Duration;

use closedts_bindings::{Code, TestCluster};

use crate::{
    call::{call, closedts_error, give},
    handles::{Object, closedts_handle, insert, insert_shared, with_shared},
    pointers::{Items, Out, Text},
};

/// Nodes with ids from 1, and no file, port, thread or certificate. Time stands still until the test
/// moves it. The policy "regional" lags by 3 s, and "global" leads.
///
/// Any thread. The caller releases `cluster`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_cluster_new(
    nodes: u64,
    cluster: Out<'_, closedts_handle>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(cluster, error, || insert_shared(TestCluster::new(nodes)?))
}

/// The current run of a node, or with `restart` a new one that has no replicas.
///
/// Any thread. The caller releases `node`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_cluster_node(
    cluster: closedts_handle,
    id: u64,
    restart: bool,
    node: Out<'_, closedts_handle>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(node, error, || {
        with_shared(cluster, |test: &TestCluster| {
            insert(Object::Node(Box::new(test.host(id, restart)?)))
        })
    })
}

/// The true time.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_cluster_now(
    cluster: closedts_handle,
    now: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(now, error, || with_shared(cluster, |test: &TestCluster| Ok(test.cluster.now().0)))
}

/// Moves every clock on, with a tick at each 50 ms on the way. With 0, it only delivers the messages
/// between nodes.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_cluster_advance(
    cluster: closedts_handle,
    nanos: u64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        with_shared(cluster, |test: &TestCluster| {
            Ok(test.cluster.advance(Duration::from_nanos(nanos)))
        })
    })
}

/// Every node closes what it can now, and all of that is delivered.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_cluster_tick(
    cluster: closedts_handle,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || with_shared(cluster, |test: &TestCluster| Ok(test.cluster.tick())))
}

/// Cuts these nodes off from the rest, in place of any earlier partition. With none, it heals.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_cluster_partition(
    cluster: closedts_handle,
    side: Items<u64>,
    count: usize,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || with_shared(cluster, |test: &TestCluster| test.partition(side.slice(count)?)))
}

/// Whether both nodes are running, and on the same side of any partition.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_cluster_is_connected(
    cluster: closedts_handle,
    one: u64,
    other: u64,
    is_connected: Out<'_, bool>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(is_connected, error, || {
        with_shared(cluster, |test: &TestCluster| {
            Ok(test.cluster.is_connected(test.known(one)?, test.known(other)?))
        })
    })
}

/// Stops a node's transport without a word.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_cluster_crash(
    cluster: closedts_handle,
    id: u64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        with_shared(cluster, |test: &TestCluster| Ok(test.cluster.crash(test.known(id)?)))
    })
}

/// Moves one node's clocks ahead of the others'.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_cluster_drift_clock(
    cluster: closedts_handle,
    id: u64,
    nanos: u64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        with_shared(cluster, |test: &TestCluster| {
            Ok(test.cluster.drift_clock(test.known(id)?, Duration::from_nanos(nanos)))
        })
    })
}

/// Adds or changes a policy, which leads the clock if the offset is positive and otherwise lags.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_cluster_set_policy(
    cluster: closedts_handle,
    name: Text,
    offset_nanos: i64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        with_shared(cluster, |test: &TestCluster| Ok(test.set_policy(name.str()?, offset_nanos)))
    })
}
