//! The server's certificate: the user's, or one that is generated once.

use std::sync::Arc;

use anyhow::{Context, Result};
use pgwire::tokio::TlsAcceptor;
use pgwire::tokio::tokio_rustls::rustls::ServerConfig;
use pgwire::tokio::tokio_rustls::rustls::crypto::ring;
use pgwire::tokio::tokio_rustls::rustls::pki_types::pem::PemObject;
use pgwire::tokio::tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::Options;
use crate::data_dir::DataDir;

/// Gives the certificate chain in PEM too, to which SCRAM binds a login.
pub fn acceptor(options: &Options, data_dir: &DataDir) -> Result<(TlsAcceptor, String)> {
    let (chain, key) = match options.tls_cert.as_ref().zip(options.tls_key.as_ref()) {
        Some((chain, key)) => {
            let read = |path: &std::path::Path| {
                std::fs::read_to_string(path)
                    .with_context(|| format!("could not read {}", path.display()))
            };
            (read(chain)?, read(key)?)
        }
        None => {
            let key = data_dir
                .read_or_create("server.key", || Ok(rcgen::KeyPair::generate()?.serialize_pem()))?;
            let names = ["localhost", "127.0.0.1", "::1"].map(str::to_owned);
            let sign = || {
                Ok(rcgen::CertificateParams::new(names)?
                    .self_signed(&rcgen::KeyPair::from_pem(&key)?)?
                    .pem())
            };
            (data_dir.read_or_create("server.crt", sign)?, key)
        }
    };
    let certificates = CertificateDer::pem_slice_iter(chain.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .context("the TLS certificate is not PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .context("the TLS key is not a private key in PEM")?;
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but needs no C toolchain beyond cc"
    )]
    let provider = Arc::new(ring::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates, key)
        .context("the TLS certificate and key cannot be used together")?;
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok((TlsAcceptor::from(Arc::new(config)), chain))
}
