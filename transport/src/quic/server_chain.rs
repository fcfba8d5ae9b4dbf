use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

/// Accepts a server's chain that a trusted authority signed. As for a client's, the name is checked
/// after the handshake, since TLS takes a wildcard for a name and knows nothing of SPIFFE's.
#[derive(Debug)]
pub(super) struct ServerChain {
    pub(super) roots: Arc<RootCertStore>,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
    /// It need only be valid at some time, though perhaps not by this node's clock. Whoever dials
    /// with this must check the dates before taking anything but the time from the server.
    pub(super) at_any_date: bool,
}

/// If the error is that a certificate is out of date, the nearest time at which it is not.
pub(super) fn nearest_valid_time(error: &Error) -> Option<UnixTime> {
    match error {
        Error::InvalidCertificate(
            CertificateError::ExpiredContext { not_after: time, .. }
            | CertificateError::NotValidYetContext { not_before: time, .. },
        ) => Some(*time),
        _ => None,
    }
}

impl ServerCertVerifier for ServerChain {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (leaf, algorithms) = (ParsedCertificate::try_from(leaf)?, self.algorithms.all);
        let verify = |time| {
            verify_server_cert_signed_by_trust_anchor(
                &leaf,
                &self.roots,
                intermediates,
                time,
                algorithms,
            )
        };
        // Each certificate of the chain may move the time once.
        let moves = if self.at_any_date { intermediates.len() + 1 } else { 0 };
        let verified = (0..moves).fold(verify(now), |verified, _| {
            verified.or_else(|error| verify(nearest_valid_time(&error).ok_or(error)?))
        });
        verified.map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
