//! Whose spans they are.

use opentelemetry_sdk::Resource;

use super::attributes::Attributes;
use crate::model::{Event, Names, Owner, Workload, event::Body};

/// Who a span is from. Spans are exported in batches that share one.
pub struct Origin {
    pub service: String,
    pub workload: Option<std::sync::Arc<Workload>>,
}

/// One workload can be several containers in turn, and each is a resource of its own.
impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|origin| {
            (&origin.service, origin.workload.as_ref().map(|workload| &workload.cgroup))
        });
        own == others && self.workload == other.workload
    }
}

impl Origin {
    pub fn of(event: &Event) -> Self {
        let process = || match &event.body {
            Body::ConfigLoad(load) => Some(load.comm.clone()),
            Body::ConfigUpdate(update) => update.volume.as_ref().map(|_| "kubelet".into()),
            Body::OomKill(kill) => Some(kill.victims.first()?.comm.clone()),
            _ => None,
        };
        let service =
            event.workload.as_ref().and_then(|workload| workload.service()).or_else(process);
        Self {
            service: service.unwrap_or_else(|| "unknown_service".into()),
            workload: event.workload.clone(),
        }
    }

    pub fn resource(&self, host: Option<&str>) -> Resource {
        let mut attributes = Attributes::default();
        attributes.text("service.name", Some(&self.service)).text("host.name", host);
        attributes.text("telemetry.distro.name", Some("nodescope"));
        if let Some(workload) = &self.workload {
            attributes
                .text("container.id", workload.container_id.as_ref())
                .text("k8s.pod.uid", workload.pod_uid.as_ref());
            if let Some(Names { namespace, pod, container }) = &workload.names {
                attributes
                    .text("service.namespace", Some(namespace))
                    .text("k8s.namespace.name", Some(namespace))
                    .text("k8s.pod.name", Some(pod))
                    .text("k8s.container.name", container.as_ref())
                    .text("k8s.node.name", host);
            }
            if let Some(Owner { kind, name }) = &workload.owner {
                attributes.put(format!("k8s.{}.name", kind.to_lowercase()), Some(name.clone()));
            }
        }
        Resource::builder_empty().with_attributes(attributes.0).build()
    }
}
