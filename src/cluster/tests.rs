use std::sync::mpsc;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::*;
use crate::error::ErrorKind;
use crate::network;

const SECRET: &str = "0123456789abcdef0123456789abcdef";

impl Cluster {
    /// All processes of a cluster, in this one.
    pub(crate) fn on_loopback(processes: usize) -> Vec<Self> {
        let peers = peers(processes);
        (0..processes).map(|process| Self::new(&peers, process, SECRET).unwrap()).collect()
    }
}

/// A loopback address of their own keeps other tests from taking their ports.
fn peers(count: usize) -> Vec<String> {
    let [a, b] = rand::random::<[u8; 2]>();
    (0..count).map(|process| format!("127.77.{a}.{b}:{}", 17_400 + process)).collect()
}

fn dial(from: &Cluster) -> Result<Stream> {
    network::wait(from.switchboard().dial(0, Purpose::Job(0))).map(|stream| stream.expect("the desk is open"))
}

#[test]
fn only_a_peer_with_the_secret_the_version_and_the_list_gets_through() {
    let (peers, (arrive, arrivals)) = (peers(5), mpsc::channel());
    let first = Cluster::new(&peers, 0, SECRET).unwrap();
    let _desk = first.switchboard().open_desk(Purpose::Job(0), move |process, _| arrive.send(process).unwrap());
    let outsiders = [
        (Cluster::new(&peers, 1, &SECRET.to_uppercase()), ErrorKind::Disconnected, "holds the same secret"),
        (Cluster::of_version("0.0.0", peers.clone(), 2, SECRET), ErrorKind::Invalid, "this is weir 0.0.0"),
        (Cluster::new(&peers[..4], 3, SECRET), ErrorKind::Invalid, "wants process 0 of 4"),
    ];
    for (outsider, kind, part) in outsiders {
        let error = dial(&outsider.unwrap()).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(part), "{error}");
    }
    let stream = dial(&Cluster::new(&peers, 4, SECRET).unwrap()).unwrap();
    assert_eq!((arrivals.recv(), stream.ssl().version_str()), (Ok(4), "TLSv1.3"));
    assert!(stream.ssl().peer_tmp_key().is_ok(), "the keys are ephemeral");
}

#[test]
fn strays_keep_no_peer_out() {
    let cluster = Cluster::on_loopback(2);
    let _desk = cluster[0].switchboard().open_desk(Purpose::Job(0), |_, _| {});
    let stray = |number: usize| {
        let mut socket = network::wait(TcpStream::connect(&cluster[0].switchboard().peers[0])).unwrap();
        let said: &[u8] = if number.is_multiple_of(10) { b"GET / HTTP/1.0\r\n\r\n" } else { b"" };
        network::wait(socket.write_all(said)).unwrap();
        socket
    };
    let _strays: Vec<_> = (0..300).map(stray).collect();
    dial(&cluster[1]).unwrap();
}
