//! One Raft group. It is ticked only while it has something to do, so an idle range is silent.

use std::sync::Arc;

use anyhow::Result;
use closedts_node::{NodeId, RangeId};
use raft::{
    Config, ProgressState, RawNode, Ready, SnapshotStatus, StateRole,
    eraftpb::{Message, MessageType},
};
use redb::{Database, WriteTransaction};

use super::log::Log;
use crate::disk::{MACHINES, Machine};

pub struct Group {
    id: RangeId,
    raft: RawNode<Log>,
    pub machine: Machine,
    /// It has reason to doubt that there is a leader, and has not heard from one since.
    wants_leader: bool,
    /// The last leader that [`new_leader`](Self::new_leader) gave.
    told_leader: Option<NodeId>,
}

impl Group {
    pub fn open(
        batch: &WriteTransaction,
        database: Arc<Database>,
        (node, size): (NodeId, u64),
        id: RangeId,
        machine: Machine,
    ) -> Result<Self> {
        let config = Config {
            id: node.0,
            applied: machine.index,
            election_tick: 16,
            heartbeat_tick: 3,
            max_size_per_msg: 1 << 20,
            pre_vote: true,
            // It would make followers that are not being ticked ignore every election.
            check_quorum: false,
            ..Config::default()
        };
        let log = Log::load(batch, database, id, size, &machine)?;
        let raft = RawNode::new(&config, log, &slog::Logger::root(slog::Discard, slog::o!()))?;
        let group = Self { id, raft, machine, wants_leader: true, told_leader: None };
        group.save_machine(batch)?;
        Ok(group)
    }

    /// Has it hold an election, unless it hears from its leader.
    pub fn wake(&mut self) {
        self.wants_leader = true;
    }

    /// Who leads, if that has changed since the last call.
    pub fn new_leader(&mut self) -> Option<Option<NodeId>> {
        let leader =
            Some(self.raft.raft.leader_id).filter(|&id| id != raft::INVALID_ID).map(NodeId);
        (std::mem::replace(&mut self.told_leader, leader) != leader).then_some(leader)
    }

    pub fn transfer_leader(&mut self, to: NodeId) {
        self.raft.transfer_leader(to.0);
    }

    /// Hands leadership to one of the peers that have the most of the log.
    pub fn step_down(&mut self) {
        let raft = &self.raft.raft;
        let peers = raft.prs().iter().filter(|(id, _)| **id != raft.id);
        let best =
            peers.max_by_key(|(_, peer)| (peer.matched, rand::random::<u8>())).map(|(&id, _)| id);
        if let Some(best) = best.filter(|_| raft.state == StateRole::Leader) {
            self.raft.transfer_leader(best);
        }
    }

    /// Raft may drop it, and the keeper then gets the range past it.
    pub fn propose(&mut self, entry: Vec<u8>) {
        self.wake();
        _ = self.raft.propose(Vec::new(), entry);
    }

    pub fn step(&mut self, message: Message) {
        match message.msg_type {
            MessageType::MsgRequestPreVote | MessageType::MsgRequestVote => {
                self.wants_leader = true
            }
            MessageType::MsgAppend | MessageType::MsgHeartbeat
                if message.term >= self.raft.raft.term =>
            {
                self.wants_leader = false;
            }
            _ => {}
        }
        _ = self.raft.step(message);
    }

    pub fn tick(&mut self) {
        let raft = &self.raft.raft;
        let last = raft.raft_log.last_index();
        let has_work = raft.raft_log.committed < last
            || raft.lead_transferee.is_some()
            || match raft.state {
                StateRole::Leader => raft
                    .prs()
                    .iter()
                    .any(|(&id, peer)| id != raft.id && peer.committed_index < last),
                _ => self.wants_leader || raft.leader_id == raft::INVALID_ID,
            };
        // The transport never says what became of a snapshot, so find out by probing again.
        let sent = raft.prs().iter().filter(|(_, peer)| peer.state == ProgressState::Snapshot);
        for peer in sent.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.raft.report_snapshot(peer, SnapshotStatus::Finish);
        }
        if has_work {
            self.raft.tick();
        }
    }

    pub fn has_ready(&self) -> bool {
        self.raft.has_ready()
    }

    pub fn ready(&mut self) -> Option<Ready> {
        self.has_ready().then(|| self.raft.ready())
    }

    pub fn save(&mut self, batch: &WriteTransaction, ready: &Ready) -> Result<()> {
        self.raft.mut_store().save(batch, ready, self.machine.index)?;
        self.save_machine(batch)
    }

    pub fn advance(&mut self, ready: Ready) {
        let number = ready.number();
        self.raft.advance_append_async(ready);
        self.raft.on_persist_ready(number);
        self.raft.advance_apply_to(self.machine.index);
    }

    pub fn delete(self, batch: &WriteTransaction) -> Result<()> {
        batch.open_table(MACHINES)?.remove(self.id.0)?;
        self.raft.store().delete(batch)
    }

    fn save_machine(&self, batch: &WriteTransaction) -> Result<()> {
        batch.open_table(MACHINES)?.insert(self.id.0, &*postcard::to_stdvec(&self.machine)?)?;
        Ok(())
    }
}
