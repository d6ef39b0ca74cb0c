//! What a death, a warning and a stall have in common, for the advice and the story.

use super::{AgedRuntime, Body, DeathBy, Diagnosis, EarlierUpdate, Scope, Sites, Stall, Timeline};
use crate::Bytes;

#[derive(Clone, Copy)]
pub struct Situation<'a> {
    /// `None` in the journals of older releases.
    pub diagnosis: Option<&'a Diagnosis>,
    /// The death that has come, or that is forecast. `None` for a kill by the kernel, and for a stall.
    pub by: Option<DeathBy>,
    pub scope: Scope,
    pub limit_cgroup: Option<&'a str>,
    pub limit_bytes: Option<Bytes>,
    /// That limit is a `memory.high`.
    pub is_throttled: bool,
    pub pod_limit_bytes: Option<Bytes>,
    pub growth_bytes_per_second: Option<u64>,
    pub runtime: Option<&'a AgedRuntime>,
    pub sites: Option<&'a Sites>,
    pub config_update: Option<&'a EarlierUpdate>,
    pub timeline: Option<&'a Timeline>,
}

impl Body {
    /// Returns `None` for an event that has no story.
    pub fn situation(&self) -> Option<Situation<'_>> {
        Some(match self {
            Self::OomKill(death) | Self::MemoryDeath(death) => Situation {
                diagnosis: death.diagnosis.as_ref(),
                by: death.by,
                scope: death.scope,
                limit_cgroup: death.limit_cgroup.as_deref(),
                limit_bytes: death.limit_bytes,
                is_throttled: false,
                pod_limit_bytes: death.pod_limit_bytes,
                growth_bytes_per_second: death.growth_bytes_per_second,
                runtime: death.runtime.as_ref(),
                sites: death.sites.as_ref(),
                config_update: death.config_update.as_ref(),
                timeline: death.timeline.as_deref(),
            },
            Self::OomWarning(warning) | Self::OomRevised(warning) => Situation {
                diagnosis: warning.diagnosis.as_ref(),
                by: warning.by,
                scope: warning.scope,
                limit_cgroup: warning.limit_cgroup.as_deref(),
                limit_bytes: Some(warning.limit_bytes),
                is_throttled: false,
                pod_limit_bytes: warning.pod_limit_bytes,
                growth_bytes_per_second: Some(warning.growth_bytes_per_second),
                runtime: warning.runtime.as_ref(),
                sites: warning.sites.as_ref(),
                config_update: warning.config_update.as_ref(),
                timeline: warning.timeline.as_deref(),
            },
            Self::MemoryThrashing(state) => {
                state.stall.situation(state.limit_cgroup.as_deref(), state.limit_bytes)?
            }
            Self::MemoryThrottled(state) => Situation {
                is_throttled: true,
                ..state.stall.situation(Some(&state.high_cgroup), Some(state.high_bytes))?
            },
            _ => return None,
        })
    }
}

impl Stall {
    fn situation<'a>(
        &'a self,
        limit_cgroup: Option<&'a str>,
        limit_bytes: Option<Bytes>,
    ) -> Option<Situation<'a>> {
        Some(Situation {
            diagnosis: Some(self.diagnosis.as_deref()?),
            by: None,
            scope: if limit_cgroup.is_some() { Scope::Cgroup } else { Scope::Node },
            limit_cgroup,
            limit_bytes,
            is_throttled: false,
            pod_limit_bytes: self.pod_limit_bytes,
            growth_bytes_per_second: None,
            runtime: self.runtime.as_deref(),
            sites: None,
            config_update: None,
            timeline: self.timeline.as_deref(),
        })
    }
}
