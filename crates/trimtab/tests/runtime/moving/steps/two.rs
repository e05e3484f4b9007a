use k8s_openapi::api::core::v1::ConfigMap;
use trimtab::{Action, Children, Cluster, Context, Controller, Failure, Manager, ObjectReconciler};

use super::api::{Greeting, config_map};

struct Greeter {
    maps: Children<ConfigMap>,
}

impl ObjectReconciler for Greeter {
    type Object = Greeting;

    async fn reconcile(&self, greeting: Greeting, context: &Context) -> Result<Action, Failure> {
        self.maps.apply(context.writer(), &greeting, [config_map(&greeting)]).await?;
        Ok(Action::Done)
    }
}

pub fn manager(cluster: &Cluster) -> anyhow::Result<Manager> {
    let (greetings, maps) = (cluster.informer::<Greeting>()?, cluster.informer::<ConfigMap>()?);
    let manager = Manager::builder("greeter", cluster).build()?;
    manager.add(
        Controller::for_objects("greetings", &greetings, Greeter { maps: Children::new(&maps) }).owns(&maps),
    )?;
    Ok(manager)
}
