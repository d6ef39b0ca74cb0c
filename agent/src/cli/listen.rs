//! The address that the agent serves on.

use std::{
    io::ErrorKind,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
};

use anyhow::{Result, anyhow};
use tokio::net::TcpListener;

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let (host, port) = match text.strip_prefix(':') {
        Some(port) if has_ipv6() => (IpAddr::from(Ipv6Addr::UNSPECIFIED), port),
        Some(port) => (Ipv4Addr::UNSPECIFIED.into(), port),
        None => (Ipv4Addr::LOCALHOST.into(), text),
    };
    let named = || text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    let found = port.parse::<u16>().ok().map(|port| (host, port).into()).or_else(named);
    found.ok_or("expected an address such as 127.0.0.1:9464, [::1]:9464 or :9464")
}

/// Whether one socket can listen on both families.
fn has_ipv6() -> bool {
    std::fs::read_to_string("/proc/sys/net/ipv6/bindv6only").is_ok_and(|only| only.trim() == "0")
}

pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::AddrInUse => {
                "stop the program that has the port, which may be another nodescope, or choose another with --listen"
            }
            ErrorKind::PermissionDenied => "choose a port above 1023 with --listen",
            _ => "give --listen one of this node's own addresses",
        };
        anyhow!("cannot listen on {address}: {error}; {advice}")
    })
}
