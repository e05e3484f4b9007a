//! A controller for a new custom resource: each Greeting owns a ConfigMap, and has a finalizer.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{CustomResource, CustomResourceExt, ResourceExt, core::ObjectMeta};
use serde::{Deserialize, Serialize};
use trimtab::{Action, Children, Cleanup, Cluster, Context, Controller, Failure, Manager, ObjectReconciler};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Greeting", namespaced)]
struct GreetingSpec {
    who: String,
}

struct Greeter {
    config_maps: Children<ConfigMap>,
}

impl ObjectReconciler for Greeter {
    type Object = Greeting;
    const FINALIZER: Option<&str> = Some("example.com/farewell");

    async fn reconcile(&self, greeting: Greeting, context: &Context) -> Result<Action, Failure> {
        let wanted = ConfigMap {
            metadata: ObjectMeta { name: Some(greeting.name_any()), ..ObjectMeta::default() },
            data: Some([("text".into(), format!("Hello, {}!", greeting.spec.who))].into()),
            ..ConfigMap::default()
        };
        self.config_maps.apply(context.writer(), &greeting, [wanted]).await?;
        Ok(Action::Done)
    }

    async fn cleanup(&self, greeting: Greeting, _: &Context) -> Result<Cleanup, Failure> {
        println!("Goodbye, {}!", greeting.spec.who);
        Ok(Cleanup::Done)
    }
}

#[tokio::main]
pub(crate) async fn main() -> anyhow::Result<()> {
    trimtab::init_logs(trimtab::LogFormat::Text, "info")?;
    let cluster = Cluster::infer().await?;
    cluster.writer_without_lease().apply(&Greeting::crd()).await?;

    let greetings = cluster.informer::<Greeting>()?;
    let config_maps = cluster.informer::<ConfigMap>()?;
    let greeter = Greeter { config_maps: Children::new(&config_maps) };

    let manager = Manager::builder("greeter", &cluster).build()?;
    manager.add(Controller::for_objects("greetings", &greetings, greeter).owns(&config_maps))?;
    Ok(manager.run().await?)
}
