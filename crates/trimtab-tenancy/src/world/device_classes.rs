//! Keeps a watch on device classes, once a limit names an extended resource.

use std::sync::Arc;
use std::time::Duration;

use kube::api::{ApiResource, GroupVersionKind};
use serde::Deserialize;
use tokio::time::sleep;
use trimtab::{Informer, ResourceType};

use super::resources::{POLL, progress};
use super::{World, drain, reached};
use crate::model::device_classes::DeviceClasses;
use crate::model::facts::{Stored, Unread};
use crate::model::objects::{GroupResource, Watch};

/// How often a watch that fails is looked at.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    extended_resource_name: Option<String>,
}

type Class = Stored<Spec, Unread>;

impl World {
    pub(super) async fn follow_classes(self: &Arc<Self>) {
        let day = Duration::from_hours(24);
        while !self.wait(day, |model| model.forest.limits_extended_resources()).await {}
        // A server that has `extendedResourceName` serves this version.
        let GroupResource { group, resource } = DeviceClasses::resource();
        let kind = GroupVersionKind::gvk(&group, "v1", "DeviceClass");
        let kind = ResourceType::new(ApiResource::from_gvk_with_plural(&kind, &resource), false);
        let informer = match self.cluster.select_dynamic(kind).optional().view::<Class>().informer() {
            Ok(informer) => informer,
            Err(error) => return self.note_classes(Watch::Failing(error.to_string())),
        };
        self.feed_classes(&informer);
        let load = async {
            loop {
                let watch = progress(&informer);
                self.note_classes(watch.clone());
                match watch {
                    Watch::Loaded => return,
                    Watch::Loading => sleep(POLL).await,
                    Watch::Failing(_) => sleep(RETRY).await,
                }
            }
        };
        tokio::join!(self.pump(informer.view().subscribe()), load);
    }

    fn feed_classes(&self, informer: &Informer<Class>) {
        let (informer, mut events) = (informer.clone(), informer.subscribe());
        self.state.lock().feeds.push(Box::new(move |model, dirty| {
            let (classes, mut changed) = (&mut model.forest.classes, false);
            classes.progress.reach(reached(&informer));
            drain(&mut events, |_, name, class| {
                let class = class.map(super::salvage);
                classes.progress.note(class.as_ref().map(|it| it.metadata.version));
                changed |= classes.put(name, class.and_then(|it| it.spec.extended_resource_name));
            });
            if changed {
                model.forest.limited_changes += 1;
                model.touch_limits(dirty);
            }
            changed
        }));
    }

    fn note_classes(&self, watch: Watch) {
        if self.read(|model| model.forest.classes.watch != watch) {
            self.update(|model, dirty| {
                model.forest.classes.watch = watch;
                model.forest.limited_changes += 1;
                model.touch_limits(dirty);
            });
        }
    }
}
