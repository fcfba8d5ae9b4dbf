//! What rustls does not say about a node's own certificate: it is used for both ends of a link, and
//! an authority's dates are never looked at.

use std::{ops::RangeInclusive, time::Duration};

use closedts_wire::Timestamp;
use rustls::pki_types::CertificateDer;
use x509_parser::{
    error::X509Error,
    prelude::{FromDer, X509Certificate},
};

#[derive(Clone)]
pub(super) struct OwnCertificate {
    chain_expires: Timestamp,
    /// Of each trusted authority that has the name of an issuer in the chain.
    issuer_dates: Vec<RangeInclusive<Timestamp>>,
    missing_usage: Option<&'static str>,
}

impl OwnCertificate {
    pub(super) fn new(
        chain: &[CertificateDer],
        trusted: &[CertificateDer],
    ) -> Result<Self, X509Error> {
        let parse = |der| Ok(X509Certificate::from_der(der)?.1);
        let chain = chain.iter().map(|der| parse(der)).collect::<Result<Vec<_>, X509Error>>()?;
        let issuers = trusted
            .iter()
            .filter_map(|der| parse(der).ok())
            .filter(|authority| chain.iter().any(|link| link.issuer() == authority.subject()));
        let usages = chain.iter().map(|link| link.extended_key_usage());
        let usages = usages.collect::<Result<Vec<_>, _>>()?;
        // A certificate that lists no usage allows all.
        let missing_usage = usages.iter().flatten().find_map(|usage| {
            let needed =
                [("serverAuth", usage.value.server_auth), ("clientAuth", usage.value.client_auth)];
            needed.into_iter().find_map(|(name, allowed)| (!allowed).then_some(name))
        });
        Ok(Self {
            chain_expires: chain
                .iter()
                .map(|link| *dates(link).end())
                .fold(Timestamp::MAX, Ord::min),
            issuer_dates: issuers.map(|issuer| dates(&issuer)).collect(),
            missing_usage,
        })
    }

    pub(super) fn expires(&self) -> Timestamp {
        let issuer_expires = self.issuer_dates.iter().map(|dates| *dates.end()).max();
        self.chain_expires.min(issuer_expires.unwrap_or(Timestamp::MAX))
    }

    /// Which of `ca` and `cert` is at fault, and how.
    pub(super) fn flaw(&self, now: Timestamp) -> Option<(&'static str, String)> {
        if let Some(usage) = self.missing_usage {
            let problem = format!(
                "its extended key usage lacks {usage}; a sidecar both dials and listens, so it needs serverAuth and clientAuth"
            );
            return Some(("cert", problem));
        }
        let newest = self.issuer_dates.iter().max_by_key(|dates| dates.end())?;
        let how = if now > *newest.end() { "has expired" } else { "is not valid yet" };
        let in_date = self.issuer_dates.iter().any(|dates| dates.contains(&now));
        (!in_date)
            .then(|| ("ca", format!("the authority that signed this node's certificate {how}")))
    }
}

pub(super) fn dates(certificate: &X509Certificate) -> RangeInclusive<Timestamp> {
    let validity = certificate.validity();
    let [from, until] = [validity.not_before, validity.not_after].map(|time| {
        Timestamp::NONE + Duration::from_secs(time.timestamp().try_into().unwrap_or(0))
    });
    from..=until
}
