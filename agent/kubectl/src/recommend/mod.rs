//! `kubectl nodescope recommend`: says what request, limit and runtime settings each container needs.

mod patch;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, io, io::Write};

use anyhow::{Result, ensure};
use kube::api::ListParams;
use model::Printable;
use serde_json::Value;
use sizing::{Container, Recommendation, Report};

use crate::{
    cluster::{Cluster, Collection},
    output,
    output::Format,
    summaries,
};

#[derive(clap::Args)]
pub struct Args {
    /// An owner such as deploy/NAME or cronjob/NAME; the default is all of them.
    #[arg(value_name = "TYPE/NAME")]
    target: Option<String>,
    /// The name, if the first argument is only a type.
    name: Option<String>,
    /// Look in every namespace.
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    /// Print JSON or YAML instead of a table, or patches for `kubectl patch` and Kustomize.
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Output>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Json,
    Yaml,
    Patch,
}

pub async fn run(args: &Args, cluster: &Cluster) -> Result<()> {
    let namespace = if args.all_namespaces { None } else { Some(cluster.namespace.as_str()) };
    let summaries = summaries::list(cluster, namespace).await?;
    let mut containers = Container::all(&summaries);
    if let Some(first) = &args.target {
        let target = args.name.as_ref().map_or(first.clone(), |name| format!("{first}/{name}"));
        containers.retain(|container| container.is_named(&target));
        ensure!(
            !containers.is_empty(),
            "no agent has seen {target} running; `kubectl nodescope recommend` lists what they have"
        );
    }
    let report = Report::of(&containers);
    match args.output {
        None => Ok(output::print_text(&report.text(args.all_namespaces))?),
        Some(Output::Json) => Format::Json.print(&report),
        Some(Output::Yaml) => Format::Yaml.print(&report),
        Some(Output::Patch) => print_patches(&report, cluster, namespace).await,
    }
}

async fn print_patches(report: &Report, cluster: &Cluster, namespace: Option<&str>) -> Result<()> {
    let changes: Vec<_> = report.workloads.iter().filter(|one| one.change().is_some()).collect();
    let owner_of =
        |one: &Recommendation| (one.subject.namespace.clone(), one.subject.owner.clone());
    let mut by_kind = BTreeMap::new();
    let mut count = 0;
    for changes in changes.chunk_by(|a, b| owner_of(a) == owner_of(b)) {
        let (Some(own_namespace), Some(owner)) = owner_of(changes[0]) else { continue };
        let Some(collection) = patch::collection(&owner.kind, namespace) else {
            note(&format!(
                "{owner} is left out, because its kind has no template that can be patched"
            ));
            continue;
        };
        if !by_kind.contains_key(&owner.kind) {
            by_kind.insert(owner.kind.clone(), by_name(cluster, &collection).await?);
        }
        // An owner that has been deleted needs no patch.
        let Some(object) = by_kind[&owner.kind].get(&[own_namespace, owner.name]) else { continue };
        let (patch, reasons) = patch::for_owner(&owner.kind, object, changes);
        for reason in reasons {
            note(&reason);
        }
        if let Some(patch) = patch {
            if count > 0 {
                io::stdout().write_all(b"---\n")?;
            }
            count += 1;
            Format::Yaml.print(&patch)?;
        }
    }
    if count == 0 {
        note("there is nothing to patch");
    }
    Ok(())
}

/// Returns the objects by their namespace and name.
async fn by_name(
    cluster: &Cluster,
    collection: &Collection,
) -> Result<BTreeMap<[String; 2], Value>> {
    let (objects, _) = cluster.list::<Value>(collection, ListParams::default()).await?;
    let key = |object: &Value| {
        ["namespace", "name"]
            .map(|field| object["metadata"][field].as_str().unwrap_or_default().into())
    };
    Ok(objects.into_iter().map(|object| (key(&object), object)).collect())
}

fn note(text: &str) {
    eprintln!("note: {}", Printable(text));
}
