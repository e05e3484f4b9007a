//! The simulated GPU nodes of the demo `gpus.yaml`.

use anyhow::Result;
use trimtab_testkit::{ControlPlane, Nodes};

const GPU: &str = "nvidia.com/gpu";
const RACK: &str = "example.com/rack";

/// Two racks of two nodes. Their taint keeps the other demos' pods, and the user's, on the plain nodes.
pub async fn start(plane: &ControlPlane) -> Result<Vec<Nodes>> {
    let mut racks = Vec::new();
    for rack in ["a", "b"] {
        let nodes = Nodes::builder(2).pool(&format!("gpu-{rack}")).label(RACK, rack);
        racks.push(nodes.capacity(GPU, "8").taint(GPU).start(plane.config()).await?);
    }
    Ok(racks)
}
