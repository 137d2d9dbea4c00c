//! A TCP relay on loopback to the test's API server, whose connections can go silent or be cut.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{JoinHandle, JoinSet},
};

use crate::{objects::Fields, world::*};

/// What becomes of a new connection.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    Working,
    Silent,
    Cut,
}

/// It also takes `CONNECT`, as an HTTP proxy does, and goes to the same server whatever is asked for.
pub(crate) struct Relay {
    pub(crate) address: String,
    /// The kubeconfig of the world's user, through the relay.
    pub(crate) kubeconfig: String,
    /// Each change silences the open connections, unless it cuts them.
    link: watch::Sender<Link>,
    /// The head of each `CONNECT`.
    pub(crate) tunnels: Arc<Mutex<Vec<String>>>,
    task: JoinHandle<()>,
}

impl Relay {
    pub(crate) async fn start(w: &World) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let config = kubeconfig(&w.user);
        let server = config.text(SERVER).replace("https://", "");
        let config = config.with(SERVER, format!("https://{address}")).to_string();
        let kubeconfig = w.file(&address.replace(':', "-"), &config).display().to_string();
        let (link, tunnels) = (watch::Sender::new(Link::Working), Arc::default());
        let (news, log) = (link.clone(), Arc::clone(&tunnels));
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(
                    client,
                    server.clone(),
                    news.subscribe(),
                    Arc::clone(&log),
                ));
                connections.try_join_next();
            }
        });
        Self { address, kubeconfig, link, tunnels, task }
    }

    /// The open connections carry nothing any more, and stay open. New ones work.
    pub(crate) fn silence_open(&self) {
        self.link.send_replace(Link::Working);
    }

    /// The same for new ones, until [`silence_open`](Self::silence_open).
    pub(crate) fn silence_all(&self) {
        self.link.send_replace(Link::Silent);
    }

    /// Closes every connection, and each new one until [`silence_open`](Self::silence_open).
    pub(crate) fn cut(&self) {
        self.link.send_replace(Link::Cut);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn relay(
    client: TcpStream,
    server: String,
    mut link: watch::Receiver<Link>,
    tunnels: Arc<Mutex<Vec<String>>>,
) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    let mut client = BufReader::new(client);
    if client.fill_buf().await?.starts_with(b"CONNECT ") {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
        tunnels.lock().push(head);
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    if *link.borrow_and_update() == Link::Working {
        let mut server = TcpStream::connect(server).await?;
        server.set_nodelay(true)?;
        tokio::select! {
            copied = tokio::io::copy_bidirectional(&mut client, &mut server) => return copied.map(drop),
            _ = link.changed() => {}
        }
    }
    if *link.borrow() == Link::Cut {
        return Ok(());
    }
    tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop)
}
