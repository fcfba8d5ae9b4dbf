//! Which links a node wants: one to each follower of its ranges, and a handful to check its clock.

use std::collections::BTreeSet;

use closedts_sender::Demand;
use closedts_wire::NodeId;

use crate::quic::Membership;

/// Enough that one peer with a wrong clock is outvoted, even while another is down.
const WITNESSES: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Linked,
    /// It has had no link for a moment only.
    Awaited,
    Lost,
    /// It has been lost for so long that it may never come back.
    Gone,
}

/// `present` are the peers that are wanted or linked now.
pub(super) fn wanted(
    membership: &Membership,
    demand: &Demand,
    present: impl Iterator<Item = NodeId>,
    standing: impl Fn(NodeId) -> Option<Standing>,
) -> BTreeSet<NodeId> {
    let listed: Vec<_> = membership.listed_and_included().collect();
    let mut wanted =
        witnesses(membership.node, &listed, |node| standing(node) >= Some(Standing::Lost));
    wanted.extend(&demand.followers);
    if demand.everyone {
        wanted.extend(listed);
        // A discovered follower that restarts does not know whom to call.
        wanted.extend(present.filter(|&node| standing(node) != Some(Standing::Gone)));
    }
    wanted.retain(|&node| membership.includes(node));
    wanted
}

/// The nodes stand in a ring by id. Each takes its two neighbours, and the two that are a third of
/// the way round, which are less likely to share its rack. Nodes with the same list choose each
/// other, so each has just the handful. A lost one stays wanted, and the next in line joins it.
fn witnesses(own: NodeId, listed: &[NodeId], is_lost: impl Fn(NodeId) -> bool) -> BTreeSet<NodeId> {
    let (ring, after_own) = (listed.len() + 1, listed.partition_point(|&node| node < own));
    let third = (ring / 3).max(2);
    let steps = [1, ring - 1, third, ring.saturating_sub(third)].into_iter().chain(2..ring);
    let (mut chosen, mut heard) = (BTreeSet::new(), 0);
    for step in steps.filter(|step| (1..ring).contains(step)) {
        let node = listed[(after_own + step - 1) % listed.len()];
        heard += usize::from(chosen.insert(node) && !is_lost(node));
        if heard == WITNESSES {
            break;
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn witnesses_of(own: u64, nodes: u64, is_lost: impl Fn(NodeId) -> bool) -> BTreeSet<NodeId> {
        let listed: Vec<_> = (1..=nodes).filter(|&node| node != own).map(NodeId).collect();
        witnesses(NodeId(own), &listed, is_lost)
    }

    #[test]
    fn nodes_choose_each_other_and_no_more_than_the_handful() {
        for nodes in (1..30).chain([1000]) {
            let chosen: Vec<_> =
                (1..=nodes).map(|own| witnesses_of(own, nodes, |_| false)).collect();
            for (own, witnesses) in (1..).zip(&chosen) {
                assert_eq!(witnesses.len(), WITNESSES.min(nodes as usize - 1));
                assert!(
                    witnesses
                        .iter()
                        .all(|other| chosen[other.0 as usize - 1].contains(&NodeId(own)))
                );
            }
        }
    }

    #[test]
    fn a_lost_witness_is_joined_by_another() {
        let before = witnesses_of(1, 30, |_| false);
        let after = witnesses_of(1, 30, |node| node == NodeId(2));
        assert!(after.is_superset(&before) && after.len() == WITNESSES + 1);
    }
}
