use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use closedts_wire::{Timestamp, limits};
use quinn::{
    AckFrequencyConfig, ClientConfig, EndpointConfig, ServerConfig, TransportConfig,
    crypto::rustls::{QuicClientConfig, QuicServerConfig},
};
use quinn_proto::HashedConnectionIdGenerator;
use ring::hmac;
use rustls::{
    CertificateError, RootCertStore, SignatureScheme,
    client::{Resumption, danger::ServerCertVerifier},
    crypto::CryptoProvider,
    pki_types::{
        CertificateDer, PrivateKeyDer, UnixTime,
        pem::{self, PemObject},
    },
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::SigningKey,
    version::TLS13,
};

use super::{
    Denied, KeyFingerprint, PROTOCOL,
    certified::{Certified, Chain},
    own_certificate::OwnCertificate,
    server_chain::ServerChain,
    slow_time::slow,
};

/// What may be unacknowledged or unread on a link. A completed write means only "buffered", so this
/// is also how much stale data can stand ahead of the newest state.
const WINDOW_BYTES: u32 = 512 << 10;

/// A peer acknowledges these with its own next tick. Any more are acknowledged at once, so that a
/// snapshot keeps its pace.
const UNACKNOWLEDGED_PACKETS: u32 = 3;
/// After a restart, every peer's next packet should get a reset. Each is smaller than its cause.
const RESET_EVERY: Duration = Duration::from_micros(10);

/// Where a node's credentials come from, all in PEM: one or more authorities, the node's chain with
/// its own certificate first, and its key as PKCS#8, SEC1 or PKCS#1.
#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    pub(crate) ca: Pem,
    cert: Pem,
    key: Pem,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Pem {
    File(PathBuf),
    Value(Vec<u8>),
}

impl Tls {
    /// Files, which are read again whenever they change.
    pub fn files(
        ca: impl Into<PathBuf>,
        cert: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        Self { ca: Pem::File(ca.into()), cert: Pem::File(cert.into()), key: Pem::File(key.into()) }
    }

    /// Values, for a store that keeps its secrets elsewhere.
    pub fn pem(ca: impl Into<Vec<u8>>, cert: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        Self {
            ca: Pem::Value(ca.into()),
            cert: Pem::Value(cert.into()),
            key: Pem::Value(key.into()),
        }
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        [&self.ca, &self.cert, &self.key].into_iter().filter_map(|pem| match pem {
            Pem::File(path) => Some(path.as_path()),
            Pem::Value(_) => None,
        })
    }
}

/// A value may be a key, so it is never shown.
impl fmt::Display for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Value(_) => f.write_str("the given PEM"),
        }
    }
}

impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A node's certificate and key, and the authorities that it trusts.
#[derive(Clone)]
pub(crate) struct Credentials {
    client: ClientConfig,
    client_for_any_date: ClientConfig,
    pub(super) server: ServerConfig,
    pub(super) endpoint: EndpointConfig,
    authorities: Arc<dyn ClientCertVerifier>,
    pub(super) trusted: Chain,
    pub(super) chain: Chain,
    key: Arc<dyn SigningKey>,
    own: OwnCertificate,
}

/// Why certificates or a key cannot be used. It never holds key material.
#[derive(Debug, thiserror::Error)]
#[error("{origin}: {problem}")]
pub(crate) struct CredentialsError {
    /// Which of `ca`, `cert` and `key` is at fault.
    pub(crate) role: &'static str,
    origin: String,
    problem: String,
}

impl Credentials {
    /// Reads the files, if there are any, and parses the PEM. An authority whose key is denied is
    /// left out.
    pub(crate) fn load(
        Tls { ca, cert, key }: &Tls,
        denied: &Denied,
    ) -> Result<Self, CredentialsError> {
        let (ca, cert, key) = (PemInput("ca", ca), PemInput("cert", cert), PemInput("key", key));
        let (mut roots, mut trusted) =
            (RootCertStore::empty(), ca.read::<CertificateDer>("a certificate")?);
        let is_denied = |key| denied.keys.contains(&key);
        trusted
            .retain(|authority| !KeyFingerprint::of_certificate(authority).is_some_and(is_denied));
        if trusted.is_empty() {
            return Err(ca.fault("`deny.keys` has the key of every authority in it"));
        }
        for authority in &trusted {
            roots.add(authority.clone()).map_err(|error| ca.fault(error))?;
        }
        let chain = cert.read::<CertificateDer>("a certificate")?;
        let own = OwnCertificate::new(&chain, &trusted).map_err(|error| cert.fault(error))?;
        let secret = key.read::<PrivateKeyDer>("an unencrypted private key")?.swap_remove(0);
        let endpoint = endpoint_config(&secret);
        let roots = Arc::new(roots);
        let authorities = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider())
            .build()
            .map_err(|error| ca.fault(error))?;
        let unusable = |error| key.fault(format!("is not a usable key for {}: {error}", cert.1));
        let client = |at_any_date| {
            let (roots, algorithms) = (roots.clone(), provider().signature_verification_algorithms);
            let verifier = Arc::new(ServerChain { roots, algorithms, at_any_date });
            client_config(verifier, &chain, &secret).map_err(unusable)
        };
        let signing = provider().key_provider.load_private_key(secret.clone_key());
        Ok(Self {
            client: client(false)?,
            client_for_any_date: client(true)?,
            server: server_config(authorities.clone(), &chain, &secret).map_err(unusable)?,
            endpoint,
            authorities,
            trusted: trusted.into(),
            chain: chain.into(),
            key: signing.map_err(|error| unusable(error.into()))?,
            own,
        })
    }

    /// Checks the node's own certificate as a peer would that has the same authorities, and knows
    /// the node by `name`.
    pub(crate) fn check_own(&self, name: &str) -> Result<(), String> {
        let own = Certified::new(self.chain.clone(), self, Timestamp::wall());
        match own.map_err(|error| error.to_string())? {
            own if own.names.contains(name) => Ok(()),
            own if own.names.has_wildcard() => Err("a wildcard stands for no node".into()),
            _ => Err("it lacks that name".into()),
        }
    }

    /// Whether a trusted authority signed the chain, and it is valid at that time.
    pub(super) fn verify(
        &self,
        chain: &[CertificateDer],
        time: Timestamp,
    ) -> Result<(), rustls::Error> {
        let (leaf, intermediates) =
            chain.split_first().ok_or(rustls::Error::NoCertificatesPresented)?;
        let time = UnixTime::since_unix_epoch(time.since(Timestamp::NONE));
        self.authorities.verify_client_cert(leaf, intermediates, time).map(drop)
    }

    /// Returns the signature's scheme, by its number in TLS, and the signature.
    pub(super) fn sign(&self, message: &[u8]) -> Option<(u16, Vec<u8>)> {
        let signer = self.key.choose_scheme(&self.authorities.supported_verify_schemes())?;
        Some((signer.scheme().into(), signer.sign(message).ok()?))
    }

    pub(super) fn verify_signature(
        &self,
        signer: &CertificateDer,
        message: &[u8],
        scheme: u16,
        signature: &[u8],
    ) -> Result<(), rustls::Error> {
        let signer =
            webpki::EndEntityCert::try_from(signer).map_err(|_| CertificateError::BadEncoding)?;
        let schemes = provider().signature_verification_algorithms.mapping.iter();
        let is_signed = schemes
            .filter(|(known, _)| *known == SignatureScheme::from(scheme))
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|&algorithm| signer.verify_signature(algorithm, message, signature).is_ok());
        if is_signed { Ok(()) } else { Err(CertificateError::BadSignature.into()) }
    }

    /// What is wrong with the node's certificate or its authority, whoever the peers are.
    pub(crate) fn flaw(&self) -> Option<(&'static str, String)> {
        self.own.flaw(Timestamp::wall())
    }

    /// When the node's certificate, an intermediate in its chain or its authority stops being valid.
    pub(crate) fn expires(&self) -> Timestamp {
        self.own.expires()
    }

    pub(super) fn client(&self, ignore_dates: bool) -> ClientConfig {
        if ignore_dates { &self.client_for_any_date } else { &self.client }.clone()
    }
}

struct PemInput<'a>(&'static str, &'a Pem);

impl PemInput<'_> {
    /// Returns at least one item.
    fn read<T: PemObject>(&self, expected: &str) -> Result<Vec<T>, CredentialsError> {
        let items: Result<Vec<T>, _> = match self.1 {
            Pem::File(path) => T::pem_file_iter(path).and_then(Iterator::collect),
            Pem::Value(text) => T::pem_slice_iter(text).collect(),
        };
        match items {
            Ok(items) if !items.is_empty() => Ok(items),
            Err(pem::Error::Io(error)) => Err(self.fault(error)),
            // The parser's own errors quote the file, which may be a key.
            _ => Err(self.fault(format!("expected {expected} in PEM format"))),
        }
    }

    fn fault(&self, problem: impl ToString) -> CredentialsError {
        CredentialsError { role: self.0, origin: self.1.to_string(), problem: problem.to_string() }
    }
}

#[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and builds in seconds")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn client_config(
    verifier: Arc<dyn ServerCertVerifier>,
    chain: &[CertificateDer<'static>],
    key: &PrivateKeyDer<'static>,
) -> Result<ClientConfig, Box<dyn std::error::Error>> {
    let mut client = rustls::ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_client_auth_cert(chain.to_vec(), key.clone_key())?;
    client.alpn_protocols = vec![PROTOCOL.to_vec()];
    // A resumed session would skip the check of a certificate that has since expired.
    client.resumption = Resumption::disabled();
    let mut client = ClientConfig::new(Arc::new(QuicClientConfig::try_from(client)?));
    client.transport_config(transport(0));
    Ok(client)
}

fn server_config(
    verifier: Arc<dyn ClientCertVerifier>,
    chain: &[CertificateDer<'static>],
    key: &PrivateKeyDer<'static>,
) -> Result<ServerConfig, Box<dyn std::error::Error>> {
    let mut server = rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain.to_vec(), key.clone_key())?;
    server.alpn_protocols = vec![PROTOCOL.to_vec()];
    server.send_tls13_tickets = 0;
    let mut server = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(server)?));
    server
        .transport_config(transport(1))
        .max_incoming(2 * limits::HANDSHAKES)
        .incoming_buffer_size(16 << 10);
    Ok(server)
}

fn transport(incoming_streams: u32) -> Arc<TransportConfig> {
    let (mut transport, mut acks) = (TransportConfig::default(), AckFrequencyConfig::default());
    acks.ack_eliciting_threshold(UNACKNOWLEDGED_PACKETS.into());
    transport
        .max_concurrent_bidi_streams(incoming_streams.into())
        .max_concurrent_uni_streams(0u32.into())
        .datagram_receive_buffer_size(None)
        .stream_receive_window(WINDOW_BYTES.into())
        .receive_window(WINDOW_BYTES.into())
        .send_window(WINDOW_BYTES.into())
        .ack_frequency_config(Some(acks))
        .initial_rtt(slow(Duration::from_millis(100)))
        .max_idle_timeout(slow(Duration::from_secs(30)).try_into().ok());
    Arc::new(transport)
}

/// With keys that outlive the process, a restarted sidecar resets its peers' old connections at
/// their next packet, and they need not wait for the silence deadline.
fn endpoint_config(key: &PrivateKeyDer) -> EndpointConfig {
    let secret = hmac::Key::new(hmac::HMAC_SHA256, key.secret_der());
    let reset = hmac::sign(&secret, b"closedts stateless reset");
    let ids = hmac::sign(&secret, b"closedts connection ids");
    let ids = u64::from_le_bytes(*ids.as_ref().first_chunk().expect("a tag has 32 bytes"));
    let reset = hmac::Key::new(hmac::HMAC_SHA256, reset.as_ref());
    let mut config = EndpointConfig::new(Arc::new(reset));
    config.min_reset_interval(slow(RESET_EVERY));
    config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(ids)));
    config
}
