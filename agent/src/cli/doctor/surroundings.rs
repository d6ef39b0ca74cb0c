//! The checks on what the agent talks to: kubelet's directories, the API, the collector and the disk.

use std::{collections::BTreeSet, path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use kube::api::ListParams;
use model::{
    Fact,
    cgroup_name::{leaf, pod_uid},
};
use rustix::fs::Access;
use serde::de::IgnoredAny;
use tokio::time::timeout;

use super::{
    Check,
    Verdict::{Fail, Ok as Good, Skip, Warn},
};
use crate::{
    cli::cluster,
    linux::cgroup::{Mounts, Tree},
    sink::otlp,
    source::kubernetes::LogDirectories,
};

const API_TIMEOUT: Duration = Duration::from_secs(15);

pub fn pod_names(mounts: Mounts, logs: &Path) -> Check {
    const NAME: &str = "pod_names";
    let (mut pods, mut named) = (BTreeSet::new(), BTreeSet::new());
    let cgroups = Tree::new(mounts, vec!["/".into()], Arc::default()).scan();
    let mut has_containers = false;
    for fact in cgroups.into_iter().chain(LogDirectories::new(logs).catch_up()) {
        match fact {
            Fact::CgroupFound(found) => pods.extend(pod_uid(leaf(&found.path))),
            Fact::PodNamed(uid, _) => _ = named.insert(uid),
            _ => has_containers = true,
        }
    }
    let (all, known) = (pods.len(), pods.intersection(&named).count());
    let detail = format!("{known} of {all} pods are named in {}", logs.display());
    let fix = "give --kubelet-logs the readable directory that has kubelet's pods/ and containers/";
    match known {
        _ if all == 0 => Skip.on(NAME, "there are no pods, so workloads go by their cgroups"),
        0 => Fail.on(NAME, detail).fix(fix),
        _ if !has_containers => Warn.on(NAME, detail + ", and no container is").fix(fix),
        _ if known < all => {
            Warn.on(NAME, detail).fix("try again, since a pod that is starting has no name yet")
        }
        _ => Good.on(NAME, detail),
    }
}

pub async fn api(flags: &cluster::Flags) -> Check {
    const NAME: &str = "kubernetes_api";
    if !flags.kube_api {
        return Skip.on(NAME, "not asked for with --kube-api");
    }
    let list = async {
        let api = flags.api()?;
        let one_pod = ListParams::default().fields(&api.own_pods_selector()).limit(1);
        timeout(API_TIMEOUT, api.list::<IgnoredAny>("pods", &one_pod)).await.context("no answer")?
    };
    match list.await {
        Ok(_) => Good.on(NAME, "it lists this node's pods"),
        Err(error) => Fail
            .on(NAME, format!("{error:#}"))
            .fix("check --kube-credentials, the service account's role, and any network policy"),
    }
}

pub async fn collector(options: Option<otlp::Options>) -> Check {
    const NAME: &str = "collector";
    let Some(options) = options else { return Skip.on(NAME, "none is named with --otlp-endpoint") };
    match otlp::check_collector(&options).await {
        Ok(()) => {
            Good.on(NAME, format!("{} takes OTLP over {}", options.endpoint, options.protocol))
        }
        Err(problem) => Check::of_problem(Fail, NAME, &problem),
    }
}

pub fn journal(directory: &Path) -> Check {
    const NAME: &str = "journal";
    let nearest =
        directory.ancestors().find(|directory| directory.exists()).unwrap_or(Path::new("."));
    // The dot makes a plain file fail too.
    let room = rustix::fs::access(nearest.join("."), Access::WRITE_OK)
        .and_then(|()| rustix::fs::statvfs(nearest));
    let problem = match room {
        Ok(disk) if disk.f_bfree > 0 => {
            return Good.on(NAME, format!("{} can be written", directory.display()));
        }
        Ok(_) => "the disk is full".into(),
        Err(error) => error.to_string(),
    };
    Warn.on(NAME, format!("{}: {problem}, so kills cannot be explained", directory.display()))
        .fix("give --state-dir a directory that nodescope can write to")
}
