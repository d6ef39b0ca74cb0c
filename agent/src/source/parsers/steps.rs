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
        // A goroutine's address is the workload's own business.
        actor: (record.actor ^ record.actor >> 24) as u32 & 0xff_ffff,
        load: (record.load != 0).then_some(Moment(record.load)),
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
        cpu_ns: (record.cpu_ns != 0).then_some(record.cpu_ns),
        line: (record.line != 0).then_some(record.line),
        column: (record.column != 0).then_some(record.column),
    };
    Some(Observation(step.ended, Fact::Step(step.into())))
}
