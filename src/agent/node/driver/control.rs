//! How the node and a driver talk during a run: instructions go to the driver, and updates come back.

use tokio::sync::watch;

use crate::agent::node::lifecycle::TaskNews;

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Run,
    /// With this signal, or the driver's default.
    Stop(Option<String>),
    Kill,
}

/// A run's line to the node: orders come in, news goes out.
pub struct Control {
    orders: watch::Receiver<Order>,
    tell: Box<dyn Fn(TaskNews) + Send + Sync>,
}

impl Control {
    pub fn new(
        orders: watch::Receiver<Order>,
        tell: impl Fn(TaskNews) + Send + Sync + 'static,
    ) -> Self {
        Self { orders, tell: Box::new(tell) }
    }

    pub fn tell(&self, news: TaskNews) {
        (self.tell)(news);
    }

    pub fn is_called_off(&self) -> bool {
        *self.orders.borrow() != Order::Run
    }

    /// Resolves once the task is not to be started after all.
    pub async fn called_off(&self) {
        called_off(&self.orders).await;
    }

    pub async fn next_order(&mut self) -> Order {
        if self.orders.changed().await.is_err() {
            std::future::pending().await
        }
        self.orders.borrow_and_update().clone()
    }

    /// The last order may not have got through.
    pub fn repeat_order(&mut self) {
        self.orders.mark_changed();
    }
}

pub async fn called_off(orders: &watch::Receiver<Order>) {
    if orders.clone().wait_for(|order| *order != Order::Run).await.is_err() {
        std::future::pending().await
    }
}
