use closedts_bench::{Ids, any_lai, range_ids};
use closedts_wire::{Lai, RangeId};
use rand::{RngExt, SeedableRng, rngs::SmallRng};

/// The policy that leads. All others lag. The most common is 0, which protobuf leaves out.
pub const LEAD: usize = 1;

pub struct Workload {
    /// In the order that they are opened, which is not id order.
    pub ranges: Vec<Spec>,
    pub policies: usize,
}

#[derive(Clone, Copy)]
pub struct Spec {
    pub id: RangeId,
    pub lai: Lai,
    pub policy: usize,
}

impl Workload {
    /// A tenth of the ranges lead.
    pub fn new(ranges: usize, ids: Ids, policies: usize) -> Self {
        let mut rng = rng();
        let spec = |id| Spec {
            id: RangeId(id),
            lai: any_lai(&mut rng),
            policy: match rng.random_ratio(1, 10) {
                true => LEAD,
                false => (LEAD + rng.random_range(1..policies)) % policies,
            },
        };
        let ids = range_ids(ids, ranges, &mut SmallRng::seed_from_u64(2));
        Self { ranges: ids.into_iter().map(spec).collect(), policies }
    }
}

pub fn rng() -> SmallRng {
    SmallRng::seed_from_u64(1)
}

pub fn policy_name(policy: usize) -> String {
    format!("policy-{policy}")
}
