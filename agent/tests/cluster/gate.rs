//! Tests of `kubectl nodescope rollout status`. They take long, so they run only on request:
//! `cargo xtask cluster gate::`.

use std::process::{Command, Stdio};

use crate::{harness::*, user::*};

const GOOD_SITE: &str = "server { listen unix:/tmp/socket; }";
/// A server that checks a value some seconds after its start, and has no readiness probe.
const CHECKS_WORKERS: &str = "busybox sleep 4; [ $WORKERS -gt 0 ] || exit 2; echo ok";
/// A server that ends unless viper can parse its file.
const PARSES_AT_START: &str =
    "echo read /etc/app/app.yaml | service | busybox grep ok || exit 1; exec busybox sleep 1d";

/// Describes a pod that runs a script, with a volume at `/etc/app`.
fn mounting(name: &str, volume: Value, script: &str) -> Value {
    let mut pod = pod(name, &[container("app", "256Mi", script)]);
    mount(&mut pod, "/etc/app", volume);
    pod
}

fn of_config_map(name: &str) -> Value {
    json!({"configMap": {"name": name}})
}

/// Waits until each of these Deployments has logged "ok".
fn wait_for_start(names: &[&str]) {
    for name in names {
        kubectl(&format!("rollout status deploy/{name} --timeout 5m"));
        poll_slowly(name, || kubectl(&format!("logs deploy/{name}")).find("ok"));
    }
}

/// Returns the gate's exit status and its output.
fn gate(arguments: &str) -> (i32, String) {
    let arguments = format!("-n shop rollout status {arguments}");
    println!("$ kubectl nodescope {arguments}");
    let gate = plugin(&arguments).spawn().unwrap();
    hurry_kubelet("--all");
    outcome(gate.wait_with_output().unwrap())
}

fn roll_out(config_map: &str, data: &Value, flags: &str) -> (i32, String) {
    kubectl(&format!("patch configmap {config_map} -p '{}'", json!({"data": data})));
    gate(&format!("configmap/{config_map} {flags}"))
}

/// Returns the messages of the Kubernetes Events about the object that has this name.
fn events_about(name: &str) -> String {
    kubectl(&format!(
        "get events --field-selector involvedObject.name={name} -o jsonpath={{..message}}"
    ))
}

/// A loop that runs `command` after each swap of the volume, as a reloading sidecar would.
fn on_each_swap(command: &str) -> String {
    let link = "$(busybox readlink /etc/app/..data)";
    format!(
        "seen={link}; while busybox sleep 1; do now={link}; [ $now = $seen ] || {command}; seen=$now; done"
    )
}

/// A script that runs nginx on `site.conf`, and reloads it after each swap.
fn nginx() -> String {
    format!(
        "busybox mkdir -p /tmp; echo root:x:0:0::/: > /etc/passwd; echo root:x:0: > /etc/group
         echo 'user root; pid /tmp/pid; events {{}} http {{ access_log off; client_body_temp_path /tmp;
             proxy_temp_path /tmp; fastcgi_temp_path /tmp; uwsgi_temp_path /tmp; scgi_temp_path /tmp;
             include /etc/app/site.conf; }}' > /tmp/main
         /nginx -e stderr -c /tmp/main; echo ok; {}",
        on_each_swap("kill -HUP $(busybox cat /tmp/pid)")
    )
}

fn deploy_reloaders() {
    let java = program("JAVA").canonicalize().unwrap();
    let java = format!(
        "(echo; {}) | {} -Xint -XX:+UseSerialGC -cp /classes:/usr/share/java/snakeyaml.jar Reloader /etc/app/app.yaml",
        on_each_swap("echo"),
        java.display()
    );
    let go = service(&["read /etc/app/app.yaml", "watch"]);
    for (name, script) in [("go", go), ("java", java), ("nginx", nginx())] {
        deploy(name, &with_libraries(mounting(name, of_config_map("settings"), &script)));
    }
    wait_for_start(&["go", "java", "nginx"]);
}

/// Runs the manual's script on an edit of a `ConfigMap`. `prelude` can define functions for it.
fn run_documented_pipeline(name: &str, data: &Value, prelude: &str) -> (i32, String) {
    let page = include_str!("../../../docs/config.md");
    let script = page.split("```sh").find(|block| block.starts_with("\nset -eu")).unwrap();
    let script = script.split("```").next().unwrap().replace("settings", name).replace("5m", "70s");
    let manifest = config_map(name, data).to_string();
    let mut pipeline = Command::new("bash");
    pipeline
        .args(["-c", &format!("{prelude}\n{script}")])
        .current_dir(directory(&[(&format!("{name}.yaml"), &manifest)]));
    let mut pipeline = pipeline.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    poll_slowly("the pipeline", || {
        hurry_kubelet("--all");
        pipeline.try_wait().unwrap()
    });
    outcome(pipeline.wait_with_output().unwrap())
}

fn data_of(config_map: &str) -> Value {
    serde_json::from_str(&kubectl(&format!("get configmap {config_map} -o jsonpath={{.data}}")))
        .unwrap()
}

/// Finds the state of the pod whose name starts so, in the gate's table.
fn state_in<'a>(text: &'a str, pod: &str) -> &'a str {
    let row = text.lines().find(|line| line.starts_with(pod)).unwrap();
    row.split_whitespace().nth(1).unwrap()
}

#[test]
fn a_good_edit_passes_and_a_broken_one_fails_in_go_java_and_nginx() {
    cluster();
    apply(&config_map("settings", &json!({"app.yaml": "level: 0", "site.conf": GOOD_SITE})));
    deploy_reloaders();
    poll_slowly("the probes", || {
        shell("kubectl -n nodescope logs ds/nodescope").find("/usr/bin/service")
    });
    let states = |text: &str| ["go-", "java-", "nginx-"].map(|pod| state_in(text, pod).to_owned());

    let good = json!({"app.yaml": "level: 1", "site.conf": format!("{GOOD_SITE} # 1")});
    let (code, text) = roll_out("settings", &good, "--timeout 3m");
    assert_eq!((code, states(&text)), (0, ["parsed", "read", "read"].map(String::from)));
    assert!(text.contains("app.yaml, site.conf") && text.contains("(median)"));
    let statuses = kubectl("get configstatuses --as viewer -o json");
    assert!(
        ["deliverySeconds", "reactionSeconds", "parseSeconds"]
            .iter()
            .all(|name| statuses.contains(name))
    );

    let broken = json!({"app.yaml": "level: [", "site.conf": good["site.conf"]});
    let (code, text) = run_documented_pipeline("settings", &broken, "");
    assert!(
        code == 1 && text.contains("was rejected in") && text.contains("successfully rolled out")
    );
    assert!(text.contains("could not parse the new /etc/app/app.yaml"));
    assert_eq!(data_of("settings"), good);

    let (code, text) = roll_out("settings", &json!({"site.conf": "servr {}"}), "--timeout 3m");
    assert_eq!((code, state_in(&text, "nginx-")), (1, "rejected"));
    assert!(text.contains("unknown directive \"servr\"") && !text.contains("rollout restart"));
    assert!(!kubectl("get configstatuses,events -o json").contains("servr"));
    kubectl("delete deploy go java nginx");
}

#[test]
fn a_pod_that_cannot_take_a_good_edit_leaves_it_undecided_and_in_place() {
    cluster();
    apply(&config_map("flags", &json!({"app.yaml": "0", "other": "0"})));
    let once = "read line < /etc/app/app.yaml; echo ok; busybox sleep 1d; exit";
    let mut environment = pod("env", &[container("app", "32Mi", "echo ok; exec busybox sleep 1d")]);
    let key = json!({"configMapKeyRef": {"name": "flags", "key": "app.yaml"}});
    environment["spec"]["containers"][0]["env"] = json!([{"name": "FLAG", "valueFrom": key}]);
    let deaf = mounting("deaf", of_config_map("flags"), once);
    let mut pinned = deaf.clone();
    pinned["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "v0", "mountPath": "/etc/app/app.yaml", "subPath": "app.yaml"}]);
    for (name, template) in [("env", environment), ("pinned", pinned), ("deaf", deaf)] {
        deploy(name, &template);
    }
    wait_for_start(&["env", "pinned", "deaf"]);
    let states =
        |text: &str| ["env-", "pinned-", "deaf-"].map(|pod| state_in(text, pod).to_owned());

    let (code, text) = roll_out("flags", &json!({"other": "1"}), "--soak 0");
    assert_eq!((code, states(&text)), (0, ["unused"; 3].map(String::from)));

    let edit = json!({"app.yaml": "1", "other": "1"});
    let (code, text) = run_documented_pipeline("flags", &edit, "");
    assert_eq!(
        (code, states(&text)),
        (3, ["needs_restart", "needs_restart", "stale"].map(String::from))
    );
    assert!(text.contains("(env)") && text.contains("has not reloaded /etc/app/app.yaml"));
    assert_eq!(data_of("flags"), edit);

    for command in text.lines().filter(|line| line.starts_with("  kubectl ")) {
        shell(command);
    }
    kubectl("rollout restart deploy/deaf");
    let (code, text) = gate("cm/flags");
    assert_eq!((code, text.matches(" restarted ").count()), (0, 3));
    kubectl("delete deploy env pinned deaf");
    poll_slowly("the objects to go", || {
        kubectl("get configstatuses -o name").is_empty().then_some(())
    });
}

#[test]
fn the_pipeline_does_not_roll_back_over_a_newer_edit() {
    cluster();
    apply(&config_map("raced", &json!({"a": "old"})));
    let newer = json!({"a": "newer"});
    let rejecting_gate = format!(
        "kubectl-nodescope() {{ kubectl -n shop patch configmap raced -p '{}'; return 1; }}",
        json!({"data": newer})
    );
    let (code, _) = run_documented_pipeline("raced", &json!({"a": "broken"}), &rejecting_gate);
    assert_eq!((code, data_of("raced")), (1, newer));
}

#[test]
fn a_server_that_fails_on_a_value_from_its_start_script_has_rejected_the_edit() {
    cluster();
    apply(&config_map("sourced", &json!({"settings.env": "export WORKERS=1"})));
    let server = format!("{CHECKS_WORKERS}; {}", on_each_swap("exit 0"));
    let script = format!(". /etc/app/settings.env; exec busybox sh -c '{server}'");
    deploy("sourced", &mounting("sourced", of_config_map("sourced"), &script));
    wait_for_start(&["sourced"]);

    let (code, text) = roll_out("sourced", &json!({"settings.env": "export WORKERS=eight"}), "");
    assert!(code == 1 && text.contains("eight"));
    let pod = kubectl("get pods -l app=sourced -o jsonpath={..metadata.name}");
    poll_slowly("an Event", || events_about(&pod).find("/etc/app/settings.env"));
    assert_eq!(roll_out("sourced", &json!({"settings.env": "export WORKERS=2"}), "").0, 0);
    kubectl("delete deploy sourced");
}

#[test]
fn a_config_map_with_a_hashed_name_is_followed_through_its_owners_rollout() {
    cluster();
    let release = |name: &str, content: &str, strategy: &str| {
        apply(&config_map(name, &json!({"app.yaml": content})));
        let mut owner =
            deployment("hashed", &mounting("hashed", of_config_map(name), PARSES_AT_START));
        owner["spec"]["replicas"] = 3.into();
        owner["spec"]["minReadySeconds"] = 5.into();
        owner["spec"]["strategy"] = json!({"type": strategy, "rollingUpdate": null});
        apply(&owner);
    };
    release("hashed-2b7g4k9f5c", "level: 0", "RollingUpdate");
    wait_for_start(&["hashed"]);

    release("hashed-8hm6d2t4bc", "level: 1", "RollingUpdate");
    let (code, text) = gate("configmap/hashed-8hm6d2t4bc --soak 0");
    assert_eq!((code, text.matches(" restarted ").count()), (0, 3));
    assert_eq!(
        kubectl("get deploy hashed -o 'jsonpath={.status.replicas} {.status.updatedReplicas}'"),
        "3 3"
    );

    release("hashed-5f9c7g2k6m", "level: [", "Recreate");
    for target in ["configmap/hashed-5f9c7g2k6m", "deploy/hashed"] {
        assert_eq!(gate(target).0, 1);
    }
    kubectl("delete deploy hashed");
}

#[test]
fn a_new_pod_that_crashes_on_its_environment_fails_the_gate_at_once() {
    cluster();
    let release = |workers: &str| {
        apply(&config_map("summed", &json!({"WORKERS": workers})));
        let script = format!("{CHECKS_WORKERS}; exec busybox sleep 1d");
        let mut template = pod("summed", &[container("app", "32Mi", &script)]);
        template["metadata"]["annotations"] = json!({"checksum/config": workers});
        template["spec"]["containers"][0]["envFrom"] =
            json!([{"configMapRef": {"name": "summed"}}]);
        deploy("summed", &template);
    };
    release("1");
    wait_for_start(&["summed"]);
    for (workers, expected) in [("eight", 1), ("2", 0)] {
        release(workers);
        for target in ["configmap/summed", "deploy/summed"] {
            let (code, text) = gate(target);
            assert!(code == expected && !text.contains("rollout restart"), "{target} {workers}");
        }
    }
    kubectl("delete deploy summed");
}

#[test]
fn projected_volumes_and_secrets_are_gated_as_config_maps_are() {
    cluster();
    apply(&config_map("parts", &json!({"app.yaml": "level: 0"})));
    kubectl("create secret generic keys --from-literal 'app.yaml=level: 0'");
    kubectl("create role keys --verb get,list,watch --resource secrets --resource-name keys");
    let token = json!({"serviceAccountToken": {"path": "token"}});
    let script = service(&["read /etc/app/app.yaml", "watch"]);
    for (name, volume) in [
        ("plain", json!({"projected": {"sources": [of_config_map("parts")]}})),
        ("token", json!({"projected": {"sources": [of_config_map("parts"), token]}})),
        ("secret", json!({"secret": {"secretName": "keys"}})),
    ] {
        deploy(name, &mounting(name, volume, &script));
    }
    wait_for_start(&["plain", "token", "secret"]);
    poll_slowly("the probes", || {
        shell("kubectl -n nodescope logs ds/nodescope").find("/usr/bin/service")
    });
    let (code, text) = gate("secret/keys");
    assert!(code == 3 && text.contains("you may not"));
    kubectl("create rolebinding keys --role keys --user viewer");

    for (content, expected) in [("level: 1", 0), ("level: [marker", 1), ("level: 2", 0)] {
        kubectl(&format!(
            "patch secret keys -p '{}'",
            json!({"stringData": {"app.yaml": content}})
        ));
        assert_eq!(
            roll_out("parts", &json!({"app.yaml": content}), "--soak 3s").0,
            expected,
            "{content}"
        );
        let (code, text) = gate("secret/keys --soak 3s --timeout 1m");
        assert!(code == expected && !text.contains("marker"), "{content}");
    }
    let events = kubectl("get events -o json");
    assert!(!events.contains("ConfigMap v0") && !events.contains("Secret v0"));
    assert!(!kubectl("get configstatuses -o json").contains("marker"));
    kubectl("delete deploy plain token secret");
}

#[test]
fn a_log_that_quotes_a_secret_is_left_for_the_user_to_read() {
    cluster();
    kubectl(&format!("create secret generic site --from-literal 'site.conf={GOOD_SITE}'"));
    kubectl("create role site --verb get,list,watch --resource secrets --resource-name site");
    kubectl("create rolebinding site --role site --user viewer");
    let crashes = "busybox grep marker /etc/app/site.conf && exit 1; echo ok";
    let crashes = format!("{crashes}; {}", on_each_swap(&format!("{{ {crashes}; }}")));
    for (name, script) in [("complains", nginx()), ("crashes", crashes)] {
        let volume = json!({"secret": {"secretName": "site"}});
        deploy(name, &with_libraries(mounting(name, volume, &script)));
    }
    wait_for_start(&["complains", "crashes"]);

    kubectl(&format!("patch secret site -p '{}'", json!({"stringData": {"site.conf": "marker;"}})));
    for name in ["complains", "crashes"] {
        let (code, text) = gate(&format!("deploy/{name} --timeout 3m"));
        assert!(code == 1 && !text.contains("marker"));
        let (_, command) = text.split_once("may quote a Secret: ").unwrap();
        assert!(shell(command.split_once(')').unwrap().0).contains("marker"));
    }
    for flags in ["", "-o json"] {
        let (code, text) = gate(&format!("secret/site {flags}"));
        assert!(code == 1 && !text.contains("marker"));
    }
    kubectl("delete deploy complains crashes");
}

#[test]
fn the_documented_job_runs_the_gate_from_the_agents_image() {
    cluster();
    apply(&config_map("hooked", &json!({"app.yaml": "level: 0"})));
    let script = service(&["read /etc/app/app.yaml", "watch"]);
    deploy("hooked", &mounting("hooked", of_config_map("hooked"), &script));
    wait_for_start(&["hooked"]);
    let page = include_str!("../../../docs/config.md");
    let manifest = page.split("```yaml").nth(1).unwrap().split("```").next().unwrap();
    let manifest = directory(&[("job.yaml", &manifest.replace("settings", "hooked"))]);

    for (content, expected) in [("level: 1", "0"), ("level: [", "1")] {
        apply(&config_map("hooked", &json!({"app.yaml": content})));
        kubectl(&format!("apply -f {manifest}"));
        hurry_kubelet("--all");
        let code = poll_slowly("the Job", || {
            Some(kubectl("get pods -l job-name -o jsonpath={..exitCode}"))
                .filter(|code| !code.is_empty())
        });
        println!("{}", kubectl("logs -l job-name --tail 20"));
        assert_eq!(code, expected);
        kubectl("delete jobs --all --cascade=foreground");
    }
    kubectl("delete deploy hooked");
}
