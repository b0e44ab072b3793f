//! The kernels that a prefill rank launches.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use aiv_launch::{Bundle, Collectives, Kernel, LaunchConfig, Registry, Target};
use anyhow::{Result, ensure};
use xlane_core::{Command, Device, Memory, span};

/// It stands for a layer's computation. Any bytes can be its result, and so a file's can.
pub(super) const ADD: &str = "add_u32";
pub(super) const ALL_GATHER: &str = "HcclAllGatherAivKernel";

/// Nearly the longest that Ascend allows a kernel.
const ALL_GATHER_TIMEOUT: Duration = Duration::from_secs(60);
const WORD: u64 = size_of::<u32>() as u64;

pub(super) struct Kernels {
    add: Option<Kernel>,
    all_gather: Option<Kernel>,
    config: LaunchConfig,
}

impl Kernels {
    /// Those of the user's `bundle`, or else the built-in one. None is built in for Ascend.
    pub(super) fn load(device: &dyn Device, bundle: Option<&Path>) -> Result<Self> {
        let (registry, target) = (Registry::new(), Target::of(device.id())?);
        let mut config = LaunchConfig::new(8);
        config.threads_per_block = if target == Target::Cuda { 256 } else { 1 };
        let Some(path) = bundle else {
            let add = (target != Target::Ascend).then(|| registry.built_in(device, ADD));
            return Ok(Self { add: add.transpose()?, all_gather: None, config });
        };

        let bundle = Bundle::open(path)?;
        let object = bundle.object(target).map_err(|error| error.context(path.display()))?;
        let [add, all_gather] = [ADD, ALL_GATHER].map(|name| {
            // SAFETY: the user has asked for this code to be run.
            let load = |_| unsafe { registry.kernel(device, &bundle, name) };
            object.kernel(name).ok().map(load).transpose()
        });
        let (add, all_gather) = (add?, all_gather?);
        let is_of_use = add.is_some() || all_gather.is_some();
        ensure!(is_of_use, "{} has neither {ADD} nor {ALL_GATHER}", path.display());
        Ok(Self { add, all_gather, config })
    }

    pub(super) fn has_add(&self) -> bool {
        self.add.is_some()
    }

    pub(super) fn has_all_gather(&self) -> bool {
        self.all_gather.is_some()
    }

    /// Turns what `layer` must compute into the input from which its [launch](Self::launch) will.
    pub(super) fn undo(&self, layer: u32, bytes: &mut [u8]) {
        for word in bytes.as_chunks_mut().0.iter_mut().filter(|_| self.has_add()) {
            *word = u32::from_le_bytes(*word).wrapping_sub(addend(layer)).to_le_bytes();
        }
    }

    /// Computes `layer` in place, in `len` bytes of `memory`.
    pub(super) fn launch(
        &self,
        layer: u32,
        (memory, offset): (Arc<dyn Memory>, u64),
        len: u64,
    ) -> Result<Option<Command>> {
        let Some(kernel) = &self.add else { return Ok(None) };
        let start = memory.address() + span(offset, len, memory.size())?.start;
        ensure!(start.is_multiple_of(WORD), "{ADD} needs aligned memory");
        let arguments = [start, len / WORD, addend(layer).into()].map(u64::to_le_bytes);
        // SAFETY: these are the arguments of `add_u32`, which touches only the words that they
        // name. Those are aligned, and lie in `memory`.
        Ok(Some(unsafe { kernel.launch(&self.config, arguments.as_flattened(), vec![memory]) }?))
    }

    /// Has the AllGather itself launch a kernel, if there is one for it. Collective.
    pub(super) fn equip(&self, collectives: &mut Collectives<'_>) -> Result<()> {
        // SAFETY: the user has vouched for the kernel by giving it this name.
        let equip = |kernel| unsafe { collectives.use_aiv_kernel(kernel, ALL_GATHER_TIMEOUT) };
        Ok(self.all_gather.clone().map_or(Ok(()), equip)?)
    }
}

/// It differs for each layer, and is never zero.
fn addend(layer: u32) -> u32 {
    (layer + 1).wrapping_mul(0x9E37_79B9)
}
