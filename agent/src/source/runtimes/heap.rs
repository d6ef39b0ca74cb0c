//! Fetches a Go heap profile from the loopback address in a workload's own network namespace.

use std::{
    fs::File,
    io::{Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream},
    os::fd::AsFd,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use model::Bytes;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

const MAX_SIZE: Bytes = Bytes::mib(8);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout for each of the two loopback addresses.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// Fetches the profile from `port` in the network namespace of `pid`, which is any process of the
/// workload.
pub fn fetch(pid: u32, port: u16) -> Result<Vec<u8>> {
    let namespace = File::open(format!("/proc/{pid}/ns/net"))
        .context("cannot open the workload's network namespace")?;
    // A socket stays in the namespace that it was created in, so only a temporary thread enters it.
    let connecting = thread::spawn(move || connect_in(&namespace, port));
    let stream = connecting.join().map_err(|_| anyhow!("connecting panicked"))??;
    download(stream)
}

/// Moves the calling thread into `namespace`, and connects to its loopback over IPv4 or else IPv6.
fn connect_in(namespace: &File, port: u16) -> Result<TcpStream> {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
        .context("cannot enter the workload's network namespace, which needs CAP_SYS_ADMIN")?;
    let connect =
        |address: IpAddr| TcpStream::connect_timeout(&(address, port).into(), CONNECT_TIMEOUT);
    connect(Ipv4Addr::LOCALHOST.into())
        .or_else(|ipv4_error| connect(Ipv6Addr::LOCALHOST.into()).map_err(|_| ipv4_error))
        .with_context(|| format!("cannot connect to port {port}"))
}

/// Requests the profile over HTTP/1.0, which has no chunked encoding. No redirect is followed.
fn download(mut stream: TcpStream) -> Result<Vec<u8>> {
    let deadline = Instant::now() + DOWNLOAD_TIMEOUT;
    stream.write_all(
        b"GET /debug/pprof/heap HTTP/1.0\r\nHost: localhost\r\nUser-Agent: nodescope\r\n\r\n",
    )?;
    let mut response = read_response(&mut stream, deadline)?;

    if let Some(headers_end) = memchr::memmem::find(&response, b"\r\n\r\n") {
        let body = response.split_off(headers_end + 4);
        let status = response.split(|byte| *byte == b' ').nth(1);
        if status == Some(b"200") && body.starts_with(GZIP_MAGIC) {
            return Ok(body);
        }
    }
    bail!("the response is not a heap profile; is net/http/pprof on that port?")
}

/// Reads until the server closes the connection.
fn read_response(stream: &mut TcpStream, deadline: Instant) -> Result<Vec<u8>> {
    let mut response = Vec::new();
    let mut chunk = [0; 16 << 10];
    loop {
        let time_left = deadline.saturating_duration_since(Instant::now());
        let len = stream
            .set_read_timeout(Some(time_left))
            .and_then(|()| stream.read(&mut chunk))
            .context("no complete response arrived within 10 s")?;
        if len == 0 {
            return Ok(response);
        }
        response.extend(&chunk[..len]);
        ensure!(response.len() as u64 <= MAX_SIZE.0, "the profile is larger than {MAX_SIZE}");
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader},
        net::TcpListener,
    };

    use super::*;

    fn served(answer: Vec<u8>) -> Result<Vec<u8>, String> {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(server.local_addr().unwrap()).unwrap();
        thread::spawn(move || {
            let (mut stream, _) = server.accept().unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            let _ = stream.write_all(&answer);
        });
        download(client).map_err(|error| error.to_string())
    }

    #[test]
    fn only_a_gzipped_answer_of_bounded_size_is_kept() {
        assert_eq!(served(b"HTTP/1.0 200 OK\r\n\r\n\x1f\x8bdata".into()).unwrap(), b"\x1f\x8bdata");
        for answer in [
            &b"HTTP/1.0 302 Found\r\nLocation: /other\r\n\r\n\x1f\x8b"[..],
            b"HTTP/1.0 200 OK\r\n\r\na secret page",
            b"",
        ] {
            assert!(served(answer.into()).unwrap_err().contains("not a heap profile"));
        }
        assert!(served(vec![0; 9 << 20]).unwrap_err().contains("larger than 8 MiB"));
    }
}
