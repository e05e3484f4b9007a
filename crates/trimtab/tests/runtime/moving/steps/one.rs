use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use trimtab::{Action, Cluster, Context, Controller, Failure, Manager, ObjectReconciler};

use super::api::{Greeting, config_map};

struct Greeter {
    client: kube::Client,
}

impl ObjectReconciler for Greeter {
    type Object = Greeting;

    async fn reconcile(&self, greeting: Greeting, _: &Context) -> Result<Action, Failure> {
        let mut map = config_map(&greeting);
        map.owner_references_mut().extend(greeting.controller_owner_ref(&()));
        let maps =
            Api::<ConfigMap>::namespaced(self.client.clone(), &greeting.namespace().unwrap_or_default());
        maps.patch(&greeting.name_any(), &PatchParams::apply("greeter").force(), &Patch::Apply(map)).await?;
        Ok(Action::Done)
    }
}

pub fn manager(cluster: &Cluster) -> anyhow::Result<Manager> {
    let (greetings, maps) = (cluster.informer::<Greeting>()?, cluster.informer::<ConfigMap>()?);
    let manager = Manager::builder("greeter", cluster).build()?;
    manager.add(
        Controller::for_objects("greetings", &greetings, Greeter { client: cluster.client() }).owns(&maps),
    )?;
    Ok(manager)
}
