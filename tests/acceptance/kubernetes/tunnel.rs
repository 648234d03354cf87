//! A proxy that speaks HTTP CONNECT and SOCKS5, and leads to the test cluster whatever it is asked.

use std::io;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::servers::kubernetes::Kubernetes;
use crate::support::block_on;

const SOCKS_VERSION: u8 = 5;

pub struct Tunnel {
    /// `127.0.0.1:PORT`
    pub address: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Tunnel {
    pub fn start() -> Self {
        let cluster = Kubernetes::shared().address.trim_start_matches("https://");
        block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let tunnel = Self { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
            let requests = tunnel.requests.clone();
            tokio::spawn(async move {
                while let Ok((client, _)) = listener.accept().await {
                    let (mut client, requests) = (BufReader::new(client), requests.clone());
                    tokio::spawn(async move {
                        let request = negotiate(&mut client).await?;
                        requests.lock().unwrap().push(request);
                        tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(cluster).await?).await
                    });
                }
            });
            tunnel
        })
    }

    pub fn was_asked(&self, words: &str) -> bool {
        self.requests.lock().unwrap().iter().any(|request| request.contains(words))
    }
}

/// Agrees to anything, and returns the request.
async fn negotiate(client: &mut BufReader<TcpStream>) -> io::Result<String> {
    if client.fill_buf().await?.first() != Some(&SOCKS_VERSION) {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        return Ok(head);
    }
    // The greeting and the request each arrive in one piece.
    let mut message = Vec::with_capacity(512);
    for answer in [&[SOCKS_VERSION, 0][..], &[SOCKS_VERSION, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
        client.read_buf(&mut message).await?;
        client.write_all(answer).await?;
    }
    Ok(format!("SOCKS {}", String::from_utf8_lossy(&message)))
}
