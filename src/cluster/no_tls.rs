//! Stands in for `tls` without the feature `cluster`, so that no cluster can be made.

use std::io;

use tokio::net::TcpStream;

use crate::error::{Result, bail};

pub type Stream = TcpStream;

pub enum Tls {}

impl Tls {
    pub fn new(_secret: &str) -> Result<Self> {
        bail!(Unsupported, "a cluster needs weir's Cargo feature 'cluster'")
    }

    pub async fn connect(&self, _socket: TcpStream) -> io::Result<Stream> {
        match *self {}
    }

    pub async fn accept(&self, _socket: TcpStream) -> io::Result<Stream> {
        match *self {}
    }
}
