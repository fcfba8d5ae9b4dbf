use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
};

/// Accepts a server's chain that is valid at some time, though perhaps not by this node's clock.
/// Whoever dials with it must check the dates before taking anything but the time from the server.
#[derive(Debug)]
pub(super) struct AnyDate(pub(super) Arc<WebPkiServerVerifier>);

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

impl ServerCertVerifier for AnyDate {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verify = |time| self.0.verify_server_cert(leaf, intermediates, name, ocsp, time);
        // Each certificate of the chain may move the time once.
        (0..=intermediates.len()).fold(verify(now), |verified, _| {
            verified.or_else(|error| verify(nearest_valid_time(&error).ok_or(error)?))
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
