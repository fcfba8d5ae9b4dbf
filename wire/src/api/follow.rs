//! The `Follow` call's messages.

use crate::{
    Delta, GroupDelta, GroupId, GroupTimestamp, Lai, NodeId, Promise, RangeId, Reason, Timestamp,
    Update, api,
};

/// A group's lists of ranges and LAIs differ in length.
#[derive(Debug, thiserror::Error)]
#[error("group {0} does not have one LAI for each range")]
pub struct MalformedUpdate(GroupId);

impl From<&Update> for api::Update {
    fn from(Update { restart_all, sender, delta }: &Update) -> Self {
        let active = delta.active.iter();
        let groups = delta.groups.iter().map(|group| api::GroupUpdate {
            group: group.id.0,
            policy: group.create.clone(),
            range_ids: group.added.iter().map(|(range, _)| range.0).collect(),
            lais: group.added.iter().map(|(_, lai)| lai.0).collect(),
            closed: group.closed.0,
        });
        Self {
            restart_all: *restart_all,
            sender: sender.0,
            restart: delta.restart,
            removed: delta.removed.iter().map(|range| range.0).collect(),
            active: active
                .map(|&(range, reason)| api::HeldRange { range_id: range.0, reason: reason as i32 })
                .collect(),
            groups: groups.collect(),
            promises: delta.promises.iter().copied().map(Into::into).collect(),
            timestamps: Vec::new(),
        }
    }
}

/// It leaves out `timestamps`, which must be applied first.
impl TryFrom<api::Update> for Update {
    type Error = MalformedUpdate;

    fn try_from(update: api::Update) -> Result<Self, MalformedUpdate> {
        let delta = Delta {
            restart: update.restart,
            removed: update.removed.into_iter().map(RangeId).collect(),
            active: update
                .active
                .iter()
                .map(|a| (RangeId(a.range_id), Reason::from_number(a.reason)))
                .collect(),
            groups: update.groups.into_iter().map(group).collect::<Result<_, _>>()?,
            promises: update.promises.into_iter().map(Into::into).collect(),
        };
        Ok(Self { restart_all: update.restart_all, sender: NodeId(update.sender), delta })
    }
}

impl From<GroupTimestamp> for api::GroupTimestamp {
    fn from(GroupTimestamp { sender, group, closed }: GroupTimestamp) -> Self {
        Self { sender: sender.0, group: group.0, closed: closed.0 }
    }
}

impl From<api::GroupTimestamp> for GroupTimestamp {
    fn from(api::GroupTimestamp { sender, group, closed }: api::GroupTimestamp) -> Self {
        Self { sender: NodeId(sender), group: GroupId(group), closed: Timestamp(closed) }
    }
}

impl From<(RangeId, Promise)> for api::RangePromise {
    fn from((range, Promise { lai, closed }): (RangeId, Promise)) -> Self {
        Self { range_id: range.0, lai: lai.0, closed: closed.0 }
    }
}

impl From<api::RangePromise> for (RangeId, Promise) {
    fn from(api::RangePromise { range_id, lai, closed }: api::RangePromise) -> Self {
        (RangeId(range_id), Promise { lai: Lai(lai), closed: Timestamp(closed) })
    }
}

fn group(update: api::GroupUpdate) -> Result<GroupDelta, MalformedUpdate> {
    let id = GroupId(update.group);
    if update.range_ids.len() != update.lais.len() {
        return Err(MalformedUpdate(id));
    }
    let ranges = update.range_ids.into_iter().map(RangeId);
    Ok(GroupDelta {
        id,
        create: update.policy,
        added: ranges.zip(update.lais.into_iter().map(Lai)).collect(),
        advanced: Vec::new(),
        closed: Timestamp(update.closed),
        lease_expired: None,
    })
}
