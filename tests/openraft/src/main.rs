//! Runs three nodes, reads from a follower in three ways, and times how soon writes come back.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use closedts_node::Timestamp;
use closedts_openraft::cluster::{Cluster, retry};
use futures_util::StreamExt;

#[tokio::main]
async fn main() -> Result<()> {
    let cluster = Cluster::start().await?;
    let written = cluster.put("greeting", "hello").await?;
    let (leader, follower) = roles(&cluster).await?;
    println!("node {leader} leads, and wrote greeting = hello");

    let store = cluster.node(follower)?;
    if let Err(refusal) = store.get_at("greeting", written) {
        println!("node {follower} cannot serve that moment yet: {refusal}");
    }
    let value = retry(async || store.get_at("greeting", written)).await?;
    println!("node {follower} serves it as a follower: {value:?}");

    let (at, value) = store.get_fresh("greeting", Duration::from_secs(1))?;
    println!("its freshest read is {:.0?} old: {value:?}", Timestamp::wall().since(at));

    let mut changes =
        store.changes(written).flat_map(|(_, batch)| futures_util::stream::iter(batch));
    cluster.put("greeting", "goodbye").await?;
    let (key, _, value) = changes.next().await.context("the feed ended")?;
    println!("its change feed has {key} = {value}");
    drop(store);

    println!("\nwritable again, counted from Raft's having a leader:");
    cluster.move_leader(follower).await?;
    time_a_write(&cluster, "a leader change").await?;

    let (leader, _) = roles(&cluster).await?;
    cluster.stop(leader).await?;
    cluster.start_node(leader).await?;
    cluster.move_leader(leader).await?;
    time_a_write(&cluster, "a clean restart, with the same node leading again").await?;

    let ((leader, _), crashed) = (roles(&cluster).await?, Instant::now());
    cluster.crash(leader).await?;
    time_a_write(&cluster, "the leader's crash").await?;
    println!("  which is {:.1?} after the crash itself", crashed.elapsed());
    Ok(())
}

/// The leader and a follower.
async fn roles(cluster: &Cluster) -> Result<(u64, u64)> {
    cluster.leader().await.map(|leader| (leader, leader % 3 + 1))
}

async fn time_a_write(cluster: &Cluster, event: &str) -> Result<()> {
    cluster.leader().await?;
    let start = Instant::now();
    cluster.put("last event", event).await?;
    println!("  {:>8.1?} after {event}", start.elapsed());
    Ok(())
}
