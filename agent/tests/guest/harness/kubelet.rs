//! Creates the log directories and volumes that kubelet would create on a node.

use std::{
    os::unix::fs::symlink,
    sync::atomic::{AtomicU32, Ordering},
    time::SystemTime,
};

use super::*;

/// Returns a number that is different on every call.
fn serial() -> u128 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() << 16
        | u128::from(NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A pod in the namespace `shop`.
pub struct Pod {
    pub name: String,
    pub uid: String,
}

impl Pod {
    pub fn new() -> Self {
        let pod = Self {
            name: unique("web"),
            uid: format!("00000000-0000-4000-8000-{:012x}", serial() % (1 << 48)),
        };
        fs::create_dir_all(format!("/var/log/pods/shop_{}_{}", pod.name, pod.uid)).unwrap();
        fs::create_dir_all("/var/log/containers").unwrap();
        pod
    }

    pub fn new_container_id() -> String {
        format!("{:064x}", serial())
    }

    /// Creates the log file that exists before a container starts, and returns its path.
    pub fn make_log(&self, container: &str) -> String {
        let directory = format!("/var/log/pods/shop_{}_{}/{container}", self.name, self.uid);
        fs::create_dir_all(&directory).unwrap();
        fs::write(format!("{directory}/0.log"), "").unwrap();
        directory + "/0.log"
    }

    /// Creates the link with the container's id, which kubelet adds after the container has
    /// started.
    pub fn link(&self, container: &str, id: &str) {
        symlink(
            self.make_log(container),
            format!("/var/log/containers/{}_shop_{container}-{id}.log", self.name),
        )
        .unwrap();
    }
}

pub struct Volume {
    pub path: String,
}

impl Volume {
    /// `kind` is `configmap`, `secret` or `projected`. The last two get a tmpfs, as on a node.
    pub fn new(pod_uid: &str, kind: &str, files: &[(&str, &str)]) -> Self {
        let path =
            format!("{}/pods/{pod_uid}/volumes/kubernetes.io~{kind}/settings", directory(&[]));
        fs::create_dir_all(&path).unwrap();
        if kind != "configmap" {
            shell(&format!("mount -t tmpfs tmpfs {path}"));
        }
        let volume = Self { path };
        volume.swap(files);
        volume
    }

    pub fn file(&self, key: &str) -> String {
        format!("{}/{key}", self.path)
    }

    /// Replaces the content as kubelet does, by renaming a new `..data` link over the old one.
    /// Returns the times just before and just after the rename.
    pub fn swap(&self, files: &[(&str, &str)]) -> [SystemTime; 2] {
        let old = fs::read_link(self.file("..data"));
        let new = format!("..2026_01_02_03_04_05.{}", serial() % 4_294_967_291);
        fs::create_dir(self.file(&new)).unwrap();
        for (key, content) in files {
            fs::write(self.file(&format!("{new}/{key}")), content).unwrap();
        }

        symlink(&new, self.file("..data_tmp")).unwrap();
        let swapping = SystemTime::now();
        fs::rename(self.file("..data_tmp"), self.file("..data")).unwrap();
        let swapped = SystemTime::now();

        for (key, _) in files {
            let _ = symlink(format!("..data/{key}"), self.file(key));
        }
        if let Ok(old) = old {
            fs::remove_dir_all(Path::new(&self.path).join(old)).unwrap();
        }
        [swapping, swapped]
    }
}

/// Runs a program in a mount namespace of its own, with `from` mounted at `to`.
pub fn in_container(cgroup: &Cgroup, from: &str, to: &str, program: &Command) -> Running {
    let script = format!("mount --bind -o ro {from} {to}; exec \"$0\" \"$@\"");
    let mut command = cgroup.command("unshare");
    command.args(["--mount", "sh", "-ec", &script]);
    command.arg(program.get_program()).args(program.get_args());
    Running::start(&mut command)
}
