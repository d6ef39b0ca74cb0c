//! Turns the advice to raise a limit into something to paste.

use model::{
    Event,
    advice::{Advice, LimitField, RaiseLimit},
    cgroup_name,
};
use serde::{Deserialize, Serialize};

/// The owners whose pod template `kubectl set resources` can change.
const EDITABLE_OWNERS: [&str; 4] = ["CronJob", "DaemonSet", "Deployment", "StatefulSet"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Patch {
    /// The index of the advice that it carries out.
    pub advice: usize,
    /// A shell command, or else a part of the pod's `spec` in YAML.
    pub text: String,
}

impl Patch {
    pub fn among(advice: &[Advice], event: &Event) -> Option<Self> {
        advice.iter().enumerate().find_map(|(index, advice)| {
            let Advice::RaiseLimit(raise) = advice else { return None };
            Some(Self { advice: index, text: text(raise, event)? })
        })
    }
}

fn text(raise: &RaiseLimit, event: &Event) -> Option<String> {
    let mib = raise.to.0.div_ceil(1 << 20);
    match &raise.field {
        Some(LimitField::Container { name }) => for_container(plain(name)?, raise, mib, event),
        Some(LimitField::Pod) => Some(format!("resources:\n  limits:\n    memory: {mib}Mi")),
        // The advice's own sentence says which of several fields may have to change.
        Some(_) => None,
        None => {
            let unit = plain(cgroup_name::leaf(&raise.cgroup))?;
            let is_service =
                raise.cgroup.starts_with("/system.slice/") && unit.ends_with(".service");
            is_service.then(|| format!("sudo systemctl set-property {unit} MemoryMax={mib}M"))
        }
    }
}

fn for_container(name: &str, raise: &RaiseLimit, mib: u64, event: &Event) -> Option<String> {
    // A pod whose request equals its limit would otherwise leave the class Guaranteed.
    let request = event.body.situation()?.timeline.and_then(|timeline| timeline.request_bytes);
    let fields =
        if request == Some(raise.from) { &["limits", "requests"][..] } else { &["limits"] };

    let Some(owner) = event.owner.as_ref().filter(|owner| EDITABLE_OWNERS.contains(&&*owner.kind))
    else {
        let sizes = fields.iter().map(|field| format!("\n      {field}:\n        memory: {mib}Mi"));
        return Some(format!(
            "containers:\n  - name: {name}\n    resources:{}",
            sizes.collect::<String>()
        ));
    };
    let (namespace, kind) = (plain(&event.names.as_ref()?.namespace)?, owner.kind.to_lowercase());
    let flags: Vec<_> = fields.iter().map(|field| format!("--{field}=memory={mib}Mi")).collect();
    Some(format!(
        "kubectl -n {namespace} set resources {kind}/{} -c {name} {}",
        plain(&owner.name)?,
        flags.join(" ")
    ))
}

/// A workload can choose its name, and a user pastes the patch into a shell. So a name that could mean
/// anything there gets no patch.
fn plain(name: &str) -> Option<&str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte);
    (name.bytes().all(is_plain) && name.starts_with(char::is_alphanumeric)).then_some(name)
}
