//! The operator's parts: its controller, its webhook and its console.

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{ConfigMap, Secret, Service},
};
use trimtab::{
    Manager, ManagerBuilder, Operator,
    webhook::{Admission, Operation, Refusal, Request, Webhook},
};

use super::{api::Database, plan::plan};

pub fn manager(builder: ManagerBuilder, console_port: u16) -> anyhow::Result<Manager> {
    let manager = trimtab_console::build(builder, console_port)?;
    manager.define::<Database>();
    let databases = Operator::new("databases", manager.cluster().select::<Database>(), plan)
        .owns::<Secret>()
        .owns::<Service>()
        .owns::<StatefulSet>()
        .owns::<Job>()
        .references::<ConfigMap>()
        .reports_ready();
    manager.add(databases.build()?)?;
    let webhook = Webhook::validating("databases.example.com", validate).on::<Database>([Operation::Update]);
    manager.main_component().serve(Admission::new().webhook(webhook))?;
    Ok(manager)
}

async fn validate(request: Request<Database>) -> Result<(), Refusal> {
    let (Some(old), Some(new)) = (request.old_object, request.object) else { return Ok(()) };
    if (old.spec.version, &old.spec.storage) != (new.spec.version, &new.spec.storage) {
        return Err(Refusal::forbidden(
            "version and storage cannot change; restore a dump into a new Database",
        ));
    }
    Ok(())
}
