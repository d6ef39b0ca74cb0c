//! The names that kubelet has given out, and so which workload a cgroup belongs to.

use std::{collections::BTreeSet, time::Duration};

use model::{
    FairMap, Holder, Loss, Moment, Names, PodDetails, Workload,
    cgroup_name::{container_id, is_service, leaf, pod_uid},
};

use crate::context::Context;

const MAX_NAMES: usize = 32_768;
/// How long a name waits for a cgroup to bear it, and how often the rest are cleared out.
const UNUSED_NAME_RETENTION: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct NameTable {
    /// By pod uid or container id.
    entries: FairMap<String, Entry>,
    pruned: Moment,
}

struct Entry {
    names: Names,
    details: PodDetails,
    last_seen: Moment,
}

/// A path's ancestors, outermost first, and then itself.
fn prefixes(path: &str) -> impl Iterator<Item = &str> + Clone {
    let ends = path.match_indices('/').skip(1).map(|(at, _)| at).chain([path.len()]);
    ends.map(|end| &path[..end])
}

/// The pod uids and container ids in a path.
pub fn keys(path: &str) -> impl Iterator<Item = String> {
    path.split('/')
        .flat_map(|name| pod_uid(name).into_iter().chain(container_id(name).map(Into::into)))
}

impl NameTable {
    /// Returns whether that is news.
    pub fn name(&mut self, key: &str, names: Names, context: &mut Context) -> bool {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.last_seen = context.now;
            return std::mem::replace(&mut entry.names, names) != entry.names;
        }
        let holder = Holder::of((&names.namespace, &names.pod));
        let entry = Entry { names, details: PodDetails::default(), last_seen: context.now };
        self.entries.insert(holder, key.into(), entry);
        if self.entries.evict_beyond(MAX_NAMES).is_some() {
            context.lose(Loss::TooManyNames);
        }
        true
    }

    /// Returns whether that is news.
    pub fn describe(&mut self, uid: &str, details: PodDetails) -> bool {
        let entry = self.entries.get_mut(uid);
        entry.is_some_and(|entry| std::mem::replace(&mut entry.details, details) != entry.details)
    }

    pub fn details(&self, workload: &Workload) -> Option<&PodDetails> {
        Some(&self.entries.get(workload.pod_uid.as_ref()?)?.details)
    }

    /// Drops the names that none of these cgroups bears.
    pub fn prune<'a>(&mut self, now: Moment, paths: impl Iterator<Item = &'a str>) {
        if now - self.pruned >= UNUSED_NAME_RETENTION {
            let in_use: BTreeSet<_> = paths.flat_map(keys).collect();
            self.entries.retain(|key, entry| in_use.contains(key) || now - entry.last_seen < UNUSED_NAME_RETENTION);
            self.pruned = now;
        }
    }

    /// What a pod holds outside its containers. The caller knows its cgroup, if anyone does.
    pub fn pod(&self, uid: &str) -> Option<Workload> {
        let Entry { names, details, .. } = self.entries.get(uid)?;
        Some(Workload {
            names: Some(names.clone()),
            pod_uid: Some(uid.into()),
            owner: details.owner.clone(),
            service_name: details.service_name.clone(),
            is_ignored: details.options.ignore,
            ..Workload::default()
        })
    }

    /// A container with no name counts as its pod, unless it `may_wait`.
    pub fn workload(&self, path: &str, may_wait: bool) -> Workload {
        let containers = prefixes(path).filter_map(|top| Some((top, container_id(leaf(top))?)));
        // Where nodes nest, as in kind, only this node's pods are known.
        let pod = prefixes(path).find_map(|top| {
            Some(Workload { cgroup: top.into(), ..self.pod(&pod_uid(leaf(top))?)? })
        });
        let container = |(top, id): (&str, &str), names: Option<&Names>| Workload {
            cgroup: top.into(),
            container_id: Some(id.into()),
            names: names.cloned(),
            ..pod.clone().unwrap_or_default()
        };
        let named = containers
            .clone()
            .find_map(|(top, id)| Some(container((top, id), Some(&self.entries.get(id)?.names))));
        let unnamed = containers.into_iter().find(|(top, _)| {
            pod.as_ref().is_none_or(|pod| may_wait && top.len() >= pod.cgroup.len())
        });
        named.or(unnamed.map(|found| container(found, None))).or(pod).unwrap_or_else(|| {
            Workload::of_cgroup(prefixes(path).find(|top| is_service(leaf(top))).unwrap_or(path))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn workload(path: &str) -> Workload {
        NameTable::default().workload(path, true)
    }

    const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

    #[test]
    fn a_container_owns_the_cgroups_inside_it() {
        for leaf in [
            "cri-containerd-ID.scope",
            "crio-ID.scope",
            "docker-ID.scope",
            "crio-ID",
            "ID",
            "a.slice:cri-containerd:ID",
        ] {
            let cgroup = format!("/system.slice/containerd.service/{}", leaf.replace("ID", ID));
            let expected =
                Workload { container_id: Some(ID.into()), ..Workload::of_cgroup(&cgroup) };
            assert_eq!(workload(&cgroup).container_id, expected.container_id);
            assert_eq!(workload(&cgroup), expected);
            assert_eq!(workload(&format!("{cgroup}/init.service/child")), expected);
            assert_eq!(expected.service().unwrap(), "container-0123456789ab");
        }
    }

    #[test]
    fn conmon_is_not_the_container() {
        assert_eq!(workload(&format!("/crio-conmon-{ID}.scope")).container_id, None);
    }

    #[test]
    fn a_service_owns_the_cgroups_inside_it() {
        let app = workload("/system.slice/app.service/worker");
        assert_eq!(app.cgroup, "/system.slice/app.service");
        assert_eq!(app.service().unwrap(), "app.service");
        let of_user = "/user.slice/user@1000.service/app.slice/sync.service";
        assert_eq!(workload(of_user).cgroup, of_user);
    }

    #[test]
    fn any_other_cgroup_is_its_own_workload() {
        assert_eq!(workload("/shop/web").cgroup, "/shop/web");
        assert_eq!(workload("/shop/web").service().unwrap(), "shop/web");
        assert_eq!(workload("/").service(), None);
    }
}
