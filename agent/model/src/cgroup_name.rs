//! What the name of one cgroup says, as kubelet, container runtimes and systemd spell them.

/// The last part of a path.
pub fn leaf(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether this is the cgroup whose limit kubelet sets on all pods together.
pub fn holds_all_pods(name: &str) -> bool {
    matches!(name, "kubepods" | "kubepods.slice" | "kubelet-kubepods.slice")
}

/// A UUID, or the 32 digits of a static pod's hash.
pub fn pod_uid(name: &str) -> Option<String> {
    let unit = name.split_once(".slice").map_or(name, |(unit, _)| unit);
    let (before, uid) = unit.rsplit_once("pod")?;
    let is_uid = matches!(uid.len(), 32 | 36)
        && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || b"-_".contains(&byte));
    (is_uid && (before.is_empty() || before.contains("kubepods"))).then(|| uid.replace('_', "-"))
}

pub fn container_id(name: &str) -> Option<&str> {
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let (runtime, id) = name.rsplit_once(['-', ':']).unwrap_or(("", name));
    let is_id = id.len() == 64 && id.bytes().all(|digit| digit.is_ascii_hexdigit());
    // conmon only monitors the container whose id it bears.
    (is_id && !runtime.ends_with("conmon")).then_some(id)
}

/// A user's service manager is left out: the services inside it are the workloads.
pub fn is_service(name: &str) -> bool {
    name.ends_with(".service") && !name.starts_with("user@")
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn every_layout_gives_back_its_ids(
            uid in "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
            id in "[0-9a-f]{64}",
            runtime in "cri-containerd|crio|docker",
        ) {
            for name in [format!("pod{uid}"), format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"))] {
                assert_eq!((pod_uid(&name).as_ref(), container_id(&name)), (Some(&uid), None));
            }
            for name in [id.clone(), format!("{runtime}-{id}.scope"), format!("{runtime}-{id}")] {
                assert_eq!((pod_uid(&name), container_id(&name)), (None, Some(&*id)));
            }
        }

        #[test]
        fn no_short_name_is_a_pod_or_a_container(name in "(pod|kubepods|[-:./é0a]){0,7}") {
            assert_eq!((pod_uid(leaf(&name)), container_id(leaf(&name))), (None, None));
        }
    }
}
