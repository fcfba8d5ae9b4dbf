//! All the heap of a node that leads every range.

use stats_alloc::Region;

use crate::{
    ALLOCATOR, Row, baseline,
    host::{Host, Mode},
    row,
    workload::Workload,
};

pub fn run(Workload { ranges, policies }: &Workload) -> Vec<Row> {
    let ours = |mode| {
        heap(|| {
            let mut host = Host::new(1, mode, *policies);
            ranges.iter().for_each(|spec| _ = host.lead(spec));
            host.tick(&mut []);
            host
        })
    };
    let theirs = heap(|| {
        let (leaseholders, mut sender) =
            (baseline::leaseholders(ranges), baseline::Sender::default());
        sender.tick(&leaseholders, &baseline::targets(*policies));
        (leaseholders, sender, baseline::Receiver::new(ranges.iter().map(|range| (range, 1))))
    });
    [("memory_embedded", Mode::Embedded), ("memory_sidecar", Mode::Sidecar)]
        .map(|(name, mode)| {
            row(name, "bytes", [ours(mode), theirs].map(|b| b / ranges.len() as f64))
        })
        .into()
}

/// The heap bytes that what `build` returns holds.
fn heap<T>(build: impl FnOnce() -> T) -> f64 {
    let region = Region::new(ALLOCATOR);
    let _built = build();
    region.change().bytes_allocated as f64 - region.change().bytes_deallocated as f64
}
