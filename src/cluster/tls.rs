//! TLS 1.3 with a pre-shared key. The handshake proves to each side that the other holds the cluster's secret.

use std::io;
use std::pin::Pin;

use openssl::error::ErrorStack;
use openssl::sha::sha256;
use openssl::ssl::{Ssl, SslContext, SslMethod, SslMode, SslVerifyMode, SslVersion};
use tokio::io::BufStream;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use crate::error::{Result, error};

const IDENTITY: &[u8] = b"weir cluster";
/// A TLS record holds 16 KiB at most, and would otherwise cost a system call.
const BUFFER_BYTES: usize = 256 << 10;

pub type Stream = SslStream<BufStream<TcpStream>>;

pub struct Tls(SslContext);

impl Tls {
    pub fn new(secret: &str) -> Result<Self> {
        let key = sha256(&[IDENTITY, secret.as_bytes()].concat());
        context(key).map(Self).map_err(|cause| error!(External, "cannot set up TLS: {cause}"))
    }

    pub async fn connect(&self, socket: TcpStream) -> io::Result<Stream> {
        let mut ssl = Ssl::new(&self.0)?;
        // No authority is trusted, so a server that offers a certificate in place of the key is turned down.
        ssl.set_verify(SslVerifyMode::PEER);
        let mut stream = buffered(ssl, socket)?;
        Pin::new(&mut stream).connect().await.map_err(unproven)?;
        Ok(stream)
    }

    /// There is no certificate, so only a handshake with the key can succeed.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        let mut stream = buffered(Ssl::new(&self.0)?, socket)?;
        Pin::new(&mut stream).accept().await.map_err(unproven)?;
        Ok(stream)
    }
}

/// OpenSSL adds an ephemeral key exchange to a pre-shared key, unless it is told not to.
fn context(key: [u8; 32]) -> Result<SslContext, ErrorStack> {
    let mut builder = SslContext::builder(SslMethod::tls())?;
    builder.set_min_proto_version(Some(SslVersion::TLS1_3))?;
    builder.set_ciphersuites("TLS_AES_128_GCM_SHA256")?;
    builder.set_num_tickets(0)?;
    builder.set_mode(SslMode::ENABLE_PARTIAL_WRITE | SslMode::ACCEPT_MOVING_WRITE_BUFFER);
    let give_key = move |out: &mut [u8]| {
        out[..key.len()].copy_from_slice(&key);
        key.len()
    };
    builder.set_psk_client_callback(move |_, _, identity, out| {
        identity[..IDENTITY.len()].copy_from_slice(IDENTITY);
        identity[IDENTITY.len()] = 0;
        Ok(give_key(out))
    });
    builder.set_psk_server_callback(move |_, identity, out| {
        Ok(if identity == Some(IDENTITY) { give_key(out) } else { 0 })
    });
    Ok(builder.build())
}

fn buffered(ssl: Ssl, socket: TcpStream) -> io::Result<Stream> {
    Ok(SslStream::new(ssl, BufStream::with_capacity(BUFFER_BYTES, BUFFER_BYTES, socket))?)
}

fn unproven(cause: openssl::ssl::Error) -> io::Error {
    cause.into_io_error().unwrap_or_else(|_| io::Error::other("it did not prove that it holds the same secret"))
}
