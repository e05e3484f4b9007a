use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use trimtab::{Cluster, Manager, Operator};

use super::api::{Greeting, config_map};

pub fn manager(cluster: &Cluster) -> anyhow::Result<Manager> {
    let greetings = Operator::new("greetings", cluster.select::<Greeting>(), |greeting, plan| {
        plan.apply::<ConfigMap>(&greeting.name_any(), config_map(greeting));
        Ok(())
    });
    let manager = Manager::builder("greeter", cluster).build()?;
    manager.define::<Greeting>();
    manager.add(greetings.owns::<ConfigMap>().build()?)?;
    Ok(manager)
}
