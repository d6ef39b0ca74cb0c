//! Tests of the plugin beside kubectl, on an API server without a node. `cargo xtask fleet` runs them.

use std::{
    fs, io,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    process::{Command, Output},
    sync::Once,
    thread,
};

use crate::harness::*;

const SERVER: &str = "https://10.96.0.1";

fn shared(name: &str) -> String {
    program("TEST_CLUSTER").join(name).display().to_string()
}

fn install() {
    static INSTALL: Once = Once::new();
    assert_eq!(program("KUBECONFIG"), program("TEST_CLUSTER").join("kubeconfig"));
    INSTALL.call_once(|| {
        shell(&format!(
            "helm upgrade --install nodescope {CHART} -n nodescope --create-namespace --set viewerGroups={{on-call}}
             kubectl wait --for condition=established crd --all
             kubectl create namespace desk; kubectl -n desk create serviceaccount oidc
             kubectl -n desk create rolebinding oidc --clusterrole nodescope-view --serviceaccount desk:oidc"
        ));
    });
}

/// Writes a kubeconfig, and returns its path. `cluster` changes the test cluster's own fields.
fn kubeconfig(cluster: &Value, user: &Value) -> String {
    let mut fields = json!({"server": SERVER, "certificate-authority": shared("ca.crt")});
    fields.as_object_mut().unwrap().extend(cluster.as_object().unwrap().clone());
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "own",
        "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own", "namespace": "desk"}}],
        "clusters": [{"name": "own", "cluster": fields}],
        "users": [{"name": "own", "user": user}],
    });
    file(&config.to_string())
}

fn file(content: &str) -> String {
    directory(&[("file", content)]) + "/file"
}

fn run(command: &str, kubeconfigs: &str, flags: &str) -> Output {
    let mut kubectl = Command::new("kubectl");
    kubectl.args(command.split(' ')).args(flags.split_whitespace());
    kubectl.env("KUBECONFIG", kubeconfigs).env("HOME", directory(&[])).output().unwrap()
}

#[track_caller]
fn assert_both(succeed: bool, kubeconfigs: &str, flags: &str) {
    for command in ["nodescope incidents", "get memoryincidents"] {
        let Output { status, stderr, .. } = run(command, kubeconfigs, flags);
        let said = String::from_utf8_lossy(&stderr);
        assert_eq!(status.code(), Some((!succeed).into()), "{command} {flags}: {said}");
    }
}

/// Serves each connection on the loopback interface, given the first line of its request.
fn serve(answer: impl Fn(&str, TcpStream) + Clone + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let answer = answer.clone();
            thread::spawn(move || answer(&head[0], socket));
        }
    });
    url
}

#[test]
fn the_plugin_chooses_its_cluster_and_user_as_kubectl_does() {
    install();
    let token = fs::read_to_string(shared("token")).unwrap();
    let good = kubeconfig(&json!({}), &json!({"token": token}));
    let wrong_user = kubeconfig(&json!({}), &json!({"token": "wrong"}));
    let wrong_server =
        kubeconfig(&json!({"server": "https://127.0.0.1:1"}), &json!({"token": token}));
    let empty_fields = json!({"token": token, "client-key": "", "client-certificate-data": ""});
    let authority = shared("ca.crt");
    for (succeed, kubeconfigs, flags) in [
        (true, format!("/missing:{good}"), String::new()),
        (true, format!("{}:{good}", file("current-context: \"\"\n")), String::new()),
        (true, format!("{}:{good}", file("")), "--request-timeout 30".into()),
        (true, kubeconfig(&json!({"proxy-url": ""}), &empty_fields), String::new()),
        (
            true,
            kubeconfig(&json!({}), &json!({"tokenFile": file(&format!("{token}\n"))})),
            String::new(),
        ),
        (true, wrong_user.clone(), format!("--token {token}")),
        (true, wrong_server.clone(), format!("-s {SERVER} --request-timeout=0")),
        (true, format!("{wrong_server}:{}", shared("kubeconfig")), "--cluster test".into()),
        (true, format!("{wrong_user}:{}", shared("kubeconfig")), "--user admin".into()),
        (
            true,
            "/missing".into(),
            format!("-s {SERVER} --token {token} --certificate-authority {authority}"),
        ),
        (
            true,
            "/missing".into(),
            format!("-s {SERVER} --token {token} --insecure-skip-tls-verify"),
        ),
        (true, good.clone(), "--as someone --as-group on-call -o yaml".into()),
        (false, good.clone(), "--as someone".into()),
        (false, good.clone(), "--context missing".into()),
        (false, good.clone(), "--user missing".into()),
        (false, good.clone(), "--kubeconfig /missing".into()),
        (false, good.clone(), "--server 10.96.0.1:443".into()),
        (false, good.clone(), "--tls-server-name wrong.test".into()),
        (false, format!("{}:{good}", file("clusters: [")), String::new()),
        (false, wrong_user, String::new()),
        (false, "/missing".into(), format!("-s {SERVER} --token {token}")),
    ] {
        assert_both(succeed, &kubeconfigs, &flags);
    }
    assert_eq!(run("nodescope incidents -o yaml", &good, "").stdout, b"items: []\n");
    let refusal = run("nodescope incidents --as someone", &good, "").stderr;
    assert!(String::from_utf8(refusal).unwrap().contains("`nodescope-view`"));
}

#[test]
fn a_broken_kubeconfig_in_a_pod_does_not_lead_to_the_pods_own_cluster() {
    install();
    let account = "/var/run/secrets/kubernetes.io/serviceaccount";
    let status_with = |kubeconfig: &str| {
        let script = format!(
            "mount -t tmpfs tmpfs /var/run; mkdir -p {account}; printf desk > {account}/namespace
             cp {} {} {account}; exec kubectl nodescope incidents",
            shared("token"),
            shared("ca.crt")
        );
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", &script]).env("KUBECONFIG", kubeconfig);
        command
            .envs([("KUBERNETES_SERVICE_HOST", "10.96.0.1"), ("KUBERNETES_SERVICE_PORT", "443")]);
        command.status().unwrap().code()
    };
    assert_eq!(status_with("/missing"), Some(0));
    for broken in [
        file("clusters: ["),
        file("current-context: missing"),
        kubeconfig(&json!({"server": ""}), &json!({})),
    ] {
        assert_eq!(status_with(&broken), Some(1));
    }
}

#[test]
fn the_plugin_accepts_the_certificates_and_proxies_that_kubectl_accepts() {
    install();
    let top = directory(&[]);
    shell(&format!(
        "cd {top}; openssl req -new -newkey rsa:2048 -nodes -subj /CN=own/O=on-call -keyout own.key -out own.csr 2>&-
         openssl x509 -req -in own.csr -CA {} -CAkey {} -out own.crt 2>&-
         openssl x509 -in own.crt -text | grep -q 'Version: 1'",
        shared("ca.crt"),
        shared("ca.key")
    ));
    let version_1 = json!({"client-certificate": format!("{top}/own.crt"), "client-key": format!("{top}/own.key")});
    let own_authority =
        json!({"certificate-authority": shared("own.crt"), "tls-server-name": "own.test"});
    let proxy = serve(|line, mut client| {
        assert!(line.starts_with("CONNECT 10.96.0.1:443 "));
        let mut server = TcpStream::connect("10.96.0.1:443").unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
        thread::spawn(move || io::copy(&mut from, &mut to));
        let _ = io::copy(&mut server, &mut client);
    });
    for (succeed, cluster) in [
        (true, json!({})),
        (true, own_authority),
        (true, json!({"proxy-url": proxy})),
        (false, json!({"proxy-url": "http://127.0.0.1:1"})),
        (false, json!({"certificate-authority": shared("own.crt")})),
    ] {
        assert_both(succeed, &kubeconfig(&cluster, &version_1), "");
    }
}

#[test]
fn a_helper_runs_once_and_an_expired_oidc_token_is_renewed() {
    const VERSION: &str = "client.authentication.k8s.io/v1";
    install();
    let token = shell("kubectl -n desk create token oidc").trim().to_owned();
    let credential =
        json!({"apiVersion": VERSION, "kind": "ExecCredential", "status": {"token": token}});
    let runs = file("");
    let script = format!("echo >> {runs}; echo '{credential}'");
    let helper = json!({"apiVersion": VERSION, "command": "sh", "args": ["-c", script], "interactiveMode": "Never"});
    assert_both(true, &kubeconfig(&json!({}), &json!({"exec": helper})), "");
    assert_eq!(fs::read_to_string(runs).unwrap().lines().count(), 2);

    let issuer = serve(move |_, mut client| {
        let endpoint = format!("http://{}/token", client.local_addr().unwrap());
        let body = json!({"token_endpoint": endpoint, "access_token": "unused", "refresh_token": "second", "id_token": token}).to_string();
        let head = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: application/json";
        write!(client, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        let _ = io::copy(&mut client, &mut io::sink());
    });
    let expired = "e30.eyJleHAiOjF9.e30";
    let settings = json!({"idp-issuer-url": issuer, "client-id": "own", "id-token": expired, "refresh-token": "first"});
    let path =
        kubeconfig(&json!({}), &json!({"auth-provider": {"name": "oidc", "config": settings}}));
    assert_both(true, &path, "");
    assert!(fs::read_to_string(path).unwrap().contains("second"));
}

#[test]
fn a_gate_dates_an_empty_config_map_and_notices_the_removal_of_a_key() {
    install();
    let desk = |arguments: &str| shell(&format!("kubectl -n desk {arguments}"));
    let state_of = |name: &str| {
        let result = shell(&format!(
            "kubectl nodescope -n desk rollout status cm/{name} --watch=false -o json || true"
        ));
        serde_json::from_str::<Value>(&result).unwrap()["pods"][0]["state"].clone()
    };
    for (name, data) in [("empty", ""), ("pair", "--from-literal a=1 --from-literal b=2")] {
        desk(&format!("create configmap {name} {data}"));
        let container =
            json!({"name": "app", "image": "app", "envFrom": [{"configMapRef": {"name": name}}]});
        let spec = json!({"spec": {"serviceAccountName": "oidc", "containers": [container]}});
        desk(&format!("run {name} --image app --overrides '{spec}'"));
        let running = json!({"running": {"startedAt": shell("date -u +%FT%TZ").trim()}});
        let status = json!({"status": {"containerStatuses": [{"name": "app", "ready": true, "state": running}]}});
        desk(&format!("patch pod {name} --subresource status -p '{status}'"));
        desk(&format!("label configmap {name} team=desk"));
        assert_eq!(state_of(name), "restarted", "{name}");
    }
    desk(r#"patch configmap pair -p '{"data": {"b": null}}'"#);
    desk("label configmap pair tier=front");
    assert_eq!(state_of("pair"), "unknown");
}

#[test]
fn a_viewer_gets_the_page_of_a_released_incident_whose_pod_and_node_have_gone() {
    install();
    let released = include_str!("../../kubectl/tests/formats/memoryincident-v1.json");
    let status = &released.parse::<Value>().unwrap()["status"];
    let object = json!({"apiVersion": "agent.nodescope/v1", "kind": "MemoryIncident", "metadata": {"name": "gone"}, "status": status});
    shell(&format!(
        "kubectl -n desk create -f {}; kubectl -n desk create rolebinding viewer --clusterrole view --user viewer",
        file(&object.to_string())
    ));
    let pod = status["pod"].as_str().unwrap();
    assert_eq!(shell(&format!("kubectl -n desk get node/node pod/{pod} --ignore-not-found")), "");

    // Kubernetes takes a moment to add the chart's role to `view`.
    let explain = |format| {
        format!("kubectl nodescope -n desk --as viewer explain deploy/api -o {format} || true")
    };
    let html =
        poll_slowly("the page", || Some(shell(&explain("html"))).filter(|page| !page.is_empty()));
    assert!(html.starts_with("<!doctype html>") && html.contains("<svg"), "{html}");
    for page in [html, shell(&explain("markdown"))] {
        assert!(page.contains("kept growing") && page.contains("To buy time"), "{page}");
    }
    shell("kubectl -n desk delete memoryincident gone");
}
