//! TLS 1.3 with a self-signed certificate, which workers know by its digest alone.

use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, io};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, PeerIncompatible, ServerConfig,
    SignatureScheme,
};
use sha2::{Digest, Sha256};

use crate::error::Error;

/// The SHA-256 digest of a gate's certificate, written as 64 hexadecimal digits. It is not secret.
///
/// ```
/// let text = "ab".repeat(32);
/// let fingerprint: worker_gate::Fingerprint = text.parse()?;
/// assert_eq!(fingerprint.to_string(), text);
/// # Ok::<(), worker_gate::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    fn of(certificate: &CertificateDer<'_>) -> Self {
        Self(Sha256::digest(certificate).into())
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fingerprint({self})")
    }
}

impl FromStr for Fingerprint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| Error::InvalidFingerprint)
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Fingerprint {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Fingerprint {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// Uses `ring` although rustls prefers aws-lc-rs for its post-quantum key exchange. aws-lc-rs adds
/// a minute to every build, and tens of milliseconds to the start of every worker. The key exchange
/// is negotiated, so the provider can change without changing the protocol.
#[allow(deprecated, reason = "only because `ring` is not post-quantum, as the README says")]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// A private key and its self-signed certificate, both in DER.
pub struct Identity {
    /// The private key, in PKCS #8.
    pub key: Vec<u8>,
    /// The certificate.
    pub certificate: Vec<u8>,
}

impl Identity {
    /// Makes a new key and certificate.
    ///
    /// # Errors
    /// Fails if the system gives no random bytes.
    pub fn generate() -> io::Result<Self> {
        // Named, because the default may be P-384, which makes every handshake many times slower.
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
            .map_err(io::Error::other)?;
        let certificate =
            rcgen::CertificateParams::default().self_signed(&key).map_err(io::Error::other)?;
        Ok(Self { key: key.serialize_der(), certificate: certificate.der().to_vec() })
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}

pub(crate) fn server(identity: Identity) -> io::Result<(Arc<ServerConfig>, Fingerprint)> {
    let certificate = CertificateDer::from(identity.certificate);
    let fingerprint = Fingerprint::of(&certificate);
    let key = PrivatePkcs8KeyDer::from(identity.key);
    let mut config = ServerConfig::builder_with_provider(Arc::new(provider()))
        .with_protocol_versions(&[&TLS13])
        .and_then(|config| {
            config.with_no_client_auth().with_single_cert(vec![certificate], key.into())
        })
        .map_err(io::Error::other)?;
    config.send_tls13_tickets = 0;
    Ok((Arc::new(config), fingerprint))
}

pub(crate) fn client(fingerprint: Fingerprint) -> io::Result<Arc<ClientConfig>> {
    // X25519 is many times faster than P-384, which rustls prefers. It must be the only group: if
    // P-384 is offered at all, the gate asks for it, at the cost of another round trip.
    let provider = CryptoProvider { kx_groups: vec![ring::kx_group::X25519], ..provider() };
    let pinned = PinnedCertificateVerifier {
        fingerprint,
        algorithms: provider.signature_verification_algorithms,
    };
    let mut config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(&[&TLS13])
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(pinned))
        .with_no_client_auth();
    config.resumption = rustls::client::Resumption::disabled();
    Ok(Arc::new(config))
}

/// Trusts one certificate, and only a server that proves it holds that certificate's key. Names
/// and dates say nothing more, so a node's wrong clock does no harm.
#[derive(Debug)]
struct PinnedCertificateVerifier {
    fingerprint: Fingerprint,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for PinnedCertificateVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if Fingerprint::of(certificate) == self.fingerprint {
            Ok(ServerCertVerified::assertion())
        } else {
            Err(CertificateError::ApplicationVerificationFailure.into())
        }
    }

    fn verify_tls12_signature(
        &self,
        _message: &[u8],
        _certificate: &CertificateDer<'_>,
        _signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use rustls::{ClientConnection, Connection, HandshakeKind, NamedGroup, ServerConnection};

    use super::*;

    fn transfer(from: &mut Connection, to: &mut Connection) {
        let mut bytes = Vec::new();
        from.write_tls(&mut bytes).unwrap();
        to.read_tls(&mut bytes.as_slice()).unwrap();
        to.process_new_packets().unwrap();
    }

    #[test]
    fn a_dialer_and_a_gate_agree_on_x25519_without_a_retry() {
        let (config, fingerprint) = server(Identity::generate().unwrap()).unwrap();
        let name = ServerName::from(Ipv4Addr::UNSPECIFIED);
        let mut gate = ServerConnection::new(config).unwrap().into();
        let mut dialer = ClientConnection::new(client(fingerprint).unwrap(), name).unwrap().into();
        transfer(&mut dialer, &mut gate);
        transfer(&mut gate, &mut dialer);
        assert_eq!(dialer.negotiated_key_exchange_group().unwrap().name(), NamedGroup::X25519);
        assert_eq!(dialer.handshake_kind(), Some(HandshakeKind::Full));
    }
}
