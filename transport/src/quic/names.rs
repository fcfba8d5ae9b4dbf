//! The names that a certificate may carry for a node.

use std::net::IpAddr;

use closedts_wire::NodeId;
use rustls::pki_types::{CertificateDer, ServerName};
use x509_parser::{
    extensions::GeneralName,
    prelude::{FromDer, X509Certificate},
};

const SPIFFE: &str = "spiffe://";

/// The DNS name that a node's certificate carries unless the config gives another.
pub fn default_name(node: NodeId) -> String {
    format!("node-{node}")
}

pub(crate) fn is_host(name: &str) -> bool {
    ServerName::try_from(name).is_ok()
}

/// Whether it is a DNS name, an IP address or a SPIFFE ID.
pub(crate) fn is_certificate_name(name: &str) -> bool {
    let Some(id) = name.strip_prefix(SPIFFE) else { return is_host(name) };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
    let is_segment =
        |segment: &str| !matches!(segment, "" | "." | "..") && segment.chars().all(is_plain);
    id.split_once('/').is_some_and(|(domain, _)| !domain.contains(char::is_uppercase))
        && id.split('/').all(is_segment)
}

/// Two names are the same if this is.
pub(crate) fn canonical_name(name: &str) -> String {
    match name.parse::<IpAddr>() {
        Ok(address) => address.to_string(),
        Err(_) if name.starts_with(SPIFFE) => name.into(),
        Err(_) => name.trim_end_matches('.').to_ascii_lowercase(),
    }
}

/// A certificate's subject alternative names. A wildcard stays as it is written, and so equals no
/// node's name.
pub(super) struct Names(Vec<String>);

impl Names {
    /// Those of the chain's holder. They prove nothing until the chain is verified.
    pub(super) fn of(chain: &[CertificateDer]) -> Self {
        let holder = chain.first().and_then(|der| X509Certificate::from_der(der).ok());
        Self(holder.map(|(_, holder)| names_of(&holder)).unwrap_or_default())
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.0.contains(&canonical_name(name))
    }

    pub(super) fn has_wildcard(&self) -> bool {
        self.0.iter().any(|name| name.contains('*'))
    }
}

fn names_of(certificate: &X509Certificate) -> Vec<String> {
    let name = |name: &GeneralName| match *name {
        // An address or a SPIFFE ID counts only as a name of its own kind.
        GeneralName::DNSName(name) if !name.contains(':') && name.parse::<IpAddr>().is_err() => {
            Some(canonical_name(name))
        }
        GeneralName::URI(uri) if uri.starts_with(SPIFFE) => Some(uri.into()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            Some(v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
        }
        _ => None,
    };
    let names = certificate.subject_alternative_name().ok().flatten();
    names.iter().flat_map(|names| &names.value.general_names).filter_map(name).collect()
}
