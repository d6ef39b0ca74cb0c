//! The processes that are never inspected: the agent, kubelet and the container runtimes.

/// The names of their main threads.
pub const IGNORED_PROCESSES: &[&str] = &[
    "nodescope",
    "kubelet",
    "kubelite",
    "k3s-server",
    "k3s-agent",
    "containerd",
    "containerd-shim",
    "dockerd",
    "cri-dockerd",
    "crio",
    "conmon",
    "crun",
    "runc",
    "runc:[0:PARENT]",
    "runc:[1:CHILD]",
    "runc:[2:INIT]",
];
