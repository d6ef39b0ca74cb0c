//! `kubectl nodescope explain`: tells the story of a pod's or an owner's latest incident.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    fmt, fs, io,
    io::Write as _,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use model::{
    owner_kind,
    resource::{IncidentState, MemoryIncident, STORY_SEPARATOR, Story},
    summary::Summary,
};
use report::{page, story::Report};
use sizing::Container;

use crate::{
    cluster::Cluster,
    incidents, output,
    output::Format,
    summaries::{self, RevisionNumbers},
};

const MAX_SUGGESTIONS: usize = 10;
const MAX_REPLICAS: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// A pod, living or gone, or an owner such as deploy/NAME or sts/NAME.
    #[arg(value_name = "POD|TYPE/NAME")]
    target: String,
    /// The name, if the first argument is only a type.
    name: Option<String>,
    /// Look only at this container.
    #[arg(long, short, value_name = "NAME")]
    container: Option<String>,
    /// Print a page to share, or the event with its advice and the events that led to it.
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Output>,
    /// Also write the incident's heap profile to this file, for `go tool pprof`.
    #[arg(long, value_name = "FILE")]
    pprof: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Html,
    Markdown,
    Json,
    Yaml,
}

struct Target<'a> {
    kind: Option<String>,
    name: &'a str,
}

impl<'a> Target<'a> {
    fn parse(first: &'a str, second: Option<&'a str>) -> Self {
        match second.map(|name| (first, name)).or_else(|| first.split_once('/')) {
            Some((kind, name)) => Self { kind: Some(owner_kind(kind)), name },
            None => Self { kind: None, name: first },
        }
    }

    /// Returns the pod or the owner that this target names in an incident, as `kind/name`.
    fn resolve(&self, incident: &MemoryIncident) -> Option<String> {
        let is = |kind: &str, name: &str| {
            name == self.name
                && self.kind.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(kind))
        };
        if is("pod", &incident.pod) {
            return Some(format!("pod/{}", incident.pod));
        }
        incident
            .owner
            .as_ref()
            .filter(|owner| is(&owner.kind, &owner.name))
            .map(ToString::to_string)
    }
}

impl fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Some(kind) => write!(f, "{kind}/{}", self.name),
            None => f.write_str(self.name),
        }
    }
}

pub async fn run(args: &Args, cluster: &Cluster) -> Result<()> {
    let listed = incidents::list(cluster, Some(&cluster.namespace)).await?;
    let mut all: Vec<_> = listed.into_iter().map(|incident| incident.status).collect();
    all.retain(|incident| args.container.is_none() || incident.container == args.container);
    let target = Target::parse(&args.target, args.name.as_deref());
    let matching = select(&all, &target, &cluster.namespace)?;
    let incident =
        choose(&matching).context("the incident has no story that this plugin can read")?;

    let event = incident.latest().map(|story| &story.event);
    let print_page = async |format| {
        let mut context = remarks(incident);
        context.extend(replicas(incident, &all));
        context.extend(compare(incident, cluster).await);
        io::stdout().write_all(page_of(incident, context, format).as_bytes())
    };
    match args.output {
        Some(Output::Html) => print_page(page::Format::Html).await?,
        Some(Output::Markdown) => print_page(page::Format::Markdown).await?,
        Some(Output::Json) => Format::Json.print(&event)?,
        Some(Output::Yaml) => Format::Yaml.print(&event)?,
        None => {
            output::print_text(&tell(incident, &matching))?;
            output::print_text(&compare(incident, cluster).await.unwrap_or_default())?;
        }
    }
    match &args.pprof {
        Some(path) => write_profile(incident, path, &cluster.namespace),
        None => Ok(()),
    }
}

fn select<'a>(
    all: &'a [MemoryIncident],
    target: &Target,
    namespace: &str,
) -> Result<Vec<&'a MemoryIncident>> {
    let list = |names: BTreeSet<String>| {
        names.into_iter().take(MAX_SUGGESTIONS).collect::<Vec<_>>().join(", ")
    };
    let meanings: BTreeSet<_> =
        all.iter().filter_map(|incident| target.resolve(incident)).collect();
    if meanings.len() > 1 {
        bail!("{target} can mean several workloads; name one of {}", list(meanings));
    }
    if meanings.is_empty() {
        let others = match list(all.iter().map(incidents::owner_of).collect()) {
            others if others.is_empty() => "or of anything else there".into(),
            others => format!("but there are incidents of {others}"),
        };
        bail!("there is no incident of {target} in the namespace {namespace}, {others}");
    }
    Ok(all.iter().filter(|incident| target.resolve(incident).is_some()).collect())
}

/// Returns the latest death or standing warning. A warning that has ended comes only after those.
fn choose<'a>(incidents: &[&'a MemoryIncident]) -> Option<&'a MemoryIncident> {
    let with_story =
        incidents.iter().filter_map(|incident| Some((incident.latest()?.time, *incident)));
    let best =
        with_story.max_by_key(|(time, incident)| (incident.state != IncidentState::Cleared, *time));
    best.map(|(_, incident)| incident)
}

fn tell(incident: &MemoryIncident, matching: &[&MemoryIncident]) -> String {
    let first = incident.latest();
    let stories = [first, incident.standing(), incident.death.as_ref()].into_iter().flatten();
    let mut stories: Vec<_> = stories.map(|story| story.text.as_str()).collect();
    stories.dedup();
    stories.truncate(2);
    let mut lines = remarks(incident);
    if matching.len() > 1 {
        lines.push(
            "Other containers have incidents too; `kubectl nodescope incidents` lists them.".into(),
        );
    }
    lines.push(format!("Node: {}", incident.node));
    format!("{}\n{}\n", stories.join(STORY_SEPARATOR), lines.join("\n"))
}

/// The sentences on what the incident's object knows beyond its story.
fn remarks(incident: &MemoryIncident) -> Vec<String> {
    let mut remarks = Vec::new();
    if incident.state == IncidentState::Cleared {
        remarks.push("The warning has ended, and no death was seen.".into());
    }
    if incident.count > 1 {
        let first = output::age(incident.first_seen);
        remarks.push(format!("This container has died {} times in {first}.", incident.count));
    }
    if let Some(growth) = &incident.growth
        && incident.death.is_none()
        && incident.latest().is_none_or(|story| !story.text.contains("What grew:"))
    {
        remarks.push(format!("What grew: {}.", growth.summary));
    }
    remarks
}

/// One sentence for each of the latest incidents of the same container in the owner's other pods.
fn replicas(incident: &MemoryIncident, all: &[MemoryIncident]) -> Vec<String> {
    let is_replica = |other: &&MemoryIncident| {
        other.owner.is_some()
            && (&other.owner, &other.container) == (&incident.owner, &incident.container)
            && other.pod != incident.pod
    };
    let others = all.iter().filter(is_replica);
    let mut others: Vec<_> = others.filter_map(|other| Some((other, other.latest()?))).collect();
    others.sort_by_key(|(_, story)| Reverse(story.time));
    let describe = |(other, story): &(&MemoryIncident, &Story)| {
        let time = humantime::format_rfc3339_seconds(story.time.into());
        format!("Its replica {} on {}, at {time}: {}.", other.pod, other.node, story.summary)
    };
    let mut lines: Vec<_> = others.iter().take(MAX_REPLICAS).map(describe).collect();
    if others.len() > MAX_REPLICAS {
        lines.push(format!("{} more replicas have incidents.", others.len() - MAX_REPLICAS));
    }
    lines
}

/// The event may be from a newer agent, or may have been too large to store. Its text is always there.
fn page_of(incident: &MemoryIncident, context: Vec<String>, format: page::Format) -> String {
    let stored = incident.latest().cloned().unwrap_or_default();
    let report = Report::from_json(&stored.event);
    match report.as_ref().and_then(Report::story) {
        Some(mut story) => {
            story.context.extend(context);
            format.page(&story)
        }
        None => {
            format.page_of_text(&incident.pod, &format!("{}\n{}", stored.text, context.join("\n")))
        }
    }
}

/// The story holds without the summaries, so a failure to read them costs only this sentence.
async fn compare(incident: &MemoryIncident, cluster: &Cluster) -> Option<String> {
    let revision = incident.latest()?.event["revision"].as_str()?;
    let summaries = summaries::list(cluster, Some(&cluster.namespace)).await.ok()?;
    let containers = Container::all(summaries.iter().filter(|Summary { subject, .. }| {
        subject.owner == incident.owner && subject.container == incident.container
    }));
    let numbers = RevisionNumbers::of(cluster, &incident.owner.as_ref()?.name).await;
    let words = containers.first()?.comparison(revision)?.words(|hash| numbers.name(hash));
    Some(format!("Across the cluster, {words}."))
}

fn write_profile(incident: &MemoryIncident, path: &Path, namespace: &str) -> Result<()> {
    let of_growth = incident.growth.as_ref().map(|growth| &growth.profile);
    let profile = incident.profile.as_ref().or(of_growth).context(
        "the incident has no heap profile; a Go program opts in with the annotation nodescope/heap-profile-port",
    )?;
    let MemoryIncident { node, pod, .. } = incident;
    let data = profile.data.as_ref().with_context(|| {
        format!(
            "the heap profile is too large for the incident's object; in the agent's pod on {node}, \
             run `nodescope profile {namespace}/{pod}`"
        )
    })?;
    let content = BASE64_STANDARD.decode(data).context("the heap profile is damaged")?;
    fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn died(pod: &str, kind: &str, owner: &str, minute: u32) -> MemoryIncident {
        let death = json!({"time": format!("2026-01-01T00:0{minute}:00Z"), "text": pod});
        let status = json!({"pod": pod, "owner": {"kind": kind, "name": owner}, "death": death});
        serde_json::from_value(status).unwrap()
    }

    fn explain(all: &[MemoryIncident], target: &str) -> String {
        match select(all, &Target::parse(target, None), "pay") {
            Ok(matching) => choose(&matching).unwrap().pod.clone(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn an_owner_is_matched_exactly_or_the_candidates_are_listed() {
        let mut all = vec![
            died("api-1", "Deployment", "api", 1),
            died("api-2", "Deployment", "api", 2),
            died("api-worker-1", "Deployment", "api-worker", 3),
        ];
        for (target, pod) in [("api", "api-2"), ("deploy/api", "api-2"), ("po/api-1", "api-1")] {
            assert_eq!(explain(&all, target), pod);
        }
        assert!(explain(&all, "sts/api").ends_with("of deployment/api, deployment/api-worker"));
        all.push(died("api-0", "StatefulSet", "api", 4));
        assert!(explain(&all, "api").ends_with("name one of deployment/api, statefulset/api"));
    }

    #[test]
    fn the_latest_replicas_of_the_same_owner_are_listed_and_the_rest_are_counted() {
        let mut all: Vec<_> = (1..=8)
            .map(|number| died(&format!("api-{number}"), "Deployment", "api", number))
            .collect();
        all.push(died("db-1", "Deployment", "db", 9));
        all.push(MemoryIncident {
            container: Some("proxy".into()),
            ..died("api-9", "Deployment", "api", 9)
        });
        let lines = replicas(&all[7], &all);
        let pods: Vec<_> = lines[..5].iter().map(|line| line.split(' ').nth(2).unwrap()).collect();
        assert_eq!(pods, ["api-7", "api-6", "api-5", "api-4", "api-3"]);
        assert_eq!(lines[5..], ["2 more replicas have incidents."]);
    }

    #[test]
    fn the_objects_of_this_release_and_of_older_and_newer_agents_are_told() {
        let released: serde_json::Value =
            serde_json::from_str(include_str!("../tests/formats/memoryincident-v1.json")).unwrap();
        let text = released["status"]["death"]["text"].as_str().unwrap();
        let older = json!({"death": {"text": text}});
        let mut newer = released["status"].clone();
        newer["state"] = "reborn".into();
        newer["verdict"] = "cosmic_rays".into();
        newer["death"]["mood"] = json!({"is": "new"});
        newer["death"]["event"] = json!({"type": "memory.novelty"});
        for status in [released["status"].clone(), older, newer] {
            let incident: MemoryIncident = serde_json::from_value(status).unwrap();
            assert!(tell(&incident, &[]).starts_with(text));
            let page = page_of(&incident, Vec::new(), page::Format::Html);
            assert!(page.contains("service[2712] kept growing") && page.contains("To buy time"));
            assert_eq!(page.contains("<svg"), incident.verdict.as_deref() == Some("growth"));
        }
    }
}
