//! Where in a binary each probe goes, and what it is told.

use agent_common::parse::{Site, action, step, test};

use super::table::{Function, Role};
use crate::linux::{
    binary,
    binary::{Exit, GoBuild, release},
};

/// Whether a row was written for this build of its library.
pub fn applies_to_build(row: &Function, go: Option<&GoBuild>) -> bool {
    row.since.is_none_or(|(module, since)| {
        go.and_then(|go| go.dependency(module)).is_some_and(|version| release(version) >= since)
    })
}

/// The returns come first, so that no call is seen to begin and never to end.
pub fn of(found: &binary::Function, row: &Function, slot: u16) -> Vec<(u64, Site)> {
    let (kind, on_entry, on_exit) = match row.role {
        Role::Call(kind) => (kind, Some(action::ENTER), Some(action::LEAVE)),
        Role::YamlInput => (step::PARSE, Some(action::YAML_INPUT), None),
        Role::YamlDelete => (step::PARSE, Some(action::YAML_DELETE), None),
        Role::YamlDocument | Role::YamlEvent => (step::PARSE, None, Some(action::YAML_PROGRESS)),
    };
    let (test, result) = row.failure;
    let step = if found.is_go { kind | step::GO } else { kind };
    let site = |action, test| Site {
        slot,
        function: found.name as u8,
        action,
        step,
        length: row.length,
        test,
        result,
    };
    let exits = on_exit.into_iter().flat_map(|action| {
        found.exits.iter().filter_map(move |exit| match *exit {
            Exit::Return(at) => Some((at, site(action, test))),
            Exit::TailCall(at) => (action == action::LEAVE).then(|| (at, site(action, test::NONE))),
        })
    });
    exits.chain(on_entry.map(|action| (found.entry, site(action, test)))).collect()
}
