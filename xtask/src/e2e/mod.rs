//! `cargo xtask e2e`: real frameworks and a real model, which are too large for `cargo xtask ci`.

mod transformers;
mod vllm;
mod wheel;

use anyhow::Result;

use crate::workspace::Workspace;

#[derive(clap::Subcommand, Clone, Copy)]
pub(crate) enum Framework {
    /// Prefill and decode in two processes, bit for bit as in one
    Transformers {
        /// Only install what it needs
        #[arg(long)]
        prepare: bool,
    },
    /// Prefill and decode in two vLLM servers on the CPU, through aborts and a restart
    Vllm,
    /// Build the wheel, install it outside the checkout, and run the README's example
    Wheel,
}

pub(crate) fn run(workspace: &Workspace, framework: Framework) -> Result<()> {
    match framework {
        Framework::Transformers { prepare: true } => {
            transformers::environment(&workspace.sh).map(drop)
        }
        Framework::Transformers { prepare: false } => transformers::run(workspace),
        Framework::Vllm => vllm::run(workspace),
        Framework::Wheel => wheel::run(workspace),
    }
}
