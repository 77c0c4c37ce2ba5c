//! Finds the images and their newest versions, and says what it is waiting for.

use super::args::Args;
use crate::cli::diagnostics;
use crate::cli::exit::Failure;
use crate::cli::output::{self, count, inert};
use crate::gitops::images::{Inventory, RegistryOptions, State};
use crate::gitops::source::Source;

pub fn registry_options(args: &Args) -> RegistryOptions {
    RegistryOptions {
        insecure: args.insecure_registry.clone(),
        notify: |it| output::progress(&inert(it)),
    }
}

pub async fn look_up(args: &Args, source: &Source) -> Result<Inventory, Failure> {
    let mut inventory =
        tokio::task::block_in_place(|| Inventory::of(source)).map_err(diagnostics::failure)?;
    inventory.warnings.iter().for_each(|it| output::warn(it));
    let asked = inventory.images.iter().filter(|it| it.state == State::NotAsked).count();
    if asked > 0 {
        output::progress(&format!("asking the registries about {}", count(asked, "image")));
    }
    inventory.ask_registries(&registry_options(args)).await;
    if inventory.images.iter().any(|it| it.update().is_some()) {
        tokio::task::block_in_place(|| inventory.trace(source, |_| true, true))
            .map_err(diagnostics::failure)?;
    }
    Ok(inventory)
}
