//! Keeps a link's right to exist up to date, as certificates are renewed, expire or are denied.

use closedts_wire::{NodeId, Timestamp, codec::Renewal};
use quinn::Connection;
use rustls::pki_types::CertificateDer;
use tokio::sync::watch;

use super::{
    KeyFingerprint, LinkError, Membership,
    certified::{Certified, Chain},
    names::Names,
};

/// As in TLS 1.3's own signatures, the padding and the label keep this from passing for any other.
const RENEWAL_PREFIX: [&[u8]; 2] = [&[b' '; 64], b"closedts certificate renewal\0"];
const RENEWAL_EXPORTER: &[u8] = b"EXPORTER-closedts-renewal";

pub(super) struct Admission {
    pub(super) node: NodeId,
    membership: watch::Receiver<Membership>,
    /// From the handshake. It may expire once it is renewed, but must stay trusted, since the
    /// link's keys rest on it.
    presented: Certified,
    renewed: Option<Certified>,
    /// This node's certificate, as the peer has it.
    shown: Chain,
}

/// The chain that the other end presented in the handshake.
pub(super) fn presented(connection: &Connection) -> Chain {
    let chain = connection.peer_identity().and_then(|chain| chain.downcast::<Vec<_>>().ok());
    (*chain.unwrap_or_default()).into()
}

impl Admission {
    /// Takes the chains that the peer and this node presented.
    pub(super) fn new(
        node: NodeId,
        (theirs, shown): (Chain, Chain),
        mut membership: watch::Receiver<Membership>,
        time: Timestamp,
    ) -> Result<Self, LinkError> {
        let presented = certify(&membership.borrow_and_update(), node, theirs, time)?;
        Ok(Self { node, membership, presented, renewed: None, shown })
    }

    pub(super) fn key(&self) -> KeyFingerprint {
        self.newest().keys[0]
    }

    /// Waits for the membership to change, and fails if it no longer admits the peer. It is cancel-safe.
    pub(super) async fn follow_membership(&mut self) -> Result<(), LinkError> {
        self.membership.changed().await.map_err(|_| LinkError::Ended)?;
        let membership = self.membership.borrow();
        let mut certificates = [&mut self.presented].into_iter().chain(&mut self.renewed);
        certificates.try_for_each(|holder| membership.admit(self.node, holder))
    }

    pub(super) fn check_expiry(&self, time: Timestamp) -> Result<(), LinkError> {
        if time > self.newest().expires { Err(LinkError::Expired(self.node)) } else { Ok(()) }
    }

    /// This node's certificate, if the peer has an older one.
    pub(super) fn poll_renewal(&mut self, connection: &Connection) -> Option<Renewal> {
        let Membership { node, credentials, .. } = &*self.membership.borrow();
        if self.shown == credentials.chain {
            return None;
        }
        self.shown = credentials.chain.clone();
        let (scheme, signature) = credentials.sign(&proof(connection, *node)?)?;
        let chain = self.shown.iter().map(|der| der.to_vec().into()).collect();
        Some(Renewal { chain, scheme, signature: signature.into() })
    }

    /// Takes the peer's new certificate. A certificate is public, so the peer must also show that it
    /// has the key, or an old key that has leaked could keep its link for ever.
    pub(super) fn handle_renewal(
        &mut self,
        Renewal { chain, scheme, signature }: &Renewal,
        connection: &Connection,
        time: Timestamp,
    ) -> Result<(), LinkError> {
        let chain: Chain = chain.iter().map(|der| CertificateDer::from(der.to_vec())).collect();
        let membership = self.membership.borrow();
        let holder = certify(&membership, self.node, chain.clone(), time)?;
        let proof = proof(connection, self.node).ok_or(LinkError::OutOfPlace)?;
        let signed = membership.credentials.verify_signature(&chain[0], &proof, *scheme, signature);
        signed.map_err(|error| LinkError::Certificate(self.node, error))?;
        self.renewed = Some(holder);
        Ok(())
    }

    fn newest(&self) -> &Certified {
        self.renewed.as_ref().unwrap_or(&self.presented)
    }
}

fn certify(
    membership: &Membership,
    node: NodeId,
    chain: Chain,
    time: Timestamp,
) -> Result<Certified, LinkError> {
    // First, so that a fault in the dates means that it is the right node.
    membership.check_name(node, &Names::of(&chain))?;
    let holder = Certified::new(chain, &membership.credentials, time);
    let mut holder = holder.map_err(|error| LinkError::Certificate(node, error))?;
    membership.admit(node, &mut holder).map(|()| holder)
}

/// What a renewal signs. It is good for this connection and this node alone.
fn proof(connection: &Connection, signer: NodeId) -> Option<Vec<u8>> {
    let mut secret = [0; 32];
    connection
        .export_keying_material(&mut secret, RENEWAL_EXPORTER, &signer.0.to_be_bytes())
        .ok()?;
    Some([RENEWAL_PREFIX[0], RENEWAL_PREFIX[1], &secret].concat())
}
