//! Reads the nodes and pods of Alibaba's GPU trace of 2023, and draws the arrivals of one replay.

use std::{fs, iter, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use csv::{ErrorKind, ReaderBuilder, StringRecord, Trim};
use fastrand::Rng;
use serde::{Deserialize, de::DeserializeOwned};

/// One GPU, in the trace's thousandths.
pub const WHOLE: u32 = 1000;
/// Pods arrive until they ask for this percentage of the GPUs.
const DEMAND: u64 = 130;
/// The most that Kubernetes allows in a slice, and in an allocation.
const MOST_OF_A_NODE: u8 = 128;
const MOST_OF_A_POD: u8 = 32;

pub trait Row: DeserializeOwned {
    fn check(&self, header: &StringRecord) -> Result<()>;
}

#[derive(Debug, Deserialize)]
pub struct Node {
    pub cpu_milli: u32,
    pub memory_mib: u32,
    pub gpu: u8,
    #[serde(default)]
    pub model: String,
}

#[derive(Debug, Deserialize)]
pub struct Pod {
    pub cpu_milli: u32,
    pub memory_mib: u32,
    pub num_gpu: u8,
    gpu_milli: Option<u32>,
    /// The models that it accepts, with `|` between them. Empty accepts all.
    #[serde(default)]
    gpu_spec: String,
}

impl Row for Node {
    fn check(&self, header: &StringRecord) -> Result<()> {
        ensure!(self.gpu <= MOST_OF_A_NODE, "gpu is more than {MOST_OF_A_NODE}");
        let lacks_model = self.model.is_empty() && header.iter().any(|column| column == "model");
        ensure!(self.gpu == 0 || !lacks_model, "it has GPUs but no model; if it is a total, remove it");
        Ok(())
    }
}

impl Row for Pod {
    fn check(&self, _: &StringRecord) -> Result<()> {
        ensure!(self.num_gpu <= MOST_OF_A_POD, "num_gpu is more than {MOST_OF_A_POD}");
        ensure!(
            self.num_gpu == 0 || (1..=WHOLE).contains(&self.share()),
            "gpu_milli is not from 1 to {WHOLE}"
        );
        ensure!(self.num_gpu <= 1 || self.share() == WHOLE, "a pod with several GPUs must take them whole");
        Ok(())
    }
}

impl Pod {
    /// How much it takes of each of its GPUs.
    pub fn share(&self) -> u32 {
        self.gpu_milli.unwrap_or(WHOLE)
    }

    pub fn demand(&self) -> u64 {
        u64::from(self.num_gpu) * u64::from(self.share())
    }

    pub fn models(&self) -> Vec<&str> {
        self.gpu_spec.split('|').filter(|model| !model.is_empty()).collect()
    }
}

pub fn capacity(nodes: &[Node]) -> u64 {
    nodes.iter().map(|node| u64::from(node.gpu) * u64::from(WHOLE)).sum()
}

pub fn read<T: Row>(path: &Path) -> Result<Vec<T>> {
    let rows = fs::read_to_string(path).map_err(Into::into).and_then(|text| parse(&text));
    rows.with_context(|| format!("cannot read {}", path.display()))
}

pub fn parse<T: Row>(text: &str) -> Result<Vec<T>> {
    let text = text.trim_start_matches('\u{feff}').as_bytes();
    let mut reader = ReaderBuilder::new().trim(Trim::All).flexible(true).from_reader(text);
    let header = reader.headers()?.clone();
    let rows = reader.records().map(|record| {
        let record = record?;
        parse_row(&record, &header).with_context(|| format!("line {}", line(text, &record)))
    });
    rows.collect()
}

fn parse_row<T: Row>(record: &StringRecord, header: &StringRecord) -> Result<T> {
    ensure!(record.len() == header.len(), "it has {} fields, and the header {}", record.len(), header.len());
    let row: T = record.deserialize(Some(header)).map_err(|error| {
        let ErrorKind::Deserialize { err, .. } = error.kind() else { return anyhow!(error) };
        match err.field().and_then(|at| header.get(usize::try_from(at).ok()?)) {
            Some(column) => anyhow!("{column}: {}", err.kind()),
            None => anyhow!("{}", err.kind()),
        }
    })?;
    row.check(header).map(|()| row)
}

/// The reader's position is before any blank lines, and before the second half of a CRLF.
fn line(text: &[u8], record: &StringRecord) -> u64 {
    let Some(position) = record.position() else { return 0 };
    let rest = text.iter().skip(usize::try_from(position.byte()).unwrap_or(usize::MAX));
    let breaks = rest.take_while(|byte| b"\r\n".contains(byte));
    position.line() + breaks.map(|byte| u64::from(*byte == b'\n')).sum::<u64>()
}

/// The pods in a seeded order, and then random copies, for as long as they stay within [`DEMAND`] of `capacity`.
pub fn arrivals(pods: &[Pod], capacity: u64, seed: u64) -> Result<Vec<&Pod>> {
    ensure!(pods.iter().any(|pod| pod.demand() > 0), "no pod asks for a GPU");
    let (mut dice, mut shuffled, mut asked) = (Rng::with_seed(seed), Vec::from_iter(pods), 0);
    dice.shuffle(&mut shuffled);
    let endless = shuffled.into_iter().chain(iter::from_fn(|| dice.choice(pods)));
    let within = endless.take_while(|pod| {
        asked += pod.demand();
        100 * asked <= DEMAND * capacity
    });
    Ok(within.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_are_found_by_name_and_optional_ones_may_be_missing() {
        let pods: Vec<Pod> = parse("\u{feff}num_gpu,qos,memory_mib,cpu_milli\r\n2,LS,64,500\r\n").unwrap();
        assert_eq!((pods[0].cpu_milli, pods[0].memory_mib, pods[0].demand()), (500, 64, 2000));
        assert_eq!(pods[0].models(), [""; 0]);
    }

    #[test]
    fn an_error_names_the_line_and_the_cause() {
        for ending in ["\n", "\r\n"] {
            for (row, cause) in [("1,x,1,5", "memory_mib"), ("1,1", "2 fields"), ("1,1,1,1001", "gpu_milli")]
            {
                let text = ["cpu_milli,memory_mib,num_gpu,gpu_milli", "1,1,1,5", "", row].join(ending);
                let error = format!("{:#}", parse::<Pod>(&text).unwrap_err());
                assert!(error.starts_with("line 4: ") && error.contains(cause), "{error}");
            }
        }
    }

    #[test]
    fn a_row_of_totals_is_no_node() {
        let nodes = "sn,cpu_milli,memory_mib,gpu,model\na,1,1,2,T4\nb,1,1,0,\n";
        assert_eq!(capacity(&parse(nodes).unwrap()), 2000);
        let error = parse::<Node>(&format!("{nodes}Total,2,2,2,")).unwrap_err();
        assert!(format!("{error:#}").starts_with("line 4: it has GPUs but no model"), "{error:#}");
    }

    #[test]
    fn copies_arrive_until_the_demand_is_reached() {
        let pods: Vec<Pod> = parse("cpu_milli,memory_mib,num_gpu,gpu_milli\n1,1,1,500").unwrap();
        assert_eq!(arrivals(&pods, 10_000, 0).unwrap().len(), 26);
        assert!(arrivals(&[], 10_000, 0).is_err());
    }
}
