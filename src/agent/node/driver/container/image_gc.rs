//! Removes the images that we fetched, once nothing has used them for a while.

use std::collections::BTreeSet;
use std::time::Duration;

use bollard::errors::Error;
use bollard::query_parameters::RemoveImageOptions;

use super::engine::Engine;
use super::image::find_image;

impl Engine {
    /// Removes each image once it has been unused for `image_delay`. This never returns.
    pub async fn remove_unused_images(&self) {
        let store = &self.images;
        let Some(delay) = self.settings.image_delay else {
            return std::future::pending().await;
        };
        loop {
            let Some((since, id)) = store.longest_unused() else {
                store.wait_for_release().await;
                continue;
            };
            tokio::time::sleep_until(since + delay.to_std().max(Duration::from_secs(1))).await;
            let _no_starts = store.removal.write().await;
            if store.longest_unused() != Some((since, id.clone())) {
                continue;
            }
            let names = store.names_of(&id);
            match self.remove_image(&id, &names).await {
                Ok(()) => store.forget(&id),
                // Another program's container uses the image, or the engine is unreachable. Taking
                // and dropping a lease restarts the delay.
                Err(_) => drop(store.lease(&id)),
            }
        }
    }

    /// Removes our tags from the image. The engine deletes the image along with its last tag.
    async fn remove_image(&self, id: &str, names: &BTreeSet<String>) -> Result<(), Error> {
        let client = self.client()?;
        for name in names {
            let current_id = find_image(&client, name).await?.and_then(|image| image.id);
            if current_id.is_some_and(|current| current.ends_with(id)) {
                client.remove_image(name, None::<RemoveImageOptions>, None).await?;
            }
        }
        // An image whose tag has moved to a newer image can only be removed by its id.
        let image = find_image(&client, id).await?;
        if image.is_some_and(|image| image.repo_tags.unwrap_or_default().is_empty()) {
            client.remove_image(id, None::<RemoveImageOptions>, None).await?;
        }
        Ok(())
    }
}
