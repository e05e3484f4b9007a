//! What a Service uses.

use serde::Deserialize;

use super::{Source, Timed, Usage, View};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    r#type: String,
    ports: Vec<Port>,
    allocate_load_balancer_node_ports: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    node_port: i32,
}

pub(super) fn usage<S: Source>(object: &S) -> Result<Timed, String> {
    let View::<Spec> { spec, .. } = object.read()?;
    let is_balancer = spec.r#type == "LoadBalancer";
    let takes_node_port = |port: &&Port| {
        spec.r#type == "NodePort"
            || is_balancer && (port.node_port != 0 || spec.allocate_load_balancer_node_ports != Some(false))
    };
    let node_ports: i64 = spec.ports.iter().filter(takes_node_port).map(|_| 1).sum();
    let amounts = [("services.nodeports", node_ports), ("services.loadbalancers", is_balancer.into())];
    let amounts = amounts.map(|(key, amount)| (key.into(), amount.into())).into();
    Ok((Usage { amounts, ..Usage::default() }, None))
}
