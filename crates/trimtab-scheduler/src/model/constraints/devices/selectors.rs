//! Compiled selectors, and their verdicts on each device, which last until the device changes.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
};

use foldhash::HashMap;

use crate::{
    device_selector::{Program, SelectorError, Subject},
    facts::{DeviceFacts, DeviceSelector, Text},
    work,
};

/// When this many are compiled, all are dropped, and compiled again when they are next used.
const MAX_COMPILED: usize = 1024;
/// The same for the verdicts on one device.
const MAX_VERDICTS: usize = 128;

pub struct Selector {
    serial: u64,
    program: Result<Program, SelectorError>,
}

#[derive(Clone, Default)]
pub struct Selectors {
    compiled: RefCell<HashMap<Text, Arc<Selector>>>,
    serial: Cell<u64>,
}

impl Selectors {
    pub fn compile(&self, selector: &DeviceSelector) -> Arc<Selector> {
        let (expression, mut compiled) = (&selector.cel.expression, self.compiled.borrow_mut());
        work::spend(2 + expression.len() / 64);
        if let Some(known) = compiled.get(expression) {
            return known.clone();
        } else if compiled.len() == MAX_COMPILED {
            compiled.clear();
        }
        self.serial.set(self.serial.get() + 1);
        let selector =
            Arc::new(Selector { serial: self.serial.get(), program: Program::compile(expression) });
        compiled.insert(expression.clone(), selector.clone());
        selector
    }
}

/// Each with its selector's serial number.
#[derive(Clone, Default)]
pub struct Verdicts(RefCell<Vec<(u64, Result<bool, SelectorError>)>>);

impl Verdicts {
    /// Whether the device passes each selector in turn.
    pub fn passes(
        &self,
        selectors: &[Arc<Selector>],
        driver: &str,
        device: &DeviceFacts,
    ) -> Result<bool, SelectorError> {
        let mut known = self.0.borrow_mut();
        let mut verdicts = selectors.iter().map(|selector| {
            work::spend(1 + known.len() / 16);
            if let Some((_, verdict)) = known.iter().find(|(serial, _)| *serial == selector.serial) {
                return verdict.clone();
            } else if known.len() == MAX_VERDICTS {
                known.clear();
            }
            let subject = Subject {
                driver,
                attributes: &device.attributes,
                capacity: device.capacity.0.iter().map(|(name, it)| (&**name, it.value)).collect(),
                allows_multiple: device.allow_multiple_allocations,
            };
            let verdict = selector.program.as_ref().map_err(Clone::clone).and_then(|it| it.matches(&subject));
            known.push((selector.serial, verdict.clone()));
            verdict
        });
        verdicts.find(|it| *it != Ok(true)).unwrap_or(Ok(true))
    }
}
