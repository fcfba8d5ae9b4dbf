use std::collections::BTreeMap;

use crate::{GroupDelta, GroupId, GroupTimestamp, NodeId, Timestamp, Update};

/// The timestamps of idle ticks, held so that many senders' can share one message.
///
/// Holding a timestamp back only delays it. But it was promised for the members of its time, so it
/// must go before its sender's next change.
#[derive(Default)]
pub struct HeldTicks(BTreeMap<(NodeId, GroupId), Timestamp>);

impl HeldTicks {
    /// Holds the update if it does nothing but move timestamps, and says whether it did.
    pub fn hold(&mut self, Update { restart_all, sender, delta }: &Update) -> bool {
        let only_ticks = !restart_all
            && !delta.restart
            && delta.entries() == 0
            && delta.groups.iter().all(GroupDelta::only_ticks);
        if only_ticks {
            self.0.extend(delta.groups.iter().map(|group| ((*sender, group.id), group.closed)));
        }
        only_ticks
    }

    /// What must go before an update that was not held.
    pub fn take_before(&mut self, update: &Update) -> Vec<GroupTimestamp> {
        if update.restart_all {
            return self.take_all();
        }
        let own = (update.sender, GroupId(0))..=(update.sender, GroupId(u32::MAX));
        self.0.extract_if(own, |_, _| true).map(timestamp).collect()
    }

    /// All that is held.
    pub fn take_all(&mut self) -> Vec<GroupTimestamp> {
        std::mem::take(&mut self.0).into_iter().map(timestamp).collect()
    }
}

fn timestamp(((sender, group), closed): ((NodeId, GroupId), Timestamp)) -> GroupTimestamp {
    GroupTimestamp { sender, group, closed }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Delta, Lai, RangeId};

    fn tick(sender: u64, closed: u64) -> Update {
        let group = GroupDelta { closed: Timestamp(closed), ..GroupDelta::new(GroupId(0)) };
        let delta = Delta { groups: vec![group], ..Delta::default() };
        Update { restart_all: false, sender: NodeId(sender), delta }
    }

    #[test]
    fn a_timestamp_goes_before_its_senders_next_change_and_waits_for_no_other() {
        let changes: [fn(&mut Delta); 4] = [
            |delta| delta.restart = true,
            |delta| delta.removed.push(RangeId(7)),
            |delta| delta.groups[0].added.push((RangeId(7), Lai(5))),
            |delta| delta.groups[0].create = Some("regional".into()),
        ];
        for change in changes {
            let (mut held, mut update) = (HeldTicks::default(), tick(1, 300));
            assert!([tick(1, 100), tick(2, 150), tick(1, 200)].iter().all(|tick| held.hold(tick)));
            change(&mut update.delta);
            assert!(!held.hold(&update));
            let closed = |timestamps: Vec<GroupTimestamp>| {
                Vec::from_iter(timestamps.iter().map(|t| t.closed.0))
            };
            assert_eq!(
                (closed(held.take_before(&update)), closed(held.take_all())),
                (vec![200], vec![150])
            );
        }
    }
}
