//! The bodies of `/metrics` and `/status`, which take megabytes on a large node.
//!
//! One is built at a time, and clients that ask while it is being sent share it. If those in
//! flight would outgrow their budget, the clients that still read the oldest are cut off.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};

use hyper::body::Bytes;
use model::{Loss, Losses};
use tokio::sync::Notify;

use crate::{sink::prometheus::Format, worker::lock};

/// A body that is still being sent is given to others for this long.
const SHARE_FOR: Duration = Duration::from_secs(5);
const BUDGET: usize = 32 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Metrics(Format),
    Status,
}

/// Notified when a connection must be closed.
pub type Cutoff = Arc<Notify>;

pub struct Bodies {
    /// Oldest first. It is locked for as long as one is being built.
    in_flight: Arc<tokio::sync::Mutex<VecDeque<Weak<Body>>>>,
    losses: Arc<Losses>,
}

struct Body {
    kind: Kind,
    built: Instant,
    text: String,
    clients: Mutex<Vec<Weak<Notify>>>,
}

/// Keeps its body alive for as long as any of it is unsent.
struct Share(Arc<Body>);

impl AsRef<[u8]> for Share {
    fn as_ref(&self) -> &[u8] {
        self.0.text.as_bytes()
    }
}

impl Bodies {
    pub fn new(losses: Arc<Losses>) -> Self {
        Self { in_flight: Arc::default(), losses }
    }

    /// `prepare` is awaited only if a new body is needed. What it gives then runs on another thread.
    pub async fn get<E>(
        &self,
        kind: Kind,
        client: &Cutoff,
        prepare: impl Future<Output = E>,
    ) -> Option<Bytes>
    where
        E: FnOnce() -> String + Send + 'static,
    {
        let mut in_flight = self.in_flight.clone().lock_owned().await;
        in_flight.retain(|body| body.strong_count() > 0);
        let latest = in_flight.iter().filter_map(Weak::upgrade).rfind(|body| body.kind == kind);
        let body = match latest {
            Some(body) if body.built.elapsed() < SHARE_FOR => body,
            stale => {
                drop(stale);
                let encode = prepare.await;
                let losses = self.losses.clone();
                // The lock goes along, so that clients that hang up cannot start many builds at once.
                let build = move || {
                    let (text, built) = (encode(), Instant::now());
                    let body = Arc::new(Body { kind, built, text, clients: Mutex::default() });
                    make_room(&mut in_flight, body.text.len(), &losses);
                    in_flight.push_back(Arc::downgrade(&body));
                    body
                };
                tokio::task::spawn_blocking(build).await.ok()?
            }
        };
        lock(&body.clients).push(Arc::downgrade(client));
        Some(Bytes::from_owner(Share(body)))
    }
}

fn make_room(in_flight: &mut VecDeque<Weak<Body>>, needed: usize, losses: &Losses) {
    let size = |body: &Weak<Body>| body.upgrade().map_or(0, |body| body.text.len());
    while in_flight.iter().map(size).sum::<usize>() + needed > BUDGET
        && let Some(oldest) = in_flight.pop_front()
    {
        let Some(oldest) = oldest.upgrade() else { continue };
        for client in lock(&oldest.clients).iter().filter_map(Weak::upgrade) {
            client.notify_one();
            losses.add(Loss::SlowClient, 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn clients_share_a_body_in_flight_and_theslowest_are_cut_off_to_make_room() {
        let bodies = Bodies::new(Arc::default());
        let clients = [(); 3].map(|()| Cutoff::default());
        let get = async |kind, client: usize, fill: &'static str| {
            let large = async { || fill.repeat(BUDGET / 2 + 1) };
            bodies.get(kind, &clients[client], large).await.unwrap()
        };
        let first = get(Kind::Status, 0, "a").await;
        let second = get(Kind::Status, 1, "b").await;
        assert_eq!(first.as_ptr(), second.as_ptr());
        drop((first, second));
        let slow = get(Kind::Status, 0, "c").await;
        assert_eq!((slow[0], bodies.losses.get(Loss::SlowClient)), (b'c', 0));

        get(Kind::Metrics(Format::Prometheus), 2, "d").await;
        clients[0].notified().await;
        assert_eq!(bodies.losses.get(Loss::SlowClient), 1);
    }
}
