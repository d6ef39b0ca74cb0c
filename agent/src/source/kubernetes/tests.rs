//! Tests of the client against a mock API server that misbehaves.

use std::{
    fs, io,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use hyper_util::client::proxy::matcher::Matcher;
use model::{
    ConfigMapVolume, EditQuery, Fact, Loss, Losses, Moment, ProbeStatus,
    change::{Place, Version},
};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};

use super::{edits, pods};
use crate::{
    common,
    common::api::{Answer, ApiServer, status},
    net::kubernetes::Api,
    source::config::Contents,
};

fn pod(name: &str, version: &str) -> Value {
    json!({"metadata": {"name": name, "namespace": "shop", "uid": name, "resourceVersion": version}})
}

fn added(name: &str, version: &str) -> Answer {
    Answer::Events(vec![json!({"type": "ADDED", "object": pod(name, version)})])
}

struct Follower {
    facts: mpsc::Receiver<Fact>,
    health: watch::Receiver<ProbeStatus>,
}

impl Follower {
    fn start(api: Api, watch_timeout: Duration) -> Self {
        let (send_fact, facts) = mpsc::channel(64);
        let (send_health, health) = watch::channel(pods::status(None));
        tokio::spawn(pods::follow(api, watch_timeout, send_fact, send_health));
        Self { facts, health }
    }

    fn of(server: &ApiServer) -> Self {
        Self::start(Api::for_test(server), pods::WATCH_TIMEOUT)
    }

    async fn next_pod(&mut self) -> String {
        loop {
            if let Fact::PodNamed(_, names) = with_timeout(self.facts.recv()).await.unwrap() {
                return names.pod;
            }
        }
    }

    async fn problem(&mut self) -> String {
        let status = with_timeout(self.health.wait_for(|status| status.problem.is_some())).await;
        status.unwrap().problem.clone().unwrap()
    }
}

async fn with_timeout<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_mins(2), work).await.unwrap()
}

/// Describes each request as `list` or `watch`, with the resource version that it asked for.
fn calls(server: &ApiServer) -> Vec<String> {
    let call = |line: &str| {
        assert!(line.contains("fieldSelector=spec.nodeName%3Done"), "{line}");
        let version = line.split_once("resourceVersion=").unwrap().1.split(['&', ' ']).next();
        let verb = if line.contains("watch=true") { "watch" } else { "list" };
        format!("{verb} {}", version.unwrap())
    };
    server.requests().iter().map(|request| call(&request.line)).collect()
}

#[tokio::test]
async fn pods_are_listed_once_and_each_watch_resumes_where_the_last_one_ended() {
    let server = ApiServer::start(vec![pod("listed", "1")]);
    let mark = json!({"kind": "Pod", "apiVersion": "v1", "metadata": {"resourceVersion": "9"}});
    let events = vec![
        json!({"type": "MODIFIED", "object": pod("changed", "2")}),
        json!({"type": "DELETED", "object": pod("deleted", "3")}),
        json!({"type": "BOOKMARK", "object": mark}),
    ];
    server.answer_next(vec![Answer::Usual, Answer::Events(events), added("later", "10")]);
    let mut follower = Follower::of(&server);
    for name in ["listed", "changed", "later"] {
        assert_eq!(follower.next_pod().await, name);
    }
    assert_eq!(calls(&server)[..3], ["list 0", "watch 1", "watch 9"]);
    assert_eq!(server.requests()[0].authorization, "Bearer sesame");
    assert_eq!(follower.health.borrow().problem, None);
}

#[tokio::test]
async fn an_expired_version_causes_a_new_list_and_no_problem() {
    let gone = status(410, "Expired", Value::Null);
    let in_stream = Answer::Events(vec![json!({"type": "ERROR", "object": gone})]);
    for expired in [in_stream, Answer::Json(410, gone)] {
        let server = ApiServer::start(vec![pod("listed", "1")]);
        server.answer_next(vec![Answer::Usual, expired]);
        let mut follower = Follower::of(&server);
        follower.next_pod().await;
        follower.next_pod().await;
        assert_eq!(calls(&server)[..3], ["list 0", "watch 1", "list 0"]);
        assert_eq!(follower.health.borrow().problem, None);
    }
}

#[tokio::test]
async fn a_retry_waits_as_long_as_a_busy_server_asks() {
    let server = ApiServer::start(vec![pod("listed", "1")]);
    server.answer_next(vec![Answer::Busy { seconds: 3 }]);
    let mut follower = Follower::of(&server);
    assert_eq!(follower.next_pod().await, "listed");
    let times: Vec<Instant> = server.requests().iter().map(|request| request.time).collect();
    assert!(times[1] - times[0] >= Duration::from_secs(3));
    assert_eq!(follower.health.borrow().problem, None);
}

#[tokio::test]
async fn a_stalled_watch_is_reported_and_resumed() {
    let server = ApiServer::start(Vec::new());
    server.answer_next(vec![Answer::Usual, Answer::Usual, added("later", "2")]);
    let mut follower = Follower::start(Api::for_test(&server), Duration::from_secs(1));
    assert!(follower.problem().await.contains("the connection has gone quiet"));
    assert_eq!(follower.next_pod().await, "later");
    assert_eq!(calls(&server)[..3], ["list 0", "watch 1", "watch 1"]);
}

#[tokio::test]
async fn a_rotated_authority_and_token_are_taken_up_without_a_restart() {
    let server = ApiServer::start(vec![pod("listed", "1")]);
    let api = Api::for_test(&server);
    let new_certificates = common::certificates();
    let rotate = |name: &str| {
        fs::copy(format!("{new_certificates}/{name}"), format!("{}/{name}", server.credentials))
            .unwrap();
    };
    rotate("server.crt");
    rotate("server.key");
    let mut follower = Follower::start(api, pods::WATCH_TIMEOUT);
    let problem = follower.problem().await;
    assert!(problem.contains("invalid peer certificate"), "{problem}");

    fs::write(format!("{}/token", server.credentials), "renewed").unwrap();
    rotate("ca.crt");
    assert_eq!(follower.next_pod().await, "listed");
    assert_eq!(server.requests()[0].authorization, "Bearer renewed");
}

#[tokio::test]
async fn an_error_quotes_a_refusal_but_not_a_malformed_response() {
    for (answer, expected) in [
        (Answer::refusal(403, "Forbidden", Value::Null), "403: Forbidden;"),
        (Answer::Json(200, json!({"items": "secret"})), "not the JSON that was expected;"),
    ] {
        let server = ApiServer::start(Vec::new());
        server.answer_next(vec![answer]);
        let problem = Follower::of(&server).problem().await;
        assert!(problem.contains(expected) && !problem.contains("secret"), "{problem}");
    }
}

#[tokio::test]
async fn the_server_is_reached_through_a_proxy() {
    let server = ApiServer::start(vec![pod("listed", "1")]);
    let address = server.url().replace("https://", "");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxies = Matcher::builder().https(format!("http://{}", listener.local_addr().unwrap()));
    let expected = format!("CONNECT {address} HTTP/1.1");
    let proxy = thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        let head = BufReader::new(&client).lines().map(Result::unwrap);
        let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
        let upstream = TcpStream::connect(address).unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        for (from, to) in [(&client, &upstream), (&upstream, &client)] {
            let mut from = from.try_clone().unwrap();
            let mut to = to.try_clone().unwrap();
            thread::spawn(move || io::copy(&mut from, &mut to));
        }
        head
    });
    let credentials = Path::new(&server.credentials);
    let api = Api::new(server.url().parse().unwrap(), &proxies.build(), credentials, "one".into());
    assert_eq!(Follower::start(api.unwrap(), pods::WATCH_TIMEOUT).next_pod().await, "listed");
    assert_eq!(proxy.join().unwrap()[0], expected);
}

#[tokio::test]
async fn a_deleted_config_map_is_no_loss_and_a_forbidden_one_is() {
    for (code, reason, lost) in [(404, "NotFound", 0), (403, "Forbidden", 1)] {
        let server = ApiServer::start(Vec::new());
        server.answer_next(vec![Answer::refusal(code, reason, Value::Null)]);
        let (send_query, queries) = mpsc::channel(1);
        let (send_fact, mut facts) = mpsc::channel(1);
        let query = EditQuery {
            place: Place(1),
            time: Moment(1),
            version: Version(1),
            namespace: "shop".into(),
            config_map: ConfigMapVolume { name: "optional".into(), ..Default::default() },
        };
        send_query.send(query).await.unwrap();
        drop(send_query);
        let losses = Arc::<Losses>::default();
        edits::answer_queries(
            Api::for_test(&server),
            Contents::default(),
            queries,
            send_fact,
            losses.clone(),
        )
        .await;
        assert_eq!(facts.recv().await, Some(Fact::Edited(Place(1), Moment(1), None)));
        assert_eq!(losses.get(Loss::EditLookupFailed), lost);
        assert!(server.requests()[0].line.contains("/namespaces/shop/configmaps/optional"));
    }
}
