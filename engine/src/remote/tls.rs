//! Whose certificates a connection to PostgreSQL accepts.

use std::path::PathBuf;
use std::sync::Arc;

use firesteel_catalog::store::network;
use firesteel_catalog::{Error, Result, error};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

pub enum Trust {
    /// As with libpq's `sslmode=require`.
    Anyone,
    System,
    File(PathBuf),
}

impl Trust {
    pub fn connector(&self) -> Result<MakeRustlsConnect> {
        let builder = ClientConfig::builder_with_provider(network::cryptography())
            .with_safe_default_protocol_versions()
            .map_err(Error::internal)?;
        let builder = match self {
            Self::System => {
                let missing = |_| {
                    error!(
                        CANNOT_CONNECT,
                        "this machine has no root certificates: give sslrootcert"
                    )
                };
                return Ok(MakeRustlsConnect::with_native_certs().map_err(missing)?.0);
            }
            Self::File(path) => {
                let unreadable = |_| {
                    error!(
                        CANNOT_CONNECT,
                        "\"{}\" is not a readable file of certificates",
                        path.display()
                    )
                };
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(
                    CertificateDer::pem_file_iter(path).map_err(unreadable)?.flatten(),
                );
                builder.with_root_certificates(roots)
            }
            Self::Anyone => {
                let verifier =
                    AnyCertificate(builder.crypto_provider().signature_verification_algorithms);
                builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
            }
        };
        Ok(MakeRustlsConnect::new(builder.with_no_client_auth()))
    }
}

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
