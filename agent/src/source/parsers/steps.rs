//! Decodes the records that the probes in parsers write.

use agent_common::parse::{ParseRecord, outcome};
use model::{
    Fact, Moment, Observation,
    observation::{Outcome, Step},
};

use super::table::Function;

pub fn decode_step(record: &ParseRecord, functions: &[Function]) -> Option<Observation> {
    let function = functions.get(usize::from(record.function))?;
    let step = Step {
        pid: record.pid,
        // The value is folded to 24 bits, so that it does not reveal a goroutine's address.
        actor: (record.actor ^ (record.actor >> 24)) as u32 & 0xff_ffff,
        load: nonzero(record.load).map(Moment),
        kind: function.kind(),
        name: function.name.clone(),
        started: Moment(record.started),
        ended: Moment(record.ended.max(record.started)),
        outcome: match record.outcome {
            outcome::RUNNING => Outcome::Running,
            outcome::OK => Outcome::Ok,
            outcome::FAILED => Outcome::Failed,
            outcome::END_OF_STREAM => Outcome::EndOfStream,
            _ => Outcome::Ended,
        },
        cpu_ns: nonzero(record.cpu_ns),
        line: nonzero(record.line),
        column: nonzero(record.column),
    };
    Some(Observation(step.ended, Fact::Step(step.into())))
}

/// The probes write zero for a value that they do not know.
fn nonzero<T: Default + PartialEq>(value: T) -> Option<T> {
    if value == T::default() { None } else { Some(value) }
}
