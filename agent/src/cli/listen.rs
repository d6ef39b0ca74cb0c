//! Parses and binds the address that the agent listens on.

use std::{
    io::ErrorKind,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
};

use anyhow::{Result, anyhow};
use tokio::net::TcpListener;

/// Parses `HOST:PORT`, `:PORT` for every interface, or a bare `PORT` for loopback.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let (host, port) = match text.strip_prefix(':') {
        Some(port) if is_dual_stack() => (IpAddr::from(Ipv6Addr::UNSPECIFIED), port),
        Some(port) => (Ipv4Addr::UNSPECIFIED.into(), port),
        None => (Ipv4Addr::LOCALHOST.into(), text),
    };
    if let Ok(port) = port.parse() {
        return Ok(SocketAddr::new(host, port));
    }
    resolve(text).ok_or("expected an address such as 127.0.0.1:9464, [::1]:9464 or :9464")
}

/// Resolves `HOST:PORT`, and prefers an IPv4 address.
fn resolve(text: &str) -> Option<SocketAddr> {
    text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6)
}

/// Returns whether one socket can listen on both IPv4 and IPv6.
fn is_dual_stack() -> bool {
    std::fs::read_to_string("/proc/sys/net/ipv6/bindv6only").is_ok_and(|only| only.trim() == "0")
}

pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::AddrInUse => {
                "stop the program that uses the port (it may be another nodescope), or choose another with --listen"
            }
            ErrorKind::PermissionDenied => "choose a port above 1023 with --listen",
            _ => "set --listen to an address of this node",
        };
        anyhow!("cannot listen on {address}: {error}; {advice}")
    })
}
