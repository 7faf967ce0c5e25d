//! A network of the test's own: a namespace for each process, and one for the bridge between them. It needs root.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;

/// The bridge's own address, for the servers.
pub const HUB: &str = "10.77.0.1";

/// The namespaces are removed when this is dropped.
pub struct Network {
    prefix: String,
    hosts: usize,
}

fn ip(arguments: &str) {
    let status = Command::new("ip").args(arguments.split(' ')).status().unwrap();
    assert!(status.success(), "ip {arguments} failed");
}

impl Network {
    pub fn new(hosts: usize) -> Self {
        let network = Self { prefix: format!("weir-test-{}", std::process::id()), hosts };
        let hub = network.name(None);
        ip(&format!("netns add {hub}"));
        for step in ["link set lo up", "link add bridge0 up type bridge", &format!("address add {HUB}/24 dev bridge0")]
        {
            ip(&format!("-n {hub} {step}"));
        }
        for host in 0..hosts {
            let name = network.name(Some(host));
            ip(&format!("netns add {name}"));
            ip(&format!("-n {hub} link add port{host} up master bridge0 type veth peer name eth0 netns {name}"));
            ip(&format!("-n {name} address add {}/24 dev eth0", Self::address(host)));
            ip(&format!("-n {name} link set eth0 up"));
        }
        network
    }

    pub fn address(host: usize) -> String {
        format!("10.77.0.{}", 10 + host)
    }

    fn name(&self, host: Option<usize>) -> String {
        format!("{}-{}", self.prefix, host.map_or("hub".into(), |host| host.to_string()))
    }

    /// Does something on a host, or else on the hub. The processes that it starts stay there.
    pub fn on<T: Send>(&self, host: Option<usize>, work: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(format!("/run/netns/{}", self.name(host))).unwrap();
        let inside = || {
            // SAFETY: `setns` takes no pointers, and moves only this thread.
            assert_eq!(unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) }, 0);
            work()
        };
        std::thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    /// Drops all of a host's packets without a word, or lets them pass again.
    pub fn set_cut_off(&self, host: usize, cut: bool) {
        ip(&format!("-n {} link set port{host} {}", self.name(None), if cut { "nomaster" } else { "master bridge0" }));
    }

    /// The same for the packets between two hosts, each of which still reaches all others.
    pub fn set_parted(&self, hosts: [usize; 2], parted: bool) {
        for host in hosts {
            let state = if parted { "on" } else { "off" };
            ip(&format!("-n {} link set port{host} type bridge_slave isolated {state}", self.name(None)));
        }
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for host in (0..self.hosts).map(Some).chain([None]) {
            Command::new("ip").args(["netns", "delete", &self.name(host)]).status().ok();
        }
    }
}
