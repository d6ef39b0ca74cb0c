//! Tests of many writers on a real API server. `cargo xtask fleet` starts one, and runs them.
//!
//! Each simulated agent is the real sink, with its own connection and a token for its own node. Only
//! what the engine would tell it is made up.

use std::{
    fs,
    path::Path,
    process::Command,
    time::{Duration, SystemTime},
};

use futures_util::{StreamExt, stream};
use hyper_util::client::proxy::matcher::Matcher;
use kube::api::ListParams;
use model::{
    Names,
    delivery::{Evidence, Use},
    resource::{Kind, content_version, file_digest, label},
};
use tokio::time::sleep;

use super::{tests::delivery, *};
use crate::{common::*, net::kubernetes::ApiError};

const NODES: usize = 500;
const PODS: usize = 5000;
/// How many requests the test itself has under way.
const PARALLEL: usize = 32;

fn client(token: &str, node: &str) -> Api {
    let authority = fs::read_to_string(program("TEST_CLUSTER").join("ca.crt")).unwrap();
    let credentials = directory(&[("ca.crt", &authority), ("token", token)]);
    let server = "https://10.96.0.1".parse().unwrap();
    Api::new(server, &Matcher::builder().build(), Path::new(&credentials), node.into()).unwrap()
}

/// Installs the chart, and returns the administrator's client.
fn install() -> Api {
    assert_eq!(program("KUBECONFIG"), program("TEST_CLUSTER").join("kubeconfig"));
    shell(concat!(
        "helm upgrade --install nodescope -n nodescope --create-namespace ",
        env!("CARGO_MANIFEST_DIR"),
        "/../deploy/chart
         kubectl wait --for condition=established crd --all"
    ));
    let tokens = fs::read_to_string(program("TEST_CLUSTER").join("tokens")).unwrap();
    client(tokens.split(',').next().unwrap(), "")
}

/// Adds a node, and returns the client of its agent.
async fn add_node(admin: &Api, name: &str) -> Api {
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    admin.create("nodes", &json!({"metadata": {"name": name}, "status": ready})).await.unwrap();
    let request =
        json!({"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Node", "name": name}}});
    let tokens = "namespaces/nodescope/serviceaccounts/nodescope/token";
    let answer: Value = admin.create_and_read(tokens, &request).await.unwrap();
    client(answer["status"]["token"].as_str().unwrap(), name)
}

/// Adds a running pod that mounts the `ConfigMap`, and returns its uid.
async fn add_pod(admin: &Api, index: usize) -> String {
    let (pods, name) = ("namespaces/shop/pods", format!("web-{index}"));
    let mounts = json!([{"name": "conf", "mountPath": "/etc/app"}]);
    let spec = json!({
        "nodeName": format!("node-{}", index % NODES),
        "containers": [{"name": "app", "image": "app", "volumeMounts": mounts}],
        "volumes": [{"name": "conf", "configMap": {"name": "settings"}}],
    });
    let pod = json!({"metadata": {"name": name}, "spec": spec});
    let mut pod: Value = admin.create_and_read(pods, &pod).await.unwrap();
    let running = json!({"running": {"startedAt": "2020-01-01T00:00:00Z"}});
    let status = json!({"name": "app", "ready": true, "state": running});
    pod["status"] = json!({"phase": "Running", "containerStatuses": [status]});
    admin.replace(&format!("{pods}/{name}"), "status", &pod).await.unwrap();
    pod["metadata"]["uid"].as_str().unwrap().into()
}

/// How many requests with these verbs the API server has had for `ConfigStatus` objects.
fn requests(verbs: &[&str]) -> usize {
    requests_for(Kind::CONFIG_STATUS, verbs)
}

fn requests_for(kind: Kind, verbs: &[&str]) -> usize {
    let metrics = shell("kubectl get --raw /metrics");
    let own = metrics.lines().filter(|line| {
        line.starts_with("apiserver_request_total{")
            && line.contains(&format!(r#"resource="{}""#, kind.plural))
            && verbs.iter().any(|verb| line.contains(&format!(r#"verb="{verb}""#)))
    });
    own.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
}

/// Tells each pod's agent the same, and waits until all is written.
async fn report(
    agents: &[Resources],
    uids: &[String],
    version: u64,
    evidence: fn(Use) -> Evidence,
) {
    for (index, uid) in uids.iter().enumerate() {
        agents[index % NODES].deliver(vec![delivery(
            &format!("web-{index}"),
            uid,
            version,
            evidence,
        )]);
    }
    while agents.iter().any(|agent| lock(&agent.shared.waiting).statuses.next().is_some()) {
        sleep(Duration::from_millis(200)).await;
    }
}

fn rollout_status(flags: &str) -> (bool, Value) {
    let mut command = Command::new("kubectl");
    command.args(
        format!("nodescope -n shop rollout status cm/settings -o json {flags}").split_whitespace(),
    );
    let output = command.output().unwrap();
    (output.status.success(), serde_json::from_slice(&output.stdout).unwrap())
}

#[tokio::test]
#[ignore = "it needs the API server of `cargo xtask fleet`"]
async fn one_edit_takes_at_most_two_writes_for_each_of_5000_pods() {
    let admin = &install();
    shell(
        "kubectl create namespace shop; kubectl -n shop create configmap settings --from-literal app.yaml=1",
    );
    let nodes =
        stream::iter(0..NODES).map(async |index| add_node(admin, &format!("node-{index}")).await);
    let nodes: Vec<_> = nodes.buffered(PARALLEL).collect().await;
    let uids: Vec<_> =
        stream::iter(0..PODS).map(|index| add_pod(admin, index)).buffered(PARALLEL).collect().await;
    let start = |api: &Api| {
        let versions = |_, Version(text)| {
            let version =
                content_version([("app.yaml", file_digest(format!("{text}").as_bytes()))]);
            model::delivery::Digests { version: Some(version), ..Default::default() }
        };
        Resources::start(api.clone(), Box::new(versions), engine::advise, None, Arc::default()).0
    };
    let agents: Vec<_> = nodes.iter().map(start).collect();
    report(&agents, &uids, 1, Evidence::Read).await;

    // In the worst case, every pod is slow enough for its `pending` state to be written.
    shell(r#"kubectl -n shop patch configmap settings -p '{"data": {"app.yaml": "2"}}'"#);
    let (reads_before, writes_before) = (requests(&["GET"]), requests(&["POST", "PUT"]));
    let began = Instant::now();
    report(&agents, &uids, 2, Evidence::Behind).await;
    assert!(!rollout_status("--watch=false").0);
    report(&agents, &uids, 2, Evidence::JustRead).await;
    let reloaded = Instant::now();
    report(&agents, &uids, 2, Evidence::Read).await;
    let (whole_time, last_round) = (began.elapsed(), reloaded.elapsed());
    let writes = requests(&["POST", "PUT"]) - writes_before;
    let reads = requests(&["GET"]) - reads_before;
    println!(
        "{writes} writes and {reads} reads in {whole_time:.0?}; the last {PODS} took {last_round:.0?}"
    );
    assert!(writes <= 2 * PODS);

    let asked = Instant::now();
    let (is_success, result) = rollout_status("--soak 0");
    println!("rollout status took {:.1?}", asked.elapsed());
    assert_eq!((is_success, result["pods"].as_array().unwrap().len()), (true, PODS));
    let object =
        shell("kubectl get --raw /apis/agent.nodescope/v1/namespaces/shop/configstatuses/web-0");
    println!("one object has {} bytes", object.len());

    let writes_before = requests(&["POST", "PUT"]);
    let restarted: Vec<_> = nodes.iter().map(start).collect();
    report(&restarted, &uids[..NODES], 2, Evidence::Read).await;
    assert_eq!(requests(&["POST", "PUT"]), writes_before);
    time_deletes(admin, &nodes[0]).await;
}

/// Each pod of a node is in another namespace, which takes the most objects. `FLEET_SUMMARIES` sets their number.
#[tokio::test]
#[ignore = "it needs the API server of `cargo xtask fleet`"]
async fn the_summaries_of_5000_steady_pods_are_written_once_and_read_at_once() {
    let pods = std::env::var("FLEET_SUMMARIES").map_or(PODS, |count| count.parse().unwrap());
    let namespaces = pods / NODES;
    let admin = &install();
    for number in 0..namespaces {
        shell(&format!("kubectl create namespace team-{number}"));
    }
    let nodes =
        stream::iter(0..NODES).map(async |index| add_node(admin, &format!("sized-{index}")).await);
    let nodes: Vec<_> = nodes.buffered(PARALLEL).collect().await;
    let start = |api: &Api| {
        let versions = Box::new(|_, _| model::delivery::Digests::default());
        Resources::start(api.clone(), versions, engine::advise, None, Arc::default()).0
    };
    let mut agents: Vec<_> = nodes.iter().map(start).collect();
    let is_due = |agent: &Resources| {
        lock(&agent.shared.waiting)
            .summaries
            .next()
            .is_some_and(|(due, _)| due <= agent.shared.now())
    };
    let mut writes = Vec::new();
    for round in 0..3 {
        for (index, agent) in agents.iter_mut().enumerate() {
            let (owner, now) = (format!("web-{}", index % 100), SystemTime::now().into());
            let of = |number| summaries::tests::steady(&format!("team-{number}"), &owner, now);
            agent
                .summarize(Moment(0) + FULL_INTERVAL * round, || (0..namespaces).map(of).collect());
        }
        while agents.iter().any(is_due) {
            sleep(Duration::from_millis(200)).await;
        }
        writes.push(requests_for(Kind::MEMORY_SUMMARY, &["POST", "PUT"]));
    }
    assert_eq!(writes, [pods; 3]);

    for (command, list) in [("top", "items"), ("recommend", "workloads")] {
        let asked = Instant::now();
        let answer = shell(&format!("kubectl nodescope {command} -A -o json"));
        println!("{command} -A took {:.1?}", asked.elapsed());
        let rows: Value = answer.parse().unwrap();
        let rows = rows[list].as_array().unwrap();
        assert!(rows.len() == 100 * namespaces && rows.iter().all(|row| row["pods"] == 5));
    }
    // No client can be faster than the server sends the objects.
    let asked = Instant::now();
    shell(&format!("kubectl get --raw {} > /dev/null", Kind::MEMORY_SUMMARY.path(None)));
    println!("only fetching the objects took {:.1?}", asked.elapsed());
    let path = Kind::MEMORY_SUMMARY.path(Some("team-0"));
    println!("one object has {} bytes", shell(&format!("kubectl get --raw {path}/sized-0")).len());

    // Only the object of a node that has gone can be pruned by another.
    drop(agents);
    shell(&format!(
        "kubectl -n team-0 label memorysummaries sized-1 sized-2 --overwrite {}=1",
        label::DAY
    ));
    shell("kubectl delete node sized-1");
    let expired = || shell(&format!("kubectl get memorysummaries -A -o name -l {}=1", label::DAY));
    while expired().lines().count() == 2 {
        pruning::delete_expired_summaries(&nodes[0]).await.unwrap();
    }
    assert!(expired().trim().ends_with("/sized-2"));
}

/// Prints what the policy on deletes costs, because it is checked once for each node.
async fn time_deletes(admin: &Api, agent: &Api) {
    const ROUNDS: u32 = 20;
    shell("kubectl get namespace bank || kubectl create namespace bank");
    for (caller, api) in [("an administrator", admin), ("an agent", agent)] {
        let mut total = Duration::ZERO;
        for _ in 0..ROUNDS {
            add_incident(agent, "timed", Duration::ZERO).await.unwrap();
            let collection = Kind::MEMORY_INCIDENT.path(Some("bank"));
            let listed: Value = admin.list(&collection, &ListParams::default()).await.unwrap();
            let items = listed["items"].as_array().unwrap().iter();
            let mut names = items.map(|item| {
                ["name", "resourceVersion"].map(|field| item["metadata"][field].as_str().unwrap())
            });
            let [name, version] = names.find(|[name, _]| name.starts_with("timed")).unwrap();
            let began = Instant::now();
            api.delete(&collection, name, version).await.unwrap();
            total += began.elapsed();
        }
        println!("with {NODES} nodes, a delete by {caller} takes {:.0?}", total / ROUNDS);
    }
}

async fn add_incident(api: &Api, pod: &str, age: Duration) -> anyhow::Result<()> {
    let mut examples = model::event::examples().into_iter();
    let mut kill = examples.find(|event| event.body.name() == "oom.kill").unwrap();
    kill.names = Some(Names { namespace: "bank".into(), pod: pod.into(), container: None });
    kill.time = (SystemTime::now() - age).into();
    let mut incidents = Incidents::default();
    incidents.note(&kill, Moment(0));
    story::write(
        api,
        &incidents.news_of(incidents.next().unwrap().1).unwrap(),
        engine::advise,
        None,
    )
    .await
}

fn incidents_of(node: &str) -> usize {
    shell(&format!("kubectl -n bank get memoryincidents -o name -l {}={node}", label::NODE))
        .lines()
        .count()
}

#[tokio::test]
#[ignore = "it needs the API server of `cargo xtask fleet`"]
async fn an_agent_keeps_to_its_own_node_and_prunes_what_a_gone_node_has_left() {
    const DAY: Duration = Duration::from_hours(24);
    let admin = &install();
    shell("kubectl create namespace bank");
    let (one, other) = (add_node(admin, "one").await, add_node(admin, "other").await);
    let is_forbidden = |result: anyhow::Result<()>| {
        result.is_err_and(|error| ApiError::status(&error).is_some_and(|status| status.code == 403))
    };

    // The policy takes a moment to come into force.
    let mut impostor = one.clone();
    impostor.node = "other".into();
    while !is_forbidden(add_incident(&impostor, &unique("forged"), Duration::ZERO).await) {
        sleep(Duration::from_millis(200)).await;
    }
    shell("kubectl -n bank delete memoryincidents --all");
    add_incident(&other, "recent", DAY).await.unwrap();
    add_incident(&other, "expired", 9 * DAY).await.unwrap();
    assert!(is_forbidden(add_incident(&one, "recent", Duration::ZERO).await));
    pruning::tidy(&one).await.unwrap();
    assert_eq!(incidents_of("other"), 2);

    // An orphan of another node gives way, and an object with an owner does not.
    let statuses = Kind::CONFIG_STATUS.path(Some("bank"));
    let status = |node: &str| json!({"node": node, "podUid": "uid", "state": "read"});
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": "bank", "uid": shell("kubectl get namespace bank -o jsonpath={.metadata.uid}")});
    for (name, owners, is_kept) in [("orphan", json!([]), false), ("owned", json!([owner]), true)] {
        let metadata = json!({"name": name, "ownerReferences": owners});
        let object = json!({"apiVersion": "agent.nodescope/v1", "kind": "ConfigStatus", "metadata": metadata, "status": status("other")});
        let mut object: Value = other.create_and_read(&statuses, &object).await.unwrap();
        object["status"] = status("one");
        assert_eq!(is_forbidden(one.replace(&statuses, name, &object).await), is_kept);
    }

    shell("kubectl delete node other");
    while incidents_of("other") == 2 {
        pruning::tidy(&one).await.unwrap();
    }
    assert!(shell("kubectl nodescope -n bank explain recent").contains("the kernel killed"));

    for index in 0..105 {
        add_incident(&one, &format!("pod-{index}"), Duration::ZERO).await.unwrap();
    }
    assert_eq!([incidents_of("one"), incidents_of("other")], [100, 0]);
    let oldest = one.get::<Value>(&Kind::MEMORY_INCIDENT.path(Some("bank")), "pod-4-uid").await;
    assert!(oldest.is_err());
}
