//! The scenarios. Each loads its server, runs the entrants, checks what they saw, and returns its figures.

mod binary;
mod cache;
mod churn;
mod config_maps;
mod controller;
mod fleet;
pub mod flink;
mod interfaces;
mod large_secret;
mod latency;
mod operator;
mod platform;
mod quotas;
mod reads;
mod rollout;
pub mod scheduling;
mod tenancy;
mod turnover;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use anyhow::Result;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

pub use self::{interfaces::interfaces, operator::operator, tenancy::Tree};
use crate::{
    Options,
    contestant::{Contestant, Entrant},
    population::{Population, Replica, text::Dice},
    programs::Programs,
    server::{Server, each},
};

const POD_CACHE: Entrant =
    Entrant { name: "Trimtab", program: "examples/pod_cache", arguments: &[], environment: &[] };
/// Go's scheduler spends less CPU with one thread, which is what the Rust entrants have.
const ONE_THREAD: &[(&str, &str)] = &[("GOMAXPROCS", "1")];

pub struct Bench<'a> {
    pub options: &'a Options,
    pub programs: &'a Programs,
    pub server: &'a Server,
}

impl Bench<'_> {
    fn start(&self, entrant: &Entrant, arguments: &[&str]) -> Result<Contestant> {
        Contestant::start(entrant, &self.programs.path(entrant.program), arguments, &self.server.kubeconfig)
    }

    /// Starts a pod cache, and waits until its handler has had every pod.
    async fn sync(&self, entrant: &Entrant) -> Result<Contestant> {
        let mut contestant = self.start(entrant, &[])?;
        contestant.expect(&format!("synced {}", self.options.objects)).await?;
        Ok(contestant)
    }

    fn population(&self, revision: usize) -> Population {
        Population::new(self.options.objects, self.options.max_replicas, revision)
    }

    async fn load_pods(&self) -> Result<Population> {
        let population = self.population(0);
        let load = async {
            self.server.create_namespaces(&population.namespaces).await?;
            each(shuffled(population.pods(), 0), async |pod| self.server.create_pod(&pod).await).await
        };
        let what = format!("{} pods of {} workloads", self.options.objects, population.workloads.len());
        self.server.load_once(&what, load).await?;
        Ok(population)
    }
}

impl Options {
    /// Every entrant once in each round, with another going first each time.
    fn turns<'e>(&self, entrants: &'e [Entrant]) -> impl Iterator<Item = &'e Entrant> + use<'e> {
        let entrants = self.chosen(entrants);
        let count = entrants.len();
        (0..self.rounds).flat_map(move |round| entrants.clone().into_iter().cycle().skip(round).take(count))
    }

    fn chosen<'e>(&self, entrants: &'e [Entrant]) -> Vec<&'e Entrant> {
        let is_chosen = |it: &&Entrant| self.only.iter().all(|part| it.name.contains(part));
        entrants.iter().filter(is_chosen).collect()
    }
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

/// The whole reply, with its status line.
async fn http_get(address: SocketAddr, path: &str) -> Result<String> {
    let (mut connection, mut page) = (TcpStream::connect(address).await?, String::new());
    connection.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).await?;
    connection.read_to_string(&mut page).await?;
    Ok(page)
}

fn shuffled<T>(mut items: Vec<T>, seed: usize) -> Vec<T> {
    Dice::at(&[seed]).0.shuffle(&mut items);
    items
}

/// Asks a pod cache about some nodes, and compares its answers with `pods`.
async fn check_index(contestant: &mut Contestant, pods: &[Replica<'_>]) -> Result<()> {
    for node in pods.iter().step_by(pods.len() / 20).map(|pod| &pod.node.name) {
        let count = pods.iter().filter(|pod| pod.node.name == *node).count();
        contestant.tell(node).await?;
        contestant.expect(&format!("{count} on {node}")).await?;
    }
    Ok(())
}
