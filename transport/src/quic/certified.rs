//! What a chain that a trusted authority signed says of its holder.

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use closedts_wire::Timestamp;
use ring::digest::{SHA256, digest};
use rustls::{CertificateError, pki_types::CertificateDer};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::{Credentials, names::Names, own_certificate::dates};

/// A certificate's dates are whole seconds, and include the last.
const SECOND: Duration = Duration::from_secs(1);

/// Certificates, the holder's own first.
pub(super) type Chain = Arc<[CertificateDer<'static>]>;

/// The SHA-256 of a public key in DER, as its certificate holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyFingerprint([u8; 32]);

pub(super) struct Certified {
    chain: Chain,
    /// When the chain was valid, and under which authorities.
    verified: (Timestamp, Chain),
    pub(super) names: Names,
    /// Of each certificate in the chain.
    pub(super) keys: Vec<KeyFingerprint>,
    pub(super) expires: Timestamp,
}

impl Certified {
    pub(super) fn new(
        chain: Chain,
        credentials: &Credentials,
        time: Timestamp,
    ) -> Result<Self, rustls::Error> {
        credentials.verify(&chain, time)?;
        let parse = |der| X509Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding);
        let parsed = chain.iter().map(|der| Ok(parse(der)?.1));
        let parsed = parsed.collect::<Result<Vec<_>, CertificateError>>()?;
        // One that had already expired played no part in the proof.
        let ends = parsed.iter().map(|link| *dates(link).end()).filter(|&end| end + SECOND > time);
        Ok(Self {
            names: Names::of(&chain),
            keys: parsed.iter().map(|link| KeyFingerprint::of(link.public_key().raw)).collect(),
            expires: ends.min().unwrap_or_default(),
            verified: (time, credentials.trusted.clone()),
            chain: chain.clone(),
        })
    }

    /// Whether these authorities would have accepted it then. It costs nothing unless they differ.
    pub(super) fn verify_again(&mut self, credentials: &Credentials) -> Result<(), rustls::Error> {
        let (time, trusted) = &mut self.verified;
        if *trusted != credentials.trusted {
            credentials.verify(&self.chain, *time)?;
            *trusted = credentials.trusted.clone();
        }
        Ok(())
    }
}

impl KeyFingerprint {
    pub(super) fn of_certificate(der: &CertificateDer) -> Option<Self> {
        Some(Self::of(X509Certificate::from_der(der).ok()?.1.public_key().raw))
    }

    fn of(key: &[u8]) -> Self {
        Self(digest(&SHA256, key).as_ref().try_into().expect("it has 32 bytes"))
    }
}

/// Hex in either case, with or without colons.
impl FromStr for KeyFingerprint {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text.replace(':', "")).map(Self)
    }
}

impl fmt::Display for KeyFingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}
