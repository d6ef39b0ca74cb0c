//! Posts Kubernetes Events on pods, so that `kubectl describe pod` shows what the agent found.

use std::{collections::HashMap, sync::Arc, time::Duration};

use model::{
    Bucket, Event, Loss, Losses, Moment, Names, Printable,
    event::{Body, RejectionReason, Severity},
};
use report::{privacy::for_own_namespace, terminal};
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::lines::Flushed;
use crate::{
    net::kubernetes::{Api, is_namespace_deleted},
    streak::Streak,
};

/// The limit for one reason on one pod.
const POD_LIMIT: RateLimit = RateLimit { interval: Duration::from_mins(5), burst: 3 };
/// The limit for the node. It applies to incidents and to other events separately.
const NODE_LIMIT: RateLimit = RateLimit { interval: Duration::from_secs(2), burst: 50 };
const MAX_QUEUED: usize = 4 * NODE_LIMIT.burst as usize;
const MAX_MESSAGE_BYTES: usize = 1024;

/// Allows `burst` Events at once, and then one every `interval`.
struct RateLimit {
    interval: Duration,
    burst: u32,
}

impl RateLimit {
    fn admit(&self, bucket: &mut Bucket, now: Moment) -> bool {
        bucket.admit(self.interval, self.burst, now)
    }
}

pub struct PodEvents {
    queue: mpsc::Sender<Value>,
    node: String,
    /// The zero of the clock that the buckets use.
    started: Instant,
    /// The buckets for [`POD_LIMIT`], by pod uid and reason.
    pod_buckets: HashMap<(String, &'static str), Bucket>,
    incident_bucket: Bucket,
    other_bucket: Bucket,
    losses: Arc<Losses>,
}

impl PodEvents {
    /// Must be called within the Tokio runtime.
    pub fn start(api: Api, losses: Arc<Losses>) -> (Self, Flushed) {
        let (queue, waiting) = mpsc::channel(MAX_QUEUED);
        let (done, flushed) = oneshot::channel();
        let sink = Self {
            queue,
            node: api.node.clone(),
            started: Instant::now(),
            pod_buckets: HashMap::new(),
            incident_bucket: Bucket::default(),
            other_bucket: Bucket::default(),
            losses: losses.clone(),
        };
        tokio::spawn(async move {
            post_all(&api, waiting, &losses).await;
            let _ = done.send(());
        });
        (sink, flushed)
    }

    /// Queues a Kubernetes Event, if `event` is about a pod and is of a type that gets one.
    pub fn send(&mut self, event: &Event) {
        let Some(reason) = reason(&event.body) else { return };
        let Some(workload) = &event.workload else { return };
        let Some(uid) = &workload.pod_uid else { return };
        let Some(object) = object(event, reason, uid, &self.node) else { return };

        if !self.admit(uid, reason, event.body.is_incident()) {
            self.losses.add(Loss::PodEventRateLimited, 1);
        } else if self.queue.try_send(object).is_err() {
            self.losses.add(Loss::PodEventFailed, 1);
        }
    }

    /// Checks the pod's limit first, so that a noisy pod does not use up the node's.
    fn admit(&mut self, pod_uid: &str, reason: &'static str, is_incident: bool) -> bool {
        let now = Moment(0) + self.started.elapsed();
        self.pod_buckets.retain(|_, bucket| !bucket.is_full(now));
        let pod_bucket = self.pod_buckets.entry((pod_uid.to_owned(), reason)).or_default();
        let node_bucket =
            if is_incident { &mut self.incident_bucket } else { &mut self.other_bucket };
        POD_LIMIT.admit(pod_bucket, now) && NODE_LIMIT.admit(node_bucket, now)
    }
}

/// The `reason` of the Kubernetes Event, or `None` for an event that is not posted.
fn reason(body: &Body) -> Option<&'static str> {
    Some(match body {
        Body::OomWarning(_) => "OOMWarning",
        Body::OomKill(_) => "OOMKill",
        Body::MemoryDeath(_) => "MemoryDeath",
        Body::MemoryThrashing(_) | Body::MemoryThrottled(_) if body.situation().is_some() => {
            "MemoryStalled"
        }
        Body::ConfigLoad(load) if load.has_parse_failed() => "ConfigParseFailed",
        Body::ConfigStale(stale) if !stale.uncertain => "ConfigStale",
        // The load has posted an Event for a failed parse already.
        Body::ConfigRejected(rejected) if rejected.reason != RejectionReason::ParseFailed => {
            "ConfigRejected"
        }
        Body::ConfigInvalid(_) => "ConfigInvalid",
        Body::ConfigStorm(_) => "ConfigStorm",
        Body::InotifyExhausted(_) => "InotifyExhausted",
        Body::RuntimeAdvice(_) => "RuntimeAdvice",
        Body::MemorySites(sites) if sites.found.is_finding() => "MemorySites",
        Body::ConfigLoad(_)
        | Body::ConfigUpdate(_)
        | Body::ConfigStale(_)
        | Body::ConfigFresh(_)
        | Body::ConfigRejected(_)
        | Body::ConfigCleared(_)
        | Body::OomRevised(_)
        | Body::OomCleared(_)
        | Body::MemoryRecovered(_)
        | Body::MemoryThrashing(_)
        | Body::MemoryThrottled(_)
        | Body::MemorySites(_)
        | Body::HeapProfile(_)
        | Body::ProbeDetached(_) => return None,
    })
}

/// Builds the Event object. Returns `None` if the pod's names are unknown.
fn object(event: &Event, reason: &str, uid: &str, node: &str) -> Option<Value> {
    let names = event.names.as_ref()?;
    let container = names.container.as_ref().map(|name| format!("Container {name}: "));
    let text = format!(
        "{}{}",
        container.unwrap_or_default(),
        terminal::summary(&for_own_namespace(event))
    );
    let mut message = Printable(&text).to_string();
    let hint = next_command(event).map(|command| format!(". Next: {command}")).unwrap_or_default();
    let room = MAX_MESSAGE_BYTES - hint.len();
    if message.len() > room {
        message.truncate(message.floor_char_boundary(room - '…'.len_utf8()));
        message.push('…');
    }
    message += &hint;
    let time = humantime::format_rfc3339_seconds(event.time.into()).to_string();
    Some(json!({
        "metadata": {
            "generateName": format!("{}-", names.pod),
            "annotations": event.trace_id.map(|id| json!({"nodescope/trace-id": id})),
        },
        "involvedObject": {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": names.namespace,
            "name": names.pod,
            "uid": uid,
        },
        "type": if event.body.severity() >= Severity::Warning { "Warning" } else { "Normal" },
        "reason": reason,
        "message": message,
        "source": {"component": "nodescope", "host": node},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }))
}

/// The command that tells more. Kubernetes names need no quoting in a shell.
fn next_command(event: &Event) -> Option<String> {
    let Names { namespace, pod, .. } = event.names.as_ref()?;
    match reason(&event.body)? {
        _ if event.body.is_incident() || event.body.situation().is_some() => {
            Some(format!("kubectl nodescope explain -n {namespace} {pod}"))
        }
        "ConfigParseFailed" | "ConfigStale" | "ConfigRejected" | "ConfigInvalid" => {
            Some(format!("kubectl describe configstatus -n {namespace} {pod}"))
        }
        _ => None,
    }
}

/// Posts Events until the queue is closed. Only the first of a series of failures is logged.
async fn post_all(api: &Api, mut waiting: mpsc::Receiver<Value>, losses: &Losses) {
    let mut failures = Streak::default();
    while let Some(object) = waiting.recv().await {
        let namespace = object["involvedObject"]["namespace"].as_str().unwrap_or_default();
        let posted = api.create(&format!("namespaces/{namespace}/events"), &object).await;
        if posted.as_ref().is_err_and(is_namespace_deleted) {
            continue;
        }
        if posted.is_err() {
            losses.add(Loss::PodEventFailed, 1);
        }
        if let Some(error) = failures.new_error(&posted) {
            tracing::warn!("cannot post Events on pods: {error:#}");
        }
    }
}

#[cfg(test)]
mod tests {
    use model::event::Verdict;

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
            post_all(&Api::for_test(&server), waiting, &losses).await;
            let requests = server.requests();
            assert_eq!((requests.len(), losses.get(Loss::PodEventFailed)), (posts, lost));
            assert!(requests[0].line.starts_with("POST /api/v1/namespaces/shop/events"));
        }
    }

    #[test]
    fn a_neighbour_is_named_only_in_its_own_namespace() {
        let examples = model::event::examples();
        let mut event = examples.into_iter().find(|event| event.body.name() == "oom.kill").unwrap();
        for (namespace, expected) in
            [("shop", "leaker[7] in shop/big"), ("bank", "another workload")]
        {
            let diagnosis = event.body.diagnosis_mut().unwrap();
            diagnosis.verdict = Verdict::Neighbour;
            let culprit = diagnosis.culprit.as_mut().unwrap();
            culprit.comm = Some("leaker".into());
            culprit.names =
                Some(Names { namespace: namespace.into(), pod: "big".into(), container: None });
            let sent = object(&event, "OOMKill", "uid", "node").unwrap().to_string();
            assert!(
                sent.contains(&format!("; likely, {expected} took")) && !sent.contains("bank"),
                "{sent}"
            );
            assert!(sent.contains("Next: kubectl nodescope explain -n shop web"));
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
        assert!(message.len() <= MAX_MESSAGE_BYTES && message.ends_with("é…"), "{message}");
    }
}
