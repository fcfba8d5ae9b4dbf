//! What the keeper costs, with a log that commits at once. Only the nodes' own work is timed.

use std::{hint::black_box, time::Duration};

use closedts_node::{
    Duties, Duty, Keeper, Lai, LeaseRecord, Leases, NodeId, Range, RangeId, RangeState, Settings,
    own::{Floor, OwnLease, OwnState, Term},
    testing::Cluster,
};
use closedts_tests::promise::REGIONAL;

use super::{MILLION, median, time};

const STEP: Duration = Duration::from_millis(10);
const WRITES: u32 = 100_000;

/// Two nodes, each with a replica of every range.
struct Pair {
    cluster: Cluster,
    keepers: [(Keeper<u64>, Duties<u64>); 2],
    ranges: Vec<([Range; 2], RangeState)>,
    records: [LeaseRecord; 2],
}

pub fn run() {
    for (leases, kind, count) in [
        (Leases::per_range(), "per-range", 1),
        (Leases::per_range(), "per-range", 10_000),
        (Leases::shared(), "shared", 1),
        (Leases::shared(), "shared", MILLION),
    ] {
        let mut pair = Pair::new(leases, count);
        let (first, moved) = (pair.elect(0), pair.elect(1));
        pair.second();
        let idle = median(3, || pair.second());
        println!(
            "keeper, {count} {kind} leases: acquired in {first:.1?}, handed over in {moved:.1?}, kept for {idle:.1?} a second"
        );
    }
    writes();
}

/// Start, propose and apply, on one range.
fn writes() {
    let mut pair = Pair::new(Leases::per_range(), 1);
    pair.elect(0);
    let (node, (keeper, duties)) = (pair.cluster.node(1), &mut pair.keepers[0]);
    let (([range, _], state), now) = (&mut pair.ranges[0], pair.cluster.now());
    let each =
        |write: &mut dyn FnMut()| median(9, || time(|| (0..WRITES).for_each(|_| write()))) / WRITES;
    let direct = each(&mut || {
        black_box(state.apply(&range.write(now).unwrap().propose().unwrap()).is_ok());
        range.applied(state);
    });
    let [alone, batched] = [1, 32].map(|batch| {
        let all = each(&mut || {
            (0..batch).for_each(|_| keeper.propose(range.write(now).unwrap(), 0).unwrap());
            for _ in 0..batch {
                let Some(Duty::Propose(command, _)) = duties.try_next() else { unreachable!() };
                black_box(state.apply(&command).is_ok());
                range.applied(state);
            }
        });
        all / batch
    });

    let blank =
        OwnState { applied: Lai(0), lease: None, floor: Floor::of_new_keys(), is_frozen: false };
    let own = node.open_own(RangeId(9), blank, &Settings::policy(REGIONAL)).unwrap();
    let term = Term::Until(now + Duration::from_secs(9));
    let (lease, mut index) =
        (OwnLease { sequence: 1, holder: node.id(), incarnation: node.incarnation(), term }, 0);
    own.leased(Lai(index), lease, Floor::of_new_keys());
    let own = each(&mut || {
        index += 1;
        own.write(now).unwrap().submit().unwrap().at_index(Lai(index));
        own.applied(Lai(index));
    });
    println!(
        "a write: {direct:?} directly, {alone:?} through the keeper, {batched:?} in batches of 32, {own:?} in a store's own format"
    );
}

impl Pair {
    fn new(leases: Leases, count: u64) -> Self {
        let cluster = Cluster::new(2);
        let nodes = [1, 2].map(|id| cluster.node(id));
        let open = |id| {
            let state = RangeState::new(RangeId(id));
            (
                nodes
                    .each_ref()
                    .map(|node| node.open(&state, &Settings::policy(REGIONAL)).unwrap()),
                state,
            )
        };
        Self {
            keepers: nodes.each_ref().map(|node| Keeper::with_leases(node, leases)),
            ranges: (0..count).map(open).collect(),
            records: nodes.each_ref().map(|node| LeaseRecord::new(node.id())),
            cluster,
        }
    }

    /// From the news to every range's being writable, with the releases and both nodes' applies.
    fn elect(&mut self, leader: usize) -> Duration {
        let took = time(|| {
            for (host, (keeper, _)) in self.keepers.iter().enumerate() {
                let tell = |(ranges, _): &([Range; 2], _)| {
                    keeper.set_leader(&ranges[host], Some(NodeId(leader as u64 + 1)))
                };
                self.ranges.iter().for_each(tell);
            }
            for _ in 0..2 {
                self.do_duties();
                self.cluster.deliver();
            }
        });
        assert!(self.ranges.iter().all(|(ranges, _)| ranges[leader].lease_status().is_ok()));
        took
    }

    fn second(&mut self) -> Duration {
        let step = |_| {
            self.cluster.advance(STEP);
            time(|| self.do_duties())
        };
        (0..100).map(step).sum()
    }

    fn do_duties(&mut self) {
        for (_, duties) in &mut self.keepers {
            while let Some(duty) = duties.try_next() {
                match duty {
                    Duty::Propose(command, _) => {
                        let (ranges, state) = &mut self.ranges[command.range().0 as usize];
                        _ = state.apply(&command);
                        ranges.iter().for_each(|range| range.applied(state));
                    }
                    Duty::Record(request) => {
                        let record = &mut self.records[request.holder().0 as usize - 1];
                        _ = record.apply(&request);
                        self.cluster.nodes().iter().for_each(|node| node.observe(record));
                    }
                    Duty::StepDown(_) => unreachable!("every command applies"),
                }
            }
        }
    }
}
