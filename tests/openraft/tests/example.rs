//! The example under load and through faults, with every read held against what was written.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
use closedts_node::Timestamp;
use closedts_openraft::{
    cluster::{Cluster, LAG, retry},
    versions::Version,
};
use futures_util::{StreamExt, future::join_all};
use tokio::time::{sleep, timeout};

const KEYS: [&str; 3] = ["a", "b", "c"];
const PACE: Duration = Duration::from_millis(2);

struct Read {
    node: u64,
    key: &'static str,
    at: Timestamp,
    value: Option<String>,
}

#[derive(Default)]
struct History {
    acknowledged: Vec<Version>,
    /// Values whose writes failed, and may have applied all the same.
    in_doubt: BTreeSet<String>,
    reads: Vec<Read>,
    /// Reads that skipped the check, which the checker must catch.
    unchecked: Vec<Read>,
    /// Each node's change feed: how far it has got, and all that it has given.
    feeds: BTreeMap<u64, (Timestamp, Vec<Version>)>,
}

struct Run {
    cluster: Cluster,
    history: RefCell<History>,
    is_over: Cell<bool>,
}

impl Run {
    async fn write(&self, writer: usize) {
        for number in (0..).take_while(|_| !self.is_over.get()) {
            let (key, value) = (KEYS[number % KEYS.len()], format!("{writer}.{number}"));
            let put =
                async { self.cluster.node(self.cluster.leader().await?)?.put(key, &value).await };
            match timeout(Duration::from_secs(2), put).await {
                Ok(Ok(at)) => self.history.borrow_mut().acknowledged.push((key.into(), at, value)),
                _ => _ = self.history.borrow_mut().in_doubt.insert(value),
            }
            sleep(PACE).await;
        }
    }

    async fn read(&self, node: u64) {
        for (number, key) in (0..).zip(KEYS.into_iter().cycle()).take_while(|_| !self.is_over.get())
        {
            if let Ok(store) = self.cluster.node(node) {
                let (history, now) = (&mut *self.history.borrow_mut(), Timestamp::wall());
                let at = now - LAG * (number % 16) / 8;
                let served = [
                    store.get_at(key, at).map(|value| (at, value)),
                    store.get_fresh(key, 50 * LAG),
                ];
                history.reads.extend(served.into_iter().flatten().map(|(at, value)| Read {
                    node,
                    key,
                    at,
                    value,
                }));
                history.unchecked.push(Read {
                    node,
                    key,
                    at: now + LAG,
                    value: store.get_unchecked(key, now + LAG),
                });
            }
            sleep(PACE).await;
        }
    }

    /// Resumes the feed after a restart or a snapshot, and whenever it is quiet.
    async fn follow(&self, node: u64) {
        while !self.is_over.get() {
            let after = self.history.borrow_mut().feeds.entry(node).or_default().0;
            if let Ok(mut changes) = self.cluster.node(node).map(|store| store.changes(after)) {
                while !self.is_over.get()
                    && let Ok(Some((until, batch))) = timeout(LAG, changes.next()).await
                {
                    let mut history = self.history.borrow_mut();
                    let feed = history.feeds.entry(node).or_default();
                    feed.0 = until;
                    feed.1.extend(batch);
                }
            }
            sleep(PACE).await;
        }
    }

    /// Waits until a new write has reached the reads and the feed of each of these nodes.
    async fn until_fresh(&self, nodes: impl IntoIterator<Item = u64>) -> Result<()> {
        let start = Timestamp::wall();
        for node in nodes {
            retry(async || {
                let history = self.history.borrow();
                let is_read = history
                    .reads
                    .iter()
                    .rfind(|read| read.node == node)
                    .is_some_and(|read| read.at > start);
                let is_fed = history
                    .feeds
                    .get(&node)
                    .is_some_and(|feed| feed.1.iter().rev().any(|version| version.1 > start));
                ensure!(is_read && is_fed, "node {node} is not fresh");
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    async fn disturb(&self) -> Result<()> {
        let cluster = &self.cluster;
        self.until_fresh(1..=3).await?;
        for leader in [2, 3, 1] {
            cluster.move_leader(leader).await?;
            self.until_fresh(1..=3).await?;
        }

        cluster.crash(1).await?;
        self.until_fresh(2..=3).await?;
        // With the log gone, node 1 can come back only by a snapshot, and so can node 4.
        cluster.compact().await?;
        cluster.start_node(1).await?;
        cluster.add_member(4).await?;
        self.until_fresh(1..=4).await?;

        cluster.move_leader(4).await?;
        self.until_fresh(1..=4).await?;
        cluster.stop(4).await?;
        cluster.start_node(4).await?;
        self.until_fresh(1..=4).await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn keeper_on_openraft_serves_no_stale_read_through_leader_changes_a_crash_a_snapshot_and_a_new_member()
-> Result<()> {
    let run = Run {
        cluster: Cluster::start().await?,
        history: RefCell::default(),
        is_over: Cell::new(false),
    };
    let (disturbed, ..) = tokio::join!(
        async {
            let disturbed = run.disturb().await;
            run.is_over.set(true);
            disturbed
        },
        join_all((0..4).map(|writer| run.write(writer))),
        join_all((1..=4).map(|node| run.read(node))),
        join_all((1..=4).map(|node| run.follow(node))),
    );
    disturbed?;

    // Raft's own answer, which owes nothing to closedts.
    let end = run.cluster.put("end", "").await?;
    let written = BTreeSet::from_iter(run.cluster.node(run.cluster.leader().await?)?.dump());
    let history = run.history.into_inner();
    let acknowledged = BTreeSet::from_iter(history.acknowledged);
    assert!(acknowledged.is_subset(&written));
    assert!(
        written
            .difference(&acknowledged)
            .all(|(_, at, value)| *at == end || history.in_doubt.contains(value))
    );

    let is_right = |read: &Read| {
        let versions = (read.key.into(), Timestamp::NONE, String::new())
            ..(read.key.into(), read.at.next(), String::new());
        written.range(versions).next_back().map(|version| &version.2) == read.value.as_ref()
    };
    assert_eq!(
        history.reads.iter().filter(|read| !is_right(read)).count(),
        0,
        "of {}",
        history.reads.len()
    );
    assert!(
        !history.unchecked.iter().all(is_right),
        "the checker catches a store that skips the check"
    );
    for (until, mut fed) in history.feeds.into_values() {
        fed.sort();
        assert!(fed.iter().eq(written.iter().filter(|version| version.1 <= until)));
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn keeper_on_openraft_has_no_write_of_many_tasks_rejected() -> Result<()> {
    let cluster = Cluster::start().await?;
    cluster.put("first", "").await?;
    let term = async || {
        Ok::<_, anyhow::Error>(
            cluster.node(1)?.raft.wait(None).metrics(|_| true, "").await?.current_term,
        )
    };
    // An election, as on a machine that stalls, rightly fails some.
    let failures = retry(async || {
        let (before, leader) = (term().await?, cluster.node(cluster.leader().await?)?);
        let writer = |task: u32| {
            let leader = Arc::clone(&leader);
            tokio::spawn(async move {
                let mut failures = Vec::new();
                for number in 0..100 {
                    failures.extend(leader.put(&task.to_string(), &number.to_string()).await.err());
                }
                failures
            })
        };
        let failures = join_all((0..64).map(writer)).await;
        ensure!(term().await? == before, "there was an election");
        Ok(Vec::from_iter(failures.into_iter().flat_map(Result::unwrap)))
    });
    let failures = failures.await?;
    assert!(failures.is_empty(), "{failures:?}");
    Ok(())
}

#[test]
fn the_glue_is_at_most_50_lines_and_all_of_it_is_marked() {
    let (mut is_glue, mut glue) = (false, 0);
    for line in include_str!("../src/store.rs").lines().map(str::trim) {
        match line {
            "// closedts {" | "// }" => is_glue = line.ends_with('{'),
            _ if line.starts_with("//") || line.is_empty() => {}
            _ if is_glue => glue += 1,
            _ => {
                let calls =
                    ["keeper.", "node.", "range.", "keeping", "driver.", "state.", "Range", "Duty"];
                assert!(!calls.iter().any(|call| line.contains(call)), "{line}");
            }
        }
    }
    assert!((1..=50).contains(&glue), "{glue} lines");
}
