//! Caching large ConfigMaps, which have no owner and little in common.

use anyhow::Result;
use http::Method;
use serde_json::json;

use super::{
    Bench, ONE_THREAD,
    cache::{PEAK, SYNC_CPU, SYNC_TIME},
};
use crate::{
    contestant::Entrant,
    population::text::Dice,
    report::{Metric, Table},
    server::each,
};

const BYTES: usize = 100 << 10;
const GO: Entrant =
    Entrant { name: "client-go", program: "go/pods", arguments: &["configmaps"], environment: &[] };
const ENTRANTS: [Entrant; 3] = [
    Entrant { name: "Trimtab", program: "bench-config-maps", arguments: &[], environment: &[] },
    GO,
    Entrant { name: "client-go, one thread", environment: ONE_THREAD, ..GO },
];

impl Bench<'_> {
    pub async fn config_maps(&self) -> Result<Table> {
        const PATH: &str = "/api/v1/namespaces/default/configmaps";
        let count = self.options.objects / 10;
        each(0..count, async |index| {
            let (mut dice, mut file) = (Dice::at(&[6, index]), String::new());
            while file.len() < BYTES {
                file.extend([&dice.setting_name(), ": ", &dice.setting(), "\n"]);
            }
            let map = json!({"metadata": {"name": format!("map-{index}")}, "data": {"settings.yaml": file}});
            self.server.write(Method::POST, PATH, &map).await
        })
        .await?;
        let mut table = Table::new(format!("Caching {count} ConfigMaps of {} KiB", BYTES >> 10));
        for entrant in self.options.turns(&ENTRANTS) {
            let mut contestant = self.start(entrant, &[])?;
            contestant.expect(&format!("synced {count}")).await?;
            let (time, cpu) =
                (contestant.started.elapsed().as_secs_f64() * 1e3, contestant.cpu()?.as_secs_f64() * 1e3);
            for (metric, value) in [(SYNC_TIME, time), (SYNC_CPU, cpu), (PEAK, contestant.memory("VmHWM")?)] {
                table.record(entrant.name, Metric { target: None, ..metric }, value);
            }
            contestant.finish().await?;
        }
        Ok(table)
    }
}
