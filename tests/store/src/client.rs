use std::{
    io::BufReader,
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use anyhow::{Context, Result};
use closedts_node::{NodeId, Timestamp};

use crate::protocol::{Request, Response, TransactionStep, receive, send};

/// Talks to a cluster whose nodes are numbered from 1.
pub struct Client {
    nodes: Vec<(SocketAddr, Option<BufReader<TcpStream>>)>,
    timeout: Duration,
}

/// What a transfer's client does next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Go,
    /// It raises its lowest commit timestamp to the present.
    Linger,
    WalkAway,
}

impl Client {
    pub fn new(nodes: &[SocketAddr], timeout: Duration) -> Self {
        Self { nodes: nodes.iter().map(|&address| (address, None)).collect(), timeout }
    }

    /// Asks one node. After an error the request may or may not have been carried out.
    pub fn ask(&mut self, node: NodeId, request: &Request) -> Result<Response> {
        let known = self.nodes.get_mut((node.0 as usize).wrapping_sub(1));
        let (address, kept) = known.with_context(|| format!("there is no node {node}"))?;
        let mut stream = match kept.take() {
            Some(stream) => stream,
            None => BufReader::new(connect(*address, self.timeout)?),
        };
        send(stream.get_mut(), request)?;
        let response =
            receive(&mut stream).with_context(|| format!("node {node} did not answer"))?;
        *kept = Some(stream);
        Ok(response)
    }

    /// The next reply to a [feed](Request::Feed) that was asked of the node.
    pub fn more(&mut self, node: NodeId) -> Result<Response> {
        let (_, kept) = &mut self.nodes[node.0 as usize - 1];
        let mut stream = kept.take().context("the feed has ended")?;
        let response = receive(&mut stream)?;
        *kept = Some(stream);
        Ok(response)
    }

    /// Moves an amount from one account to another, and returns the commit timestamp. `before` is called
    /// between the steps, and may have the client walk away, as a crash would.
    pub fn transfer(
        &mut self,
        node: NodeId,
        [from, to]: [&str; 2],
        amount: i64,
        mut before: impl FnMut() -> Pace,
    ) -> Option<Timestamp> {
        let transaction = rand::random();
        let mut take = |account: &str, step| match self
            .follow(node, &Request::Transact { account: account.into(), transaction, step })
        {
            Ok((_, Response::Written(at))) => Some(at),
            Ok((_, Response::Changed)) => Some(Timestamp::NONE),
            _ => None,
        };
        let lock = |amount| TransactionStep::Lock { primary: from.into(), amount };
        let first = take(from, lock(-amount))?;
        let Some(second) = take(to, lock(amount)) else {
            return take(from, TransactionStep::Abort).and(None);
        };
        loop {
            match before() {
                Pace::Go => break,
                Pace::WalkAway => return None,
                Pace::Linger => {
                    let raise = TransactionStep::Raise(Timestamp::wall());
                    take(from, raise.clone())?;
                    take(to, raise);
                }
            }
        }
        let commit = take(from, TransactionStep::Commit(first.max(second)))?;
        if before() != Pace::WalkAway {
            take(to, TransactionStep::Commit(commit));
        }
        Some(commit)
    }

    /// Asks one node, and follows its redirects. Returns the last node asked, and its answer.
    pub fn follow(&mut self, mut node: NodeId, request: &Request) -> Result<(NodeId, Response)> {
        for _ in 0..self.nodes.len() {
            match self.ask(node, request)? {
                Response::Redirect(leaseholder) => node = leaseholder,
                response => return Ok((node, response)),
            }
        }
        Ok((node, Response::Refused("the nodes disagree on who holds the lease".into())))
    }
}

pub(crate) fn connect(address: SocketAddr, timeout: Duration) -> Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&address, timeout)
        .with_context(|| format!("cannot reach {address}"))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))?;
    Ok(stream)
}
