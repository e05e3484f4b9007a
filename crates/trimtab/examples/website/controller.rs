//! Gives each Website a Deployment, a line in the directory, and a Ready condition.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::ResourceExt;
use serde_json::json;
use trimtab::{
    Action, Children, Cleanup, Cluster, Context, Controller, Failure, Informer, Key, Manager,
    ObjectReconciler, conditions,
};

use super::api::Website;

/// The namespace of the controller, its Lease and the directory.
const HOME: &str = "websites";

pub fn manager(cluster: &Cluster) -> anyhow::Result<Manager> {
    let websites = cluster.informer::<Website>()?;
    let deployments = cluster.select::<Deployment>().labels("example.com/website").informer()?;
    let maps = cluster.select::<ConfigMap>().namespace(HOME).informer()?;
    let reconciler = Websites {
        children: Children::new(&deployments),
        deployments: deployments.clone(),
        maps: maps.clone(),
    };

    let manager = Manager::builder("websites", cluster).namespace(HOME).build()?;
    manager
        .add(Controller::for_objects("websites", &websites, reconciler).owns(&deployments).reads(&maps))?;
    Ok(manager)
}

struct Websites {
    children: Children<Deployment>,
    deployments: Informer<Deployment>,
    maps: Informer<ConfigMap>,
}

impl ObjectReconciler for Websites {
    type Object = Website;
    const FINALIZER: Option<&str> = Some("example.com/directory");

    async fn reconcile(&self, site: Website, context: &Context) -> Result<Action, Failure> {
        self.children.apply(context.writer(), &site, [deployment(&site)?]).await?;
        self.list(&site, Some(&site.spec.image), context).await?;

        let up = self.deployments.get(&Key::of(&site)).await?.and_then(|it| it.status?.ready_replicas);
        let (up, wanted) = (up.unwrap_or(0), i32::from(site.spec.replicas));
        let reason = if up >= wanted { "Serving" } else { "Starting" };
        let ready =
            conditions::new(&site, "Ready", up >= wanted, reason, &format!("{up} of {wanted} are up"));
        let set = |site: &mut Website| {
            conditions::set(&mut site.status.get_or_insert_default().conditions, ready);
        };
        context.write::<Website>().status().update(&site, set).await?;
        Ok(Action::Done)
    }

    async fn cleanup(&self, site: Website, context: &Context) -> Result<Cleanup, Failure> {
        self.list(&site, None, context).await?;
        context.recorder().normal(&site, "Unlisted", "it has left the directory");
        Ok(Cleanup::Done)
    }
}

impl Websites {
    /// Sets or removes the site's line in the directory.
    async fn list(&self, site: &Website, image: Option<&str>, context: &Context) -> Result<(), Failure> {
        let directory = self.maps.get(&Key::new(HOME, "directory")).await?.ok_or("there is no directory")?;
        let line = format!("{}.{}", site.namespace().unwrap_or_default(), site.name_any());
        let edit = |directory: &mut ConfigMap| match (image, &mut directory.data) {
            (Some(image), lines) => drop(lines.get_or_insert_default().insert(line, image.to_owned())),
            (None, Some(lines)) => drop(lines.remove(&line)),
            (None, None) => {}
        };
        context.write::<ConfigMap>().update(&directory, edit).await?;
        Ok(())
    }
}

fn deployment(site: &Website) -> serde_json::Result<Deployment> {
    let labels = json!({ "example.com/website": site.uid() });
    serde_json::from_value(json!({
        "metadata": { "name": site.name_any(), "labels": labels },
        "spec": {
            "replicas": site.spec.replicas,
            "selector": { "matchLabels": labels },
            "template": {
                "metadata": { "labels": labels },
                "spec": { "containers": [{ "name": "web", "image": site.spec.image }] },
            },
        },
    }))
}
