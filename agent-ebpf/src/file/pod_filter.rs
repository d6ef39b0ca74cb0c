//! Matches paths against the extra globs from a pod's annotation, which apply to that pod only.

use agent_common::{
    cgroup::V1,
    load::{FilterRow, Load, PATH_LEN, POD_FILTER_STATES, step},
};
use aya_ebpf::{
    macros::map,
    maps::{Array, HashMap},
};

use super::filter::byte_from_end;
use crate::{
    shared::{Global, Lookup},
    task::{Cgroup, Task},
};

/// The pods' automata, in consecutive slots. The agent sets the map's size.
#[map]
static POD_FILTER: Array<FilterRow> = Array::with_max_entries(1, 0);

/// The slot of each pod's automaton, by the id of the pod's cgroup.
#[map]
static POD_SLOTS: HashMap<u64, u32> = HashMap::with_max_entries(512, 0);

/// How many pods have an automaton. While none does, an open costs only this read. The section of
/// its own becomes a map that the agent can write.
#[unsafe(link_section = ".data.pods")]
static POD_SLOTS_IN_USE: Global<u32> = Global::new(0);

pub const NO_SLOT: u32 = u32::MAX;

/// How many ancestors of a process's cgroup are checked for a pod with an automaton.
const MAX_DEPTH: usize = 4;

#[inline(always)]
pub fn current_slot() -> u32 {
    if POD_SLOTS_IN_USE.shared().get() != 0 { look_up() } else { NO_SLOT }
}

#[inline(never)]
fn look_up() -> u32 {
    let (mut cgroup, hierarchy) = match setting!(memory_v1) {
        0 => (Task::current().unified_cgroup(), 0),
        _ => (Cgroup::of_state(Task::current().memory_state()), V1),
    };
    for _ in 0..MAX_DEPTH {
        cgroup = cgroup.parent();
        if cgroup.0 == 0 {
            break;
        }
        if let Some(slot) = POD_SLOTS.find(&(cgroup.id() | hierarchy)) {
            return slot.get();
        }
    }
    NO_SLOT
}

#[inline(never)]
pub fn accepts(load: &Load, slot: u32) -> bool {
    let mut state = 0;
    for back in 0..PATH_LEN as u32 {
        let Some(byte) = byte_from_end(load, back) else { break };
        let row =
            POD_FILTER.get(slot.wrapping_mul(POD_FILTER_STATES) + u32::from(state & step::STATE));
        state = row.map_or(0, |row| row[usize::from(byte)]);
        if state & step::VIABLE == 0 {
            break;
        }
    }
    state & step::NAMED != 0
}
