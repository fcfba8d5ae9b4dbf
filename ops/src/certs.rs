//! A private certificate authority for a cluster.

use std::{
    fmt,
    fs::{self, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use closedts_transport::quic::default_name;
use closedts_wire::NodeId;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData,
};
use tempfile::NamedTempFile;
use time::{Duration, OffsetDateTime};
use x509_parser::pem::parse_x509_pem;

const CA_LIFETIME: Duration = Duration::days(3650);
const NODE_LIFETIME: Duration = Duration::days(825);
/// So that a node whose clock is behind accepts a new certificate.
const BACKDATE: Duration = Duration::days(1);

/// What happened to one certificate.
pub enum Outcome {
    Wrote(PathBuf),
    Kept(PathBuf),
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Wrote(path) => write!(f, "wrote {}", path.display()),
            Self::Kept(path) => write!(f, "kept {}", path.display()),
        }
    }
}

/// Gives each node a certificate under the folder's CA, which is made if the folder has none.
pub fn issue(folder: &Path, nodes: impl IntoIterator<Item = NodeId>) -> Result<Vec<Outcome>> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let ca = Pair::new(folder, "ca");
    let mut outcomes = vec![ca.create_if_missing(|key| Ok(ca_params().self_signed(key)?.pem()))?];
    for name in nodes.into_iter().map(default_name) {
        let sign = |key: &KeyPair| Ok(node_params(&name)?.signed_by(key, &ca.issuer()?)?.pem());
        outcomes.push(Pair::new(folder, &name).create_if_missing(sign)?);
    }
    Ok(outcomes)
}

/// The files of one certificate and its key.
struct Pair {
    cert: PathBuf,
    key: PathBuf,
}

impl Pair {
    fn new(folder: &Path, name: &str) -> Self {
        Self { cert: folder.join(format!("{name}.crt")), key: folder.join(format!("{name}.key")) }
    }

    fn create_if_missing(&self, sign: impl FnOnce(&KeyPair) -> Result<String>) -> Result<Outcome> {
        if self.cert.exists() {
            return Ok(Outcome::Kept(self.cert.clone()));
        }
        if self.key.exists() {
            bail!(
                "{} exists without {}; restore that, or move the key away",
                self.key.display(),
                self.cert.display()
            );
        }
        // A handshake takes a quarter of the CPU that it does with P-384, the default.
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let cert = sign(&key)?;
        write_new(&self.key, &key.serialize_pem(), 0o600)?;
        write_new(&self.cert, &cert, 0o644)?;
        Ok(Outcome::Wrote(self.cert.clone()))
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>> {
        let (cert_path, key_path) = (self.cert.display(), self.key.display());
        let cert =
            fs::read_to_string(&self.cert).with_context(|| format!("cannot read {cert_path}"))?;
        let key =
            fs::read_to_string(&self.key).with_context(|| format!("cannot read {key_path}"))?;
        // The parser's own errors may quote the key.
        let key = KeyPair::from_pem(&key)
            .ok()
            .with_context(|| format!("{key_path} is not a PKCS#8 key"))?;
        let not_a_certificate = || format!("{cert_path} is not a certificate");
        let (_, pem) = parse_x509_pem(cert.as_bytes()).ok().with_context(not_a_certificate)?;
        let is_its_key = pem.parse_x509().with_context(not_a_certificate)?.public_key().raw
            == key.subject_public_key_info();
        ensure!(is_its_key, "{key_path} is not the key of {cert_path}");
        Issuer::from_ca_cert_pem(&cert, key).with_context(not_a_certificate)
    }
}

/// Writes the whole file or nothing, and never replaces one.
pub fn write_new(path: &Path, text: &str, mode: u32) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let mut file = NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(text.as_bytes())?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.persist_noclobber(path)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn ca_params() -> CertificateParams {
    let mut params = params("closedts CA", CA_LIFETIME);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn node_params(name: &str) -> Result<CertificateParams> {
    let mut params = params(name, NODE_LIFETIME);
    params.subject_alt_names = vec![rcgen::SanType::DnsName(name.try_into()?)];
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

fn params(common_name: &str, lifetime: Duration) -> CertificateParams {
    let (mut params, now) = (CertificateParams::default(), OffsetDateTime::now_utc());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    (params.not_before, params.not_after) = (now - BACKDATE, now + lifetime);
    params
}
