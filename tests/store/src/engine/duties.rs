//! The store's side of its keeper: it says who leads, and proposes what it is handed.

use anyhow::Result;
use closedts_node::Duty;

use super::{Engine, Entry, LEASES, Payload};

impl Engine {
    pub(super) fn tell_leaders(&mut self) {
        for (&id, group) in &mut self.groups {
            if let Some(range) = self.node.range(id)
                && let Some(leader) = group.new_leader()
            {
                self.keeper.set_leader(&range, leader);
            }
        }
    }

    pub(super) fn do_duty(&mut self, duty: Duty<Entry>) -> Result<()> {
        let (group, payload) = match duty {
            Duty::Propose(command, entry) => {
                let (id, Entry { data, reply }) = (rand::random(), entry.unwrap_or_default());
                self.clients.extend(reply.map(|reply| (id, (command.clone(), reply))));
                (command.range(), Payload::Command { id, command, data })
            }
            Duty::Record(request) => (LEASES, Payload::Lease(request)),
            Duty::StepDown(range) => {
                self.groups.entry(range).and_modify(|group| group.step_down());
                return Ok(());
            }
        };
        let entry = postcard::to_stdvec(&payload)?;
        self.groups.entry(group).and_modify(|group| group.propose(entry));
        Ok(())
    }
}
