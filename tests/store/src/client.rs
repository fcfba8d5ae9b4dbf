use std::{
    io::BufReader,
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use anyhow::{Context, Result};
use closedts_node::NodeId;

use crate::protocol::{Request, Response, receive, send};

/// Talks to a cluster whose nodes are numbered from 1.
pub struct Client {
    nodes: Vec<(SocketAddr, Option<BufReader<TcpStream>>)>,
    timeout: Duration,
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
