//! A load's parses and its reload, as its event tells them.

use model::{
    Moment,
    event::{ConfigLoad, LoadError, Parse, Reload, StepKind, TimedStep},
    observation::{Outcome, Step},
};

/// `started` is when the load began.
pub fn describe(load: &mut ConfigLoad, started: Moment, mut steps: Vec<Step>) {
    steps.retain(|step| step.outcome != Outcome::Running);
    steps.sort_by_key(|step| step.started);
    for step in steps {
        let timed = timed(&step, started);
        let mut parses =
            load.steps.iter_mut().filter(|earlier| !earlier.is_reload && !timed.is_reload);
        match parses.next_back() {
            // Asking for one more document is no parse of its own.
            Some(_) if step.outcome == Outcome::EndOfStream => {}
            // Nested libraries give one span.
            Some(outer)
                if timed.offset_ns
                    < outer.offset_ns.saturating_add_unsigned(outer.parse.duration_ns) =>
            {
                merge_outcome(&mut outer.parse, &timed.parse);
            }
            _ => load.steps.push(timed),
        }
    }
    let (reloads, parses): (Vec<_>, Vec<_>) = load.steps.iter().partition(|step| step.is_reload);
    load.parse = parses.into_iter().map(|step| step.parse.clone()).reduce(|mut all, next| {
        all.duration_ns = all.duration_ns.saturating_add(next.duration_ns);
        all.cpu_ns = all.cpu_ns.zip(next.cpu_ns).map(|(all, next)| all.saturating_add(next));
        merge_outcome(&mut all, &next);
        all
    });
    load.reload = reloads.first().map(|TimedStep { parse, .. }| Reload {
        function: parse.parser.clone(),
        duration_ns: parse.duration_ns,
        failed: parse.failed,
    });
    if load.parse.as_ref().is_some_and(|parse| parse.failed == Some(true)) {
        load.error = Some(LoadError::ParseFailed);
    }
}

fn timed(step: &Step, load_started: Moment) -> TimedStep {
    let failed = match step.outcome {
        Outcome::Failed => Some(true),
        Outcome::Ok | Outcome::EndOfStream => Some(false),
        Outcome::Running | Outcome::Ended => None,
    };
    let duration_ns = step.ended.0.saturating_sub(step.started.0);
    // CPU time moves in the scheduler's ticks, and so can overshoot.
    let cpu_ns = step.cpu_ns.map(|cpu| cpu.min(duration_ns));
    TimedStep {
        is_reload: step.kind == StepKind::Reload,
        offset_ns: step.started.0.wrapping_sub(load_started.0) as i64,
        parse: Parse {
            parser: step.name.clone(),
            duration_ns,
            cpu_ns,
            failed,
            line: step.line,
            column: step.column,
        },
    }
}

/// Adds the failure of `other`, and its line and column, to `parse`.
fn merge_outcome(parse: &mut Parse, other: &Parse) {
    parse.failed = parse.failed.max(other.failed);
    parse.line = parse.line.or(other.line);
    parse.column = parse.column.or(other.column);
}
