//! Kubernetes Events, so that `kubectl describe pod` tells the story.

use std::{collections::HashMap, sync::Arc, time::Duration};

use model::{Bucket, Event, Loss, Losses, Moment, Printable, event::Body};
use report::terminal;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::lines::Flushed;
use crate::net::kubernetes::{Api, Refusal};

/// An interval and a burst: for one reason on one pod, and for the node. The node has that
/// much for incidents, and as much again for the rest.
const EACH: (Duration, u32) = (Duration::from_secs(300), 3);
const ALL: (Duration, u32) = (Duration::from_secs(2), 50);
const MAX_MESSAGE: usize = 1024;

pub struct PodEvents {
    queue: mpsc::Sender<Value>,
    node: String,
    began: Instant,
    each: HashMap<(String, &'static str), Bucket>,
    incidents: Bucket,
    others: Bucket,
    losses: Arc<Losses>,
}

impl PodEvents {
    /// Must be called within the runtime.
    pub fn start(api: Api, losses: Arc<Losses>) -> (Self, Flushed) {
        let (queue, waiting) = mpsc::channel(4 * ALL.1 as usize);
        let (done, flushed) = oneshot::channel();
        let (node, failures) = (api.node.clone(), losses.clone());
        tokio::spawn(async move {
            post_all(&api, waiting, &failures).await;
            let _ = done.send(());
        });
        (
            Self {
                queue,
                node,
                began: Instant::now(),
                each: HashMap::new(),
                incidents: Bucket::default(),
                others: Bucket::default(),
                losses,
            },
            flushed,
        )
    }

    pub fn send(&mut self, event: &Event) -> Option<()> {
        let (reason, uid) = (reason(&event.body)?, event.workload.as_ref()?.pod_uid.as_ref()?);
        let object = object(event, reason, uid, &self.node)?;
        let now = Moment(0) + self.began.elapsed();
        self.each.retain(|_, bucket| !bucket.is_full(now));
        let own = self.each.entry((uid.clone(), reason)).or_default();
        let all = if event.body.is_incident() { &mut self.incidents } else { &mut self.others };
        if !(own.admit(EACH.0, EACH.1, now) && all.admit(ALL.0, ALL.1, now)) {
            self.losses.add(Loss::PodEventRateLimited, 1);
        } else if self.queue.try_send(object).is_err() {
            self.losses.add(Loss::PodEventFailed, 1);
        }
        Some(())
    }
}

fn reason(body: &Body) -> Option<&'static str> {
    Some(match body {
        Body::OomWarning(_) => "OOMWarning",
        Body::OomKill(_) => "OOMKill",
        Body::ConfigLoad(load) if load.has_parse_failed() => "ConfigParseFailed",
        Body::ConfigStale(_) => "ConfigStale",
        Body::ConfigStorm(_) => "ConfigStorm",
        Body::InotifyExhausted(_) => "InotifyExhausted",
        Body::ConfigLoad(_)
        | Body::ConfigUpdate(_)
        | Body::ConfigFresh(_)
        | Body::OomCleared(_)
        | Body::MemoryThrashing(_)
        | Body::MemoryThrottled(_)
        | Body::RuntimeAdvice(_)
        | Body::HeapProfile(_)
        | Body::ProbeDetached(_) => return None,
    })
}

fn object(event: &Event, reason: &str, uid: &str, node: &str) -> Option<Value> {
    let names = event.names.as_ref()?;
    let container = names.container.as_ref().map(|name| format!("Container {name}: "));
    let text = format!("{}{}", container.unwrap_or_default(), terminal::summary(event));
    let mut message = Printable(&text).to_string();
    if message.len() > MAX_MESSAGE {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE - '…'.len_utf8()));
        message.push('…');
    }
    let time = humantime::format_rfc3339_seconds(event.time.into()).to_string();
    Some(json!({
        "metadata": {
            "generateName": format!("{}-", names.pod),
            "annotations": event.trace_id.map(|id| json!({"nodescope/trace-id": id})),
        },
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": names.namespace, "name": names.pod, "uid": uid},
        "type": "Warning",
        "reason": reason,
        "message": message,
        "source": {"component": "nodescope", "host": node},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }))
}

async fn post_all(api: &Api, mut waiting: mpsc::Receiver<Value>, losses: &Losses) {
    let mut is_failing = false;
    while let Some(object) = waiting.recv().await {
        let namespace = object["involvedObject"]["namespace"].as_str().unwrap_or_default();
        let posted = api.create(&format!("namespaces/{namespace}/events"), &object).await;
        if posted.as_ref().is_err_and(is_namespace_going) {
            continue;
        }
        if let Err(error) = &posted {
            losses.add(Loss::PodEventFailed, 1);
            if !is_failing {
                tracing::warn!("cannot post Events on pods: {error:#}");
            }
        }
        is_failing = posted.is_err();
    }
}

/// Nobody could read an Event in a namespace that is being deleted, or has been.
fn is_namespace_going(error: &anyhow::Error) -> bool {
    let Some(status) = Refusal::status(error) else { return false };
    status.details.as_ref().is_some_and(|details| {
        details.causes.iter().any(|cause| cause.reason == "NamespaceTerminating")
            || (status.is_not_found() && details.kind == "namespaces")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::api::{Answer, ApiServer};

    #[tokio::test]
    async fn a_busy_server_and_a_deleted_namespace_lose_nothing_and_a_refusal_is_counted() {
        let terminating = json!({"causes": [{"reason": "NamespaceTerminating"}]});
        for (answers, posts, lost) in [
            (vec![Answer::Busy { seconds: 1 }], 2, 0),
            (vec![Answer::refusal(403, "Forbidden", terminating)], 1, 0),
            (vec![Answer::refusal(404, "NotFound", json!({"kind": "namespaces"}))], 1, 0),
            (vec![Answer::refusal(403, "Forbidden", json!({"kind": "events"}))], 1, 1),
        ] {
            let server = ApiServer::start(Vec::new());
            server.answer_next(answers);
            let (queue, waiting) = mpsc::channel(1);
            queue.send(json!({"involvedObject": {"namespace": "shop"}})).await.unwrap();
            drop(queue);
            let losses = Losses::default();
            post_all(&Api::of_test(&server), waiting, &losses).await;
            let requests = server.requests();
            assert_eq!((requests.len(), losses.get(Loss::PodEventFailed)), (posts, lost));
            assert!(requests[0].line.starts_with("POST /api/v1/namespaces/shop/events"));
        }
    }

    #[test]
    fn a_hostile_name_stays_short_text() {
        let mut event = model::event::examples()
            .into_iter()
            .find(|event| event.body.name() == "config.storm")
            .unwrap();
        let Body::ConfigStorm(storm) = &mut event.body else { unreachable!() };
        storm.path = model::text(&[&b"/\"\n\x1b[2J\xff"[..], "é".repeat(600).as_bytes()].concat());
        let sent = object(&event, "ConfigStorm", "uid", "node").unwrap().to_string();
        let received: Value = serde_json::from_str(&sent).unwrap();
        let message = received["message"].as_str().unwrap();
        assert!(message.starts_with(r#"Container app: /"\n\u{1b}[2J\xffé"#), "{message}");
        assert!(message.len() <= MAX_MESSAGE && message.ends_with("é…"), "{message}");
    }
}
