//! What counts as a config file, compiled into the automaton that the probes run.
//!
//! The kernel reads a path backwards, because its ending rules out nearly every open in a step
//! or two. The table's format is described in [`agent_common::load::step`].

use std::collections::HashMap;

use agent_common::load::{FilterRow, POD_FILTER_STATES, step};
use anyhow::{Result, anyhow};
use globset::GlobBuilder;
use regex_automata::{
    Anchored, MatchKind,
    dfa::{Automaton, StartKind, dense},
    nfa::thompson,
    util::{primitives::StateID, start, syntax},
};

const ENDINGS: &str = "*.{yaml,yml,json,toml,ini,conf,cfg,properties,env,hcl}";

/// What would bury the loads that matter.
const NOISE: &[&str] = &[
    "/{proc,sys}/**",
    "/etc/{nsswitch,resolv,host,gai,ld.so}.conf",
    "/etc/ld.so.conf.d/*",
    "**/{node_modules,site-packages,dist-packages,secrets/kubernetes.io/serviceaccount,secrets/eks.amazonaws.com}/**",
    "{package.json,package-lock.json,composer.json,pyvenv.cfg}",
];

/// What compiling one set of globs may take.
#[derive(Clone, Copy)]
struct Budget {
    bytes: usize,
    /// Before it is minimised. The time for that grows with the square of this.
    states: usize,
}

const FOR_OPERATOR: Budget = Budget { bytes: 4 << 20, states: usize::MAX };
const FOR_POD: Budget = Budget { bytes: 256 << 10, states: 4 * POD_FILTER_STATES as usize };

/// A pattern for paths. One that does not start at the root may start at any directory.
#[derive(Clone, Debug)]
pub struct Glob(String);

impl std::str::FromStr for Glob {
    type Err = String;

    fn from_str(pattern: &str) -> Result<Self, String> {
        let mut whole = match pattern.strip_prefix("./").unwrap_or(pattern) {
            "" => return Err("a glob cannot be empty".into()),
            rooted if rooted.starts_with('/') || rooted.starts_with("**/") => rooted.to_owned(),
            relative => format!("**/{relative}"),
        };
        if whole.ends_with('/') {
            whole += "**";
        }
        let glob = GlobBuilder::new(&whole).literal_separator(true).build();
        glob.map(|glob| Self(glob.regex().into())).map_err(|error| error.kind().to_string())
    }
}

#[derive(Clone)]
pub struct Filter {
    pub rows: Vec<FilterRow>,
    pub exclude: Vec<Glob>,
}

/// The default filter matches no path.
impl Default for Filter {
    fn default() -> Self {
        Self { rows: vec![[0; 256]], exclude: Vec::new() }
    }
}

type Dfa = dense::DFA<Vec<u32>>;
/// A state of each automaton: the user's excludes and includes, then the default ones.
type States = [StateID; 4];

impl Filter {
    /// Two automata and a row to start from must fit in what a step can name.
    pub const MAX_STATES: usize = step::STATE as usize / 2;

    pub fn compile(include: &[Glob], exclude: &[Glob]) -> Result<Self> {
        let builtin = |patterns: &[&str]| -> Vec<Glob> {
            patterns
                .iter()
                .map(|pattern| pattern.parse().expect("the built-in globs are valid"))
                .collect()
        };
        let too_complex = || {
            anyhow!(
                "the --include and --exclude globs are too complex together; merge alike ones, as in `**/{{a,b}}/**`"
            )
        };
        let sets = [exclude, include, &builtin(NOISE), &builtin(&[ENDINGS])];
        let automata = sets.map(|globs| backwards(globs, FOR_OPERATOR));
        let rows = rows(automata, Self::MAX_STATES).ok_or_else(too_complex)?;
        Ok(Self { rows, exclude: exclude.into() })
    }

    /// Only what a pod adds to the node's filter.
    pub fn of_pod(include: &[Glob], exclude: &[Glob]) -> Option<Vec<FilterRow>> {
        let include = backwards(include, FOR_POD)?;
        let nothing = backwards(&[], FOR_POD);
        let automata = [backwards(exclude, FOR_OPERATOR), Some(include), nothing.clone(), nothing];
        rows(automata, POD_FILTER_STATES as usize)
    }
}

fn rows(automata: [Option<Dfa>; 4], max_states: usize) -> Option<Vec<FilterRow>> {
    let [Some(a), Some(b), Some(c), Some(d)] = automata else { return None };
    let mut rows = product(&[a, b, c, d], max_states)?;
    mark_viable(&mut rows);
    Some(rows)
}

fn backwards(globs: &[Glob], budget: Budget) -> Option<Dfa> {
    let patterns: Vec<_> = globs.iter().map(|glob| format!("(?:{})", glob.0)).collect();
    let any = if patterns.is_empty() { "[a&&b]".into() } else { patterns.join("|") };
    let config = dense::Config::new()
        .start_kind(StartKind::Anchored)
        .match_kind(MatchKind::All)
        .determinize_size_limit(Some(budget.bytes))
        .dfa_size_limit(Some(budget.bytes));
    let mut builder = dense::Builder::new();
    builder.configure(config).syntax(syntax::Config::new().utf8(false).dot_matches_new_line(true));
    builder.thompson(thompson::Config::new().reverse(true).utf8(false));
    // Only the builder can minimise, so the size is found by building once without.
    let draft = builder.build(&any).ok()?;
    if draft.memory_usage() / (draft.stride() * size_of::<StateID>()) > budget.states {
        return None;
    }
    builder.configure(dense::Config::new().minimize(true)).build(&any).ok()
}

/// Runs the four automata side by side. `None` when that takes too many states.
fn product(automata: &[Dfa; 4], max_states: usize) -> Option<Vec<FilterRow>> {
    let anchored = start::Config::new().anchored(Anchored::Yes);
    let start: Result<Vec<_>, _> = automata.iter().map(|dfa| dfa.start_state(&anchored)).collect();
    let mut states: Vec<States> = vec![start.ok()?.try_into().ok()?];
    let mut steps = HashMap::new();
    let mut rows = Vec::new();
    while let Some(&from) = states.get(rows.len()) {
        let mut last = None;
        rows.push(std::array::from_fn(|byte| {
            let to: States = std::array::from_fn(|n| automata[n].next_state(from[n], byte as u8));
            // Most neighbouring bytes lead to the same place.
            let step = last
                .filter(|(previous, _)| *previous == to)
                .map(|(_, step)| step)
                .unwrap_or_else(|| {
                    *steps.entry(to).or_insert_with(|| {
                        states.push(to);
                        (states.len() - 1) as u16 | verdict(automata, to)
                    })
                });
            last = Some((to, step));
            step
        }));
        if states.len() > max_states {
            return None;
        }
    }
    Some(rows)
}

/// The user's word beats the defaults, and at each level an exclude beats an include.
fn verdict(automata: &[Dfa; 4], states: States) -> u16 {
    let matches = |n: &usize| automata[*n].is_match_state(automata[*n].next_eoi_state(states[*n]));
    (0..4).find(matches).map_or(0, |n| if n % 2 == 0 { step::EXCLUDED } else { step::NAMED })
}

fn mark_viable(rows: &mut [FilterRow]) {
    let mut sources = vec![Vec::new(); rows.len()];
    let mut found = Vec::new();
    for (from, row) in rows.iter().enumerate() {
        for step in row.chunk_by(|a, b| a == b).map(|run| run[0]) {
            let to = usize::from(step & step::STATE);
            sources[to].push(from);
            found.extend((step & step::NAMED != 0).then_some(to));
        }
    }
    let mut viable = vec![false; rows.len()];
    while let Some(state) = found.pop() {
        viable[state] = true;
        found.append(&mut sources[state]);
    }
    for step in
        rows.as_flattened_mut().iter_mut().filter(|step| viable[usize::from(**step & step::STATE)])
    {
        *step |= step::VIABLE;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use proptest::prelude::*;

    use super::*;

    fn filter(include: &[&str], exclude: &[&str]) -> Filter {
        let globs = |patterns: &[&str]| {
            patterns.iter().map(|pattern| pattern.parse().unwrap()).collect::<Vec<Glob>>()
        };
        Filter::compile(&globs(include), &globs(exclude)).unwrap()
    }

    fn run(filter: &Filter, path: &str) -> u16 {
        path.bytes()
            .rev()
            .fold(0, |at, byte| filter.rows[usize::from(at & step::STATE)][usize::from(byte)])
    }

    fn named(filter: &Filter, path: &str) -> bool {
        run(filter, path) & step::NAMED != 0
    }

    #[test]
    fn the_defaults_take_usual_endings_and_leave_out_noise() {
        let filter = filter(&[], &[]);
        for path in ["/etc/app.yaml", "/app/.env", "/srv/sys/a\nb.json", "/etc/nginx/nginx.conf"] {
            assert!(named(&filter, path), "{path}");
        }
        for path in [
            "/etc/app.yaml~",
            "/etc/yaml",
            "/proc/1/root/a.yaml",
            "/etc/resolv.conf",
            "/a/node_modules/b/c.json",
        ] {
            assert!(!named(&filter, path), "{path}");
        }
        assert_ne!(
            run(&filter, "/var/run/secrets/kubernetes.io/serviceaccount/token") & step::EXCLUDED,
            0
        );
        assert_eq!(run(&filter, "/etc/config/level") & step::EXCLUDED, 0);
    }

    #[test]
    fn an_ordinary_name_is_ruled_out_within_three_bytes() {
        let filter = filter(&["*.xml"], &[]);
        for ending in [".so", "o.6", ".js", "txt", "tml", "log", "oml"] {
            assert_eq!(run(&filter, ending) & step::VIABLE == 0, ending != "oml", "{ending}");
        }
    }

    #[test]
    fn the_users_globs_beat_the_defaults() {
        let filter = filter(&["/etc/resolv.conf", "/opt/app/"], &["/opt/app/cache/**", "*.json"]);
        assert!(named(&filter, "/etc/resolv.conf") && named(&filter, "/opt/app/a/b"));
        assert!(!named(&filter, "/opt/app/cache/a.yaml") && !named(&filter, "/etc/a.json"));
    }

    #[test]
    fn globs_too_complex_for_the_table_are_refused() {
        let globs: Vec<Glob> =
            ('a'..='z').map(|c| format!("**/{c}/**/{c}??????{c}*").parse().unwrap()).collect();
        assert!(
            Filter::compile(&globs, &[])
                .is_err_and(|error| error.to_string().contains("too complex"))
        );
    }

    proptest! {
        #[test]
        fn the_automaton_agrees_with_a_glob_matcher(path in "(/[ab.]{1,3}){1,4}") {
            const PATTERNS: [&str; 3] = ["/a/**/b*", "**/?.a", "/*/[ab]b"];
            static FILTER: LazyLock<Filter> = LazyLock::new(|| filter(&PATTERNS, &[]));
            let matches = |pattern| GlobBuilder::new(pattern).literal_separator(true).build().unwrap().compile_matcher().is_match(&path);
            prop_assert_eq!(named(&FILTER, &path), PATTERNS.into_iter().any(matches));
        }
    }
}
