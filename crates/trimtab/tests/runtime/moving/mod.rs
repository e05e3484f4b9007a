//! The three steps of moving from kube-runtime, run one after another on the same objects.

mod steps {
    pub mod api;
    pub mod one;
    pub mod three;
    pub mod two;
}

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, CustomResourceExt, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use trimtab::Cluster;
use trimtab_testkit::{ControlPlane, eventually};

use self::steps::api::{Greeting, GreetingSpec};

#[tokio::test]
async fn each_step_takes_over_the_children_of_the_one_before_and_so_does_a_step_back() {
    let plane = ControlPlane::builder().controller_manager(false).start().await.unwrap();
    plane.install_crd(Greeting::crd()).await;
    let (greetings, maps) = (
        Api::<Greeting>::default_namespaced(plane.client()),
        Api::<ConfigMap>::default_namespaced(plane.client()),
    );
    let mut uid = None;
    let (one, two, three) = (steps::one::manager, steps::two::manager, steps::three::manager);
    for (step, manager) in [one, two, three, two, one, three].into_iter().enumerate() {
        let greeting = Greeting::new("g", GreetingSpec { who: step.to_string() });
        greetings.patch("g", &PatchParams::apply("user"), &Patch::Apply(greeting)).await.unwrap();
        let text = json!({"text": format!("Hello, {step}!")});
        let is_done =
            eventually("the text", || async { maps.get("g").await.is_ok_and(|it| json!(it.data) == text) });
        manager(&Cluster::builder(plane.config()).build().unwrap())
            .unwrap()
            .run_until(is_done)
            .await
            .unwrap();
        let now = maps.get("g").await.unwrap().uid();
        assert_eq!(*uid.get_or_insert_with(|| now.clone()), now);
    }
}
