//! What a cgroup's path says about it.

use crate::model::Workload;

/// The outermost container on the path, or else the outermost service, or else the cgroup.
pub fn workload(path: &str) -> Workload {
    let ends = path.match_indices('/').skip(1).map(|(at, _)| at).chain([path.len()]);
    let mut prefixes = ends.map(|end| &path[..end]);
    let container = prefixes.clone().find_map(|prefix| Some((prefix, container_id(leaf(prefix))?)));
    match container {
        Some((cgroup, id)) => Workload { cgroup: cgroup.into(), container_id: Some(id.into()) },
        None => {
            let cgroup = prefixes.find(|prefix| is_service(leaf(prefix))).unwrap_or(path);
            Workload { cgroup: cgroup.into(), container_id: None }
        }
    }
}

/// Whether this is the cgroup whose limit kubelet sets on all pods together.
pub fn holds_all_pods(path: &str) -> bool {
    matches!(leaf(path), "kubepods" | "kubepods.slice" | "kubelet-kubepods.slice")
}

fn leaf(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn container_id(name: &str) -> Option<&str> {
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let (runtime, id) = name.rsplit_once(['-', ':']).unwrap_or(("", name));
    // conmon only monitors the container whose id it bears.
    let is_id = id.len() == 64 && id.bytes().all(|digit| digit.is_ascii_hexdigit());
    (is_id && !runtime.ends_with("conmon")).then_some(id)
}

/// A user's service manager is left out: the services inside it are the workloads.
fn is_service(name: &str) -> bool {
    name.ends_with(".service") && !name.starts_with("user@")
}

#[cfg(test)]
mod tests {
    use super::*;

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
            let expected = Workload { cgroup: cgroup.clone(), container_id: Some(ID.into()) };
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
