//! Grades what a developer was told about a case, against the answer that was written beforehand.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::{
    case::{Answer, ConfigOutcome, Kind, Pattern},
    run::Outcome,
};

/// A warning that comes later than this before a kill is of no use.
const MIN_LEAD_SECONDS: f64 = 5.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    /// The whole answer was given. Only this grade passes.
    Right,
    /// What was said is true, but does not lead to the fix.
    Partial,
    /// Nothing was said, or only that the cause is unknown.
    Unknown,
    /// Something false was said.
    Wrong,
}

/// A grade, with the words that earned it.
pub struct Judgement {
    pub grade: Grade,
    pub said: String,
}

/// All that the agent has to say of one case.
pub struct Report {
    events: Vec<Value>,
    /// The output of `explain`, or else the lines of the events.
    story: String,
}

impl Report {
    /// Replays a recording with the present engine.
    pub fn replay(sh: &Shell, agent: &Path, recording: &Path, cgroup: &str) -> Result<Self> {
        let state = sh.create_temp_dir()?;
        let state = state.path();
        let lines = cmd!(sh, "{agent} replay {recording} --state-dir {state} --events -").read()?;
        let mut events: Vec<Value> =
            lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        events.retain(|event| Path::new(text(&event["cgroup"])).starts_with(cgroup));

        let mut report = Self { events, story: String::new() };
        report.story = match report.incident() {
            Some(incident) => {
                let place = text(&incident["cgroup"]);
                cmd!(sh, "{agent} explain --state-dir {state} {place}").read()?
            }
            None => cmd!(sh, "{agent} events --state-dir {state}").read()?,
        };
        Ok(report)
    }

    pub fn story(&self) -> &str {
        &self.story
    }

    pub fn judge(&self, answer: &Answer, outcome: &Outcome) -> Judgement {
        let (grade, said) = match answer.kind {
            Kind::Leak | Kind::Death => self.judge_death(answer, outcome),
            Kind::Config => self.judge_edit(answer.config),
            Kind::Forecast if outcome.died => self.judge_warning(),
            Kind::Forecast | Kind::Healthy => self.judge_silence(),
        };
        Judgement { grade, said }
    }

    fn of_type(&self, name: &str) -> impl DoubleEndedIterator<Item = &Value> {
        self.events.iter().filter(move |event| event["type"] == name)
    }

    fn death(&self) -> Option<&Value> {
        self.events.iter().find(|event| matches!(text(&event["type"]), "oom.kill" | "memory.death"))
    }

    /// A JVM can live on after its error. A warning that still stands is then all that there is.
    fn incident(&self) -> Option<&Value> {
        let is_of_warning = |event: &&Value| text(&event["type"]).starts_with("oom.");
        let latest = self.events.iter().rfind(is_of_warning);
        self.death().or(latest.filter(|event| event["type"] != "oom.cleared"))
    }

    fn judge_death(&self, answer: &Answer, outcome: &Outcome) -> (Grade, String) {
        let Some(event) = self.incident() else { return (Grade::Unknown, "nothing".into()) };
        let verdict = text(&event["diagnosis"]["verdict"]);
        let culprit = &event["diagnosis"]["culprit"];
        let confidence = text(&event["diagnosis"]["confidence"]);
        let said = format!("{confidence} {verdict} of {}", text(&culprit["comm"]));
        if verdict == "unknown" {
            return (Grade::Unknown, verdict.into());
        }

        let is_true = answer.verdicts.iter().any(|right| right == verdict)
            && answer.by.as_ref().is_none_or(|by| event["by"] == **by)
            && outcome.culprit.is_none_or(|pid| culprit["pid"] == pid)
            && answer.processes.is_none_or(|count| culprit["processes"] == count)
            && fits(answer.culprit.as_ref(), text(&culprit["comm"]));
        let growth = self.section("What grew:");
        let advice = self.first_advice();
        if !is_true {
            (Grade::Wrong, said)
        } else if !fits(answer.code.as_ref(), &growth) {
            (Grade::Partial, format!("{said}. {growth}"))
        } else if !fits(answer.advice.as_ref(), &advice) {
            (Grade::Partial, format!("{said}. {advice}"))
        } else {
            (Grade::Right, said)
        }
    }

    fn first_advice(&self) -> String {
        let steps = self.story.split_once("\nWhat to do:\n  - ").map_or("", |(_, steps)| steps);
        let first = steps.split("\n  - ").next().unwrap_or_default();
        first.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// The text under a heading of the story, on one line.
    fn section(&self, heading: &str) -> String {
        let lines = self.story.lines().skip_while(|line| *line != heading).skip(1);
        let words = lines.take_while(|line| !line.is_empty()).flat_map(str::split_whitespace);
        words.collect::<Vec<_>>().join(" ")
    }

    fn judge_warning(&self) -> (Grade, String) {
        match self.death().and_then(|death| death["warned_seconds"].as_f64()) {
            Some(lead) if lead >= MIN_LEAD_SECONDS => {
                (Grade::Right, format!("warned {lead:.0} s ahead"))
            }
            Some(lead) => (Grade::Partial, format!("warned only {lead:.0} s ahead")),
            None => (Grade::Unknown, "no warning".into()),
        }
    }

    fn judge_silence(&self) -> (Grade, String) {
        const HARMLESS: [&str; 3] = ["config.load", "config.update", "runtime.advice"];
        let mut types = self.events.iter().map(|event| text(&event["type"]));
        match types.find(|name| !HARMLESS.contains(name)) {
            Some(alarm) => (Grade::Wrong, alarm.into()),
            None => (Grade::Right, "nothing".into()),
        }
    }

    fn judge_edit(&self, truth: Option<ConfigOutcome>) -> (Grade, String) {
        use ConfigOutcome::{Applied, Rejected, Stale};

        let rejection = self.standing(&["config.rejected", "config.invalid"], "config.cleared");
        let stale = self.standing(&["config.stale"], "config.fresh");
        let reload = self.of_type("config.load").rfind(|load| load["reload_lag_ns"].is_number());
        let (claim, said) = match (rejection, stale, reload) {
            (Some(event), ..) => (Some(Rejected), text(&event["type"])),
            (_, Some(event), _) if event["uncertain"] == true => (None, "uncertain"),
            (_, Some(event), _) => (Some(Stale), text(&event["reason"])),
            (.., Some(load)) if load["parse"].is_object() => (Some(Applied), "parsed"),
            // A read is all that can be said of a good edit, and says nothing of a bad one.
            (.., Some(_)) if truth == Some(Applied) => (Some(Applied), "read"),
            (.., Some(_)) => (None, "read"),
            _ => (None, "nothing"),
        };
        let grade = match (claim, truth) {
            (None, _) => Grade::Unknown,
            _ if claim == truth => Grade::Right,
            // A program that has refused an edit does still run on the old version.
            (Some(Stale), Some(Rejected)) => Grade::Partial,
            _ => Grade::Wrong,
        };
        (grade, said.into())
    }

    /// The latest event of one of these types for whose file no event of the type `end` has followed.
    fn standing(&self, types: &[&str], end: &str) -> Option<&Value> {
        let mut ended = Vec::new();
        self.events.iter().rfind(|event| {
            if event["type"] == end {
                ended.push(&event["path"]);
            }
            types.contains(&text(&event["type"])) && !ended.contains(&&event["path"])
        })
    }
}

/// Grades the output of `inspect`. A finding that does not fit a leak's answer may be true or false,
/// so its words must be read.
pub fn inspection(answer: &Answer, output: &str) -> Judgement {
    let said = output.split_whitespace().collect::<Vec<_>>().join(" ");
    let sites = said.split_once(" - ").map_or("", |(_, sites)| sites);
    let is_finding = sites.contains("That explains") && !sites.contains("it is only a hint");
    let grade = match answer.kind {
        Kind::Healthy if is_finding => Grade::Wrong,
        Kind::Healthy if said.starts_with("Nothing") || !sites.is_empty() => Grade::Right,
        Kind::Leak if fits(answer.code.as_ref(), sites) => Grade::Right,
        Kind::Leak if is_finding => Grade::Partial,
        _ => Grade::Unknown,
    };
    Judgement { grade, said }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn fits(pattern: Option<&Pattern>, text: &str) -> bool {
    pattern.is_none_or(|Pattern(pattern)| pattern.is_match(text))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Grade::*, *};

    fn grade(answer: &str, died: bool, events: &[Value], story: &str) -> Grade {
        let answer = toml::from_str(&format!("tell = '.'\n{answer}")).unwrap();
        let outcome = json!({"died": died, "seconds": 1, "peak_mib": 1});
        let report = Report { events: events.into(), story: story.into() };
        report.judge(&answer, &serde_json::from_value(outcome).unwrap()).grade
    }

    #[test]
    fn a_leak_passes_only_with_its_verdict_and_its_code() {
        let answer = "kind = 'leak'\nverdicts = ['growth']\ncode = 'Sessions'";
        for (verdict, story, expected) in [
            ("growth", "What grew:\n  - objects of the type\n    Sessions", Right),
            ("growth", "Sessions died.\n\nWhat grew:\n  - byte[]\n\nSessions", Partial),
            ("unknown", "", Unknown),
            ("spike", "What grew:\n  - Sessions", Wrong),
        ] {
            let kill = json!({"type": "oom.kill", "diagnosis": {"verdict": verdict}});
            assert_eq!(grade(answer, true, &[kill], story), expected, "{story}");
        }
        assert_eq!(grade(answer, true, &[], ""), Unknown);
    }

    #[test]
    fn a_warning_must_come_in_time_and_only_before_a_kill() {
        let answer = "kind = 'forecast'";
        for (lead, expected) in [(Some(20), Right), (Some(4), Partial), (None, Unknown)] {
            let kill = json!({"type": "oom.kill", "warned_seconds": lead});
            assert_eq!(grade(answer, true, &[kill], ""), expected);
        }
        assert_eq!(grade(answer, false, &[json!({"type": "oom.warning"})], ""), Wrong);
        assert_eq!(grade(answer, false, &[json!({"type": "config.load"})], ""), Right);
    }

    #[test]
    fn an_edit_is_judged_by_what_still_stands() {
        let event = |name: &str| json!({"type": name, "path": "/a"});
        let read = json!({"type": "config.load", "reload_lag_ns": 1});
        let parsed = json!({"type": "config.load", "reload_lag_ns": 1, "parse": {}});
        for (events, if_applied, if_rejected) in [
            (vec![], Unknown, Unknown),
            (vec![read.clone()], Right, Unknown),
            (vec![parsed], Right, Wrong),
            (vec![read.clone(), event("config.stale")], Wrong, Partial),
            (vec![read.clone(), event("config.rejected")], Wrong, Right),
            (vec![event("config.invalid"), event("config.cleared"), read], Right, Unknown),
        ] {
            let grades = ["applied", "rejected"].map(|truth| {
                grade(&format!("kind = 'config'\nconfig = '{truth}'"), false, &events, "")
            });
            assert_eq!(grades, [if_applied, if_rejected], "{events:?}");
        }
    }
}
