//! Present-time reads on request, between two nodes on loopback.

use std::{
    collections::VecDeque,
    thread::sleep,
    time::{Duration, Instant},
};

use closedts_node::{RangeId, Timestamp, transport::Config};
use closedts_tests::{
    cluster::{PATIENCE, Sidecar, eventually, new_node, planned},
    promise::REGIONAL,
    replicated::Replicated,
    store::{block_on, read},
};
use closedts_wire::api::{self, verdict::Outcome};

use super::time;

const RANGES: u64 = 10_000;
const RATE: u64 = 100_000;
const SECONDS: u64 = 5;

pub fn run() {
    for is_embedded in [true, false] {
        let mut plans: [Sidecar; 2] = planned();
        let [(leader, _first), (follower, _second)] = plans.each_mut().map(|plan| {
            let (node, driver) = new_node(plan.id);
            plan.settings.clear();
            plan.write_config(&plan.config());
            let link: Box<dyn Send> = match is_embedded {
                true => Box::new(driver.embed(Config::load(plan.config_path()).unwrap()).unwrap()),
                false => {
                    plan.start();
                    Box::new(driver.connect(plan.socket()).unwrap())
                }
            };
            (node, link)
        });
        let nodes = [leader, follower.clone()];
        let ranges: Vec<_> =
            (0..RANGES).map(|id| Replicated::led_by(0, id, REGIONAL, &nodes)).collect();
        eventually("they close", || {
            ranges.iter().all(|range| range.replicas[1].closed() > Timestamp::NONE)
        });
        let place = if is_embedded { "embedded" } else { "by sidecar" };
        let ask = |range| follower.request_present(&[RangeId(range % RANGES)]);

        let alone = |once: &mut dyn FnMut()| {
            percentiles(
                (0..1000).map(|_| (sleep(Duration::from_millis(2)), time(&mut *once)).1).collect(),
            )
        };
        let once = || ask(7).ready_blocking(Instant::now() + PATIENCE);
        eventually("the follower's clock has been checked", || once().is_ok());
        let library = alone(&mut || drop(once().unwrap()));
        let (mut client, wait) = (plans[1].store().receiver(), Some(PATIENCE.try_into().unwrap()));
        let request = api::CheckRequest {
            reads: vec![read(7, 0)],
            wait,
            close_on_request: true,
            ignore_locks: false,
        };
        let check = alone(&mut || {
            assert_eq!(
                block_on(client.check(request.clone())).unwrap().get_ref().verdicts[0].outcome(),
                Outcome::Serve
            );
        });
        println!(
            "one read on request, {place} (p50, p99): {library:.2?} through the library, {check:.2?} through Check"
        );

        let (start, mut open, mut took) = (Instant::now(), VecDeque::new(), Vec::new());
        let (mut asked, mut stalest) = (0, Duration::ZERO);
        while (took.len() as u64) < RATE * SECONDS {
            let due = ((start.elapsed().as_secs_f64() * RATE as f64) as u64).min(RATE * SECONDS);
            open.extend((asked..due).map(|range| (Instant::now(), ask(range))));
            asked = due;
            while open.front_mut().is_some_and(|(_, request)| request.try_ready().is_ok()) {
                took.extend(open.pop_front().map(|(began, _)| began.elapsed()));
            }
            assert!(start.elapsed() < PATIENCE, "a request was refused or lost");
            let target = Timestamp::wall() - Duration::from_secs(3);
            stalest = stalest.max(target.since(ranges[0].replicas[0].closed()));
            sleep(Duration::from_micros(50));
        }
        println!(
            "  at {RATE} a second over {RANGES} ranges: {:.2?}; ticks trail by at most {stalest:.0?}",
            percentiles(took)
        );
    }
}

fn percentiles(mut times: Vec<Duration>) -> [Duration; 2] {
    times.sort();
    [times[times.len() / 2], times[times.len() * 99 / 100]]
}
