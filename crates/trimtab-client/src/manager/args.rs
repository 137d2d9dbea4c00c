//! The flags that every controller binary shares.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    str::FromStr,
};

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use super::Error;
use crate::api::ConnectArgs;

/// The flags of a [`Manager`](super::Manager).
///
/// Parse them alone, or add flags of your own around them with `#[command(flatten)]`.
///
/// ```
/// # use trimtab_client as trimtab_kit;
/// use clap::Parser;
///
/// #[derive(Parser)]
/// struct Args {
///     #[arg(long)]
///     region: String,
///     #[command(flatten)]
///     manager: trimtab_kit::manager::ManagerArgs,
/// }
/// let args = Args::parse_from(["buckets", "--region=north", "--leader-elect=false"]);
/// assert!(args.region == "north" && !args.manager.leader_elect);
/// ```
#[derive(Clone, Debug, clap::Parser)]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub struct ManagerArgs {
    /// The controllers to run, separated by commas [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub controllers: Vec<String>,
    /// Where to serve /metrics, or 0 for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = ":8080")]
    pub metrics_bind_address: BindAddress,
    /// Where to serve /healthz and /readyz, or 0 for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = ":8081")]
    pub health_probe_bind_address: BindAddress,
    /// Run each controller only while holding its Lease
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub leader_elect: bool,
    /// Reconcile namespaced resources in this namespace only
    #[arg(long, value_name = "NAMESPACE")]
    pub watch_namespace: Option<String>,
    /// How to write logs. RUST_LOG sets their level
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub log_format: LogFormat,
    /// Which cluster to use.
    #[command(flatten)]
    pub cluster: ConnectArgs,
}

#[derive(clap::Subcommand)]
pub(super) enum Print {
    /// Print the CRDs
    Crd,
    /// Print a service account, and the roles that the controllers need
    Rbac {
        /// The namespace in which the program runs
        namespace: String,
    },
    /// Print all that installs the program: CRDs, roles, a Deployment, and the objects of any webhooks
    Manifests {
        /// The namespace in which the program runs
        namespace: String,
        /// The image, whose entry point is this program
        #[arg(long, required = true)]
        image: Option<String>,
    },
}

/// How logs are written to standard error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum LogFormat {
    /// Lines for people
    #[default]
    Text,
    /// One JSON object on each line
    Json,
}

/// Where a server listens: `HOST:PORT`, `:PORT` for every interface, or `0` for nowhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BindAddress(Option<SocketAddr>);

impl BindAddress {
    /// A server that listens on `address`.
    pub fn new(address: SocketAddr) -> Self {
        Self(Some(address))
    }

    /// The address, unless the server is turned off.
    pub fn socket(self) -> Option<SocketAddr> {
        self.0
    }

    /// Listens there, unless the server is turned off. Every interface means IPv4 and IPv6, as in Go.
    pub fn listen(self) -> Result<Option<TcpListener>, Error> {
        let listen = |address| {
            let socket = bind(address)?;
            socket.listen(1024)?;
            TcpListener::from_std(socket.into())
        };
        self.0
            .map(|address| listen(address).map_err(|error| Error::Bind(address, error)))
            .transpose()
    }
}

fn bind(address: SocketAddr) -> io::Result<Socket> {
    let bind_to = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        // On Windows this would let another program take the port over.
        socket.set_reuse_address(cfg!(unix))?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        Ok(socket)
    };
    if !address.ip().is_unspecified() {
        return bind_to(address);
    }
    // A kernel may have no IPv6.
    let any = |ip: std::net::IpAddr| bind_to((ip, address.port()).into());
    any(Ipv6Addr::UNSPECIFIED.into()).or_else(|_: io::Error| any(Ipv4Addr::UNSPECIFIED.into()))
}

impl FromStr for BindAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "0" {
            return Ok(Self(None));
        }
        let address = match text.strip_prefix(':') {
            Some(port) => port.parse().ok().map(|port| (Ipv4Addr::UNSPECIFIED, port).into()),
            None => text.to_socket_addrs().ok().and_then(|mut found| found.next()),
        };
        address
            .map(|address| Self(Some(address)))
            .ok_or("use HOST:PORT, :PORT, or 0 to turn the server off")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The socket never listens, so nothing outside can reach it.
    #[test]
    fn a_bare_port_is_bound_for_ipv4_and_ipv6() {
        let socket = bind(":0".parse::<BindAddress>().unwrap().socket().unwrap()).unwrap();
        let has_ipv6 = Socket::new(Domain::IPV6, Type::STREAM, None).is_ok();
        assert_eq!(socket.local_addr().unwrap().is_ipv6(), has_ipv6);
        assert!(!has_ipv6 || !socket.only_v6().unwrap());
    }
}
