use closedts_receiver::Ingest;
use closedts_wire::{Promise, Timestamp};
use stats_alloc::Region;

use crate::{
    ALLOCATOR, Row, baseline,
    leader::{START, Store, published},
    reads::snapshots,
    row,
    workload::Workload,
};

pub fn run(workload: &Workload) -> Vec<Row> {
    let ranges = &workload.ranges;
    let (ours, theirs) = snapshots(workload, ranges, 0, 1);
    let replicas = || {
        let ingest = Ingest::default();
        for spec in ranges {
            ingest
                .table()
                .report(spec.id, Promise { lai: spec.lai, closed: Timestamp::NONE })
                .unwrap();
        }
        ingest
    };
    let table = heap(|| {
        let mut ingest = replicas();
        ours.iter().for_each(|update| ingest.handle_update(update.clone()).unwrap());
        ingest
    });
    let their_table = heap(|| {
        let receiver = baseline::Receiver::default();
        ranges.iter().for_each(|spec| receiver.add_replica(spec, 0));
        receiver.apply(0, &theirs);
        receiver
    });
    let their_sender = heap(|| {
        let mut sender = baseline::Sender::default();
        sender.tick(&baseline::leaseholders(ranges), &vec![START.0; workload.policies]);
        sender
    });
    let node = heap(|| {
        let mut store = Store::new(workload.policies);
        ranges.iter().for_each(|spec| _ = store.lead(spec));
        store.tick().for_each(drop);
        store.discard_reports();
        store
    });
    let per_range =
        |name, bytes: [f64; 2]| row(name, "bytes", bytes.map(|bytes| bytes / ranges.len() as f64));
    vec![
        per_range("memory_table", [table, their_table]),
        per_range(
            "memory_sender",
            [heap(|| published(workload, ranges.iter().copied())), their_sender],
        ),
        per_range("memory_node", [node - heap(replicas), heap(|| baseline::leaseholders(ranges))]),
    ]
}

/// The heap bytes that what `build` returns holds.
fn heap<T>(build: impl FnOnce() -> T) -> f64 {
    let region = Region::new(ALLOCATOR);
    let _built = build();
    region.change().bytes_allocated as f64 - region.change().bytes_deallocated as f64
}
