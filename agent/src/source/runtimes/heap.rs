//! Fetching a Go heap profile from the loopback of a workload's own network namespace.

use std::{
    fs::File,
    io::{Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream},
    os::fd::AsFd,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use model::Bytes;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

const MAX_SIZE: Bytes = Bytes::mib(8);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(10);
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// `pid` is any process of the workload.
pub fn fetch(pid: u32, port: u16) -> Result<Vec<u8>> {
    let namespace =
        File::open(format!("/proc/{pid}/ns/net")).context("cannot open its network namespace")?;
    // A socket stays in the namespace that it was made in, so only a throwaway thread enters it.
    let connect = move || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
            .context("cannot enter its network namespace, which takes CAP_SYS_ADMIN")?;
        let to = |loopback: IpAddr| {
            TcpStream::connect_timeout(&(loopback, port).into(), DOWNLOAD_TIMEOUT / 2)
        };
        to(Ipv4Addr::LOCALHOST.into())
            .or_else(|error| to(Ipv6Addr::LOCALHOST.into()).or(Err(error)))
            .with_context(|| format!("cannot connect to port {port}"))
    };
    download(thread::spawn(connect).join().map_err(|_| anyhow!("connecting panicked"))??)
}

/// HTTP/1.0 has no chunks to undo. No redirect is followed.
fn download(mut stream: TcpStream) -> Result<Vec<u8>> {
    let (deadline, mut answer) = (Instant::now() + DOWNLOAD_TIMEOUT, Vec::new());
    stream.write_all(
        b"GET /debug/pprof/heap HTTP/1.0\r\nHost: localhost\r\nUser-Agent: nodescope\r\n\r\n",
    )?;
    loop {
        let mut chunk = [0; 16 << 10];
        let left = deadline.saturating_duration_since(Instant::now());
        match stream
            .set_read_timeout(Some(left))
            .and_then(|()| stream.read(&mut chunk))
            .context("no whole answer came within 10 s")?
        {
            0 => break,
            len => answer.extend(&chunk[..len]),
        }
        ensure!(answer.len() as u64 <= MAX_SIZE.0, "the profile is larger than {MAX_SIZE}");
    }
    let body = memchr::memmem::find(&answer, b"\r\n\r\n").map(|end| answer.split_off(end + 4));
    let is_ok = answer.split(|byte| *byte == b' ').nth(1) == Some(b"200");
    body.filter(|body| is_ok && body.starts_with(GZIP_MAGIC))
        .context("the answer is no heap profile; is net/http/pprof on that port?")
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
            assert!(served(answer.into()).unwrap_err().contains("no heap profile"));
        }
        assert!(served(vec![0; 9 << 20]).unwrap_err().contains("larger than 8 MiB"));
    }
}
