//! Reads a job's graph and metrics from Flink, for the autoscaler.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;
use trimtab::Failure;

use crate::{
    autoscaler::{Edge, Exchange, Figures, Graph, Sample, Vertex, rates},
    config::{Conf, options, values::Aggregator},
    rest::{JobDetails, Metric, Rest},
};

/// Each costs two calls in every reconcile.
const MAX_VERTICES: usize = 1000;
const BUSY: &str = "busyTimeMsPerSecond";
const BACK_PRESSURE: &str = "backPressuredTimeMsPerSecond";

fn count(number: i64) -> u32 {
    u16::try_from(number).map_or(1, u32::from).max(1)
}

pub fn graph(details: &JobDetails, now: Timestamp) -> Result<Graph, String> {
    if details.vertices.len() > MAX_VERTICES {
        return Err(format!("the job has more than {MAX_VERTICES} vertices"));
    }
    let inputs: BTreeMap<_, _> = details.plan.nodes.iter().map(|node| (&node.id, &node.inputs)).collect();
    // Flink lists them in topological order.
    let vertices = details.vertices.iter().filter(|it| it.status != "FINISHED").map(|vertex| {
        let inputs = inputs.get(&vertex.id).map_or(&[][..], |it| it.as_slice());
        let [parallelism, max_parallelism] = [vertex.parallelism, vertex.max_parallelism].map(count);
        Vertex {
            id: vertex.id.clone(),
            inputs: inputs.iter().map(|it| it.id.clone()).collect(),
            slot_group: vertex.slot_sharing_group_id.clone(),
            shares: inputs.iter().any(|it| it.ship_strategy == "HASH").then_some(max_parallelism),
            parallelism,
            max_parallelism,
            back_pressure: None,
        }
    });
    let widths: BTreeMap<_, _> = details.vertices.iter().map(|it| (&it.id, count(it.parallelism))).collect();
    let edges = inputs.iter().flat_map(|(to, inputs)| inputs.iter().map(move |from| (from, *to))).map(
        |(from, to)| {
            let is_pointwise = matches!(from.ship_strategy.as_str(), "FORWARD" | "RESCALE");
            Edge {
                ends: [&from.id, to].map(|id| (id.clone(), widths.get(id).copied().unwrap_or(1))),
                exchange: if is_pointwise { Exchange::Pointwise } else { Exchange::AllToAll },
            }
        },
    );
    // As an age, so that the two clocks need not agree.
    let age = details.now.saturating_sub(details.timestamps.get("RUNNING").copied().unwrap_or(details.now));
    Ok(Graph {
        vertices: vertices.collect(),
        edges: edges.collect(),
        running_since: now.as_millisecond().saturating_sub(age),
    })
}

/// Whatever Flink does not give is left out. Vertices learn their partitions and back pressure on the way.
pub async fn sample(rest: &Rest, job: &str, graph: &mut Graph, conf: &Conf) -> Result<Sample, Failure> {
    let mut sample = Sample::default();
    for vertex in &mut graph.vertices {
        let scope = ["jobs", job, "vertices", &vertex.id, "subtasks"];
        let all = if vertex.inputs.is_empty() { rest.metrics(&scope, &[]).await? } else { Vec::new() };
        let of_source = |end: &str| {
            all.iter().map(|it| it.id.as_str()).find(|it| it.starts_with("Source__") && it.ends_with(end))
        };
        let (read, emitted, lag) =
            (of_source(".numRecordsIn"), of_source(".numRecordsOut"), of_source(".pendingRecords"));
        let partitions = all.iter().filter_map(|it| partition(&it.id)).unique().count();
        vertex.shares = vertex.shares.or(u32::try_from(partitions).ok().filter(|it| *it > 0));

        let names: Vec<_> = [BUSY, BACK_PRESSURE, "numRecordsIn", "numRecordsOut"]
            .into_iter()
            .chain([read, emitted, lag].into_iter().flatten())
            .collect();
        let metrics = rest.metrics(&scope, &names).await?;
        let find = |name: &str| metrics.iter().find(|it| it.id == name);
        let sum = |name: &str| find(name)?.sum.0;
        let aggregate = |it: &Metric| match conf.get(options::BUSY_AGGREGATOR) {
            Aggregator::Max => it.max.0,
            Aggregator::Min => it.min.0,
            Aggregator::Average => it.avg.0,
        };
        let pending = lag.map_or(Some(0.0), sum);
        vertex.back_pressure = find(BACK_PRESSURE).and_then(|it| it.avg.0).map(|it| it / 1000.0);
        // Legacy sources report no busy time. With a backlog, one counts as busy unless it is backpressured.
        let inferred =
            || Some(1000.0 * (1.0 - vertex.back_pressure?)).filter(|_| pending.is_some_and(|it| it > 0.0));
        // Not every source counts what it reads.
        let records_in = if vertex.inputs.is_empty() {
            read.and_then(sum).filter(|it| *it > 0.0).or(emitted.and_then(sum))
        } else {
            sum("numRecordsIn")
        };
        let figures = [
            (rates::LOAD, find(BUSY).and_then(aggregate).or_else(inferred).map(|it| it / 1000.0)),
            (rates::RECORDS_IN, records_in),
            (rates::RECORDS_OUT, sum("numRecordsOut")),
            (rates::LAG, pending),
        ];
        sample.vertex_metrics.insert(vertex.id.clone(), known(figures));
    }
    let names = [
        "Status.JVM.GarbageCollector.All.TimeMsPerSecond",
        "Status.JVM.Memory.Heap.Used",
        "Status.JVM.Memory.Heap.Max",
        "Status.JVM.Memory.Metaspace.Used",
        "Status.Flink.Memory.Managed.Used",
    ];
    let metrics = rest.metrics(&["taskmanagers"], &names).await?;
    let [collecting, used, heap, metaspace, managed] =
        names.map(|name| metrics.iter().find(|it| it.id == name)?.max.0);
    let usage = used.zip(heap).map(|(used, heap)| used / heap).filter(|it| it.is_finite());
    sample.global_metrics = known([
        (rates::GC_PRESSURE, collecting.map(|it| it / 1000.0)),
        (rates::HEAP_USAGE, usage),
        (rates::HEAP_USED, used),
        (rates::METASPACE_USED, metaspace),
        (rates::MANAGED_USED, managed),
    ]);
    Ok(sample)
}

fn known<const N: usize>(figures: [(&str, Option<f64>); N]) -> Figures {
    figures.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// The Kafka or Pulsar partition that a source's metric is about.
fn partition(metric: &str) -> Option<&str> {
    if let Some(kafka) = metric.strip_suffix(".currentOffset") {
        return kafka.contains(".partition.").then_some(kafka);
    }
    // Pulsar adds the consumer's name, which differs between the tasks that have read the partition.
    let pulsar = metric.strip_suffix(".numMsgsReceived")?.split_once(".PulsarConsumer.")?.1;
    let (topic, rest) = pulsar.rsplit_once("-partition-")?;
    let number = rest.split('.').next().filter(|it| it.parse::<u32>().is_ok())?;
    pulsar.get(..topic.len() + "-partition-".len() + number.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_are_counted_once_for_each_topic_and_number() {
        let metrics = [
            "Source__a.PulsarConsumer.persistent_//public/default/x-partition-1.d842f.numMsgsReceived",
            "Source__a.PulsarConsumer.persistent_//public/default/x-partition-1.660a0.numMsgsReceived",
            "Source__a.PulsarConsumer.persistent_//public/default/x-partition-10.660a0.numMsgsReceived",
            "Source__a.PulsarConsumer.persistent_//public/default/y-partition-1.660a0.numMsgsReceived",
            "Source__a.PulsarConsumer.persistent_//public/default/y-partition-2.660a0.numBytesReceived",
            "Source__a.PulsarConsumer.persistent_//public/default/whole.660a0.numMsgsReceived",
            "Source__b.KafkaSourceReader.topic.t.partition.0.currentOffset",
            "Source__b.KafkaSourceReader.topic.t.partition.0.committedOffset",
        ];
        assert_eq!(metrics.into_iter().filter_map(partition).unique().count(), 4);
    }
}
