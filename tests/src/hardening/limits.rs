//! The limits that take too much memory or time to reach in `cargo test`.

use std::{process::Command, time::Instant};

use closedts_wire::{api, limits};
use futures_util::{StreamExt, stream::FuturesUnordered};

use super::rig::resident_mib;
use crate::{
    cluster::{Sidecar, binary, planned},
    promise::{Draft, REGIONAL, promise},
    store::{RUNTIME, read},
};

const MEMORY_CAP_KIB: u64 = 12 << 20;
const PER_PROMISE: u64 = 1 << 19;

fn capped() -> Sidecar {
    let [mut sidecar] = planned();
    sidecar.write_config(&sidecar.config());
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!("ulimit -d {MEMORY_CAP_KIB} && exec \"$0\" \"$@\"")])
        .arg(binary());
    sidecar.start_with(command);
    sidecar
}

pub fn ranges_and_leases() {
    type AddOne = fn(Draft, u64) -> Draft;
    let cases: [(usize, AddOne); 2] = [
        (limits::RANGES_PER_SENDER, |draft, id| draft.range(id, REGIONAL, 1).inactive(id, 1)),
        (limits::LEASES, |draft, id| draft.lease(id, 1)),
    ];
    for (limit, add_one) in cases {
        let (sidecar, limit, start) = (capped(), limit as u64, Instant::now());
        let mut publish = sidecar.store().publish();
        for first in (0..limit).step_by(PER_PROMISE as usize) {
            publish.reply();
            publish.send((first..limit.min(first + PER_PROMISE)).fold(promise(), add_one));
        }
        publish.reply();
        let (filled, start) = (start.elapsed(), Instant::now());
        publish.send(add_one(promise(), limit));
        let refusal = publish.failure();
        println!(
            "{:?} came in {:.0?}; reaching it took {filled:.0?} and {:.0} MiB",
            refusal.message(),
            start.elapsed(),
            resident_mib(&sidecar)
        );
        assert!(refusal.message().contains(&limit.to_string()));
    }
}

pub fn waiters() {
    let sidecar = capped();
    let (store, _report) = (sidecar.store(), sidecar.store().report([(7, 5)]));
    let wait = |_| {
        let (mut receiver, wait) = (store.receiver(), limits::WAIT.try_into().ok());
        RUNTIME.spawn(async move {
            receiver
                .check(api::CheckRequest { reads: vec![read(7, 1)], wait, ..Default::default() })
                .await
        })
    };
    let mut calls: FuturesUnordered<_> = (0..=limits::WAITERS).map(wait).collect();
    let refusal = RUNTIME.block_on(calls.next()).unwrap().unwrap().unwrap_err();
    println!("{:?} came with the sidecar at {:.0} MiB", refusal.message(), resident_mib(&sidecar));
    assert_eq!(sidecar.metric("closedts_waiters", &[]), Some(limits::WAITERS as f64));
    calls.iter().for_each(|call| call.abort());
}
