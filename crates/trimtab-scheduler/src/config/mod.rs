//! The scheduler's configuration: from its two ConfigMaps to checked values.

mod queues;
mod settings;

pub use self::{queues::*, settings::*};

/// All that the ConfigMaps say, checked. The default is what holds without them.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub settings: Settings,
    pub partition: Partition,
}
