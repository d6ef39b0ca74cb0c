//! A stand-in for the Kubernetes API server, with the pods that a test gives it.

use std::{
    net::{TcpListener, TcpStream},
    sync::Arc,
};

use rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::*;

pub struct ApiServer {
    /// The folder with `ca.crt` and `token`.
    pub credentials: String,
    port: u16,
}

impl ApiServer {
    pub fn start(pods: Vec<Value>) -> Self {
        let credentials = certificates();
        let tls = tls(&credentials);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let list = json!({"metadata": {"resourceVersion": "1"}, "items": pods}).to_string();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let stream = StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket);
                let list = list.clone();
                thread::spawn(move || serve(stream, &list));
            }
        });
        Self { credentials, port }
    }

    /// Points the agent that `command` starts at this server.
    pub fn configure(&self, command: &mut Command) {
        command
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", self.port.to_string())
            .env("NODESCOPE_KUBE_API", "true")
            .env("NODESCOPE_KUBE_CREDENTIALS", &self.credentials);
    }
}

#[expect(deprecated, reason = "the agent is built with ring alone")]
fn tls(folder: &str) -> Arc<ServerConfig> {
    let chain = vec![CertificateDer::from_pem_file(format!("{folder}/server.crt")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(format!("{folder}/server.key")).unwrap();
    ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap().into()
}

fn serve(stream: StreamOwned<ServerConnection, TcpStream>, list: &str) -> Option<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let head = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let answer = match head.collect::<Vec<_>>().first()?.contains("watch=true") {
            true => "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n".into(),
            false => format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{list}", list.len()),
        };
        stream.get_mut().write_all(answer.as_bytes()).ok()?;
    }
}
