//! The settings file. Its keys are the flags of `run`, and its values become their defaults, so
//! a flag beats a variable, a variable beats the file, and all three are checked alike.

use std::{collections::BTreeMap, error::Error, fmt, fs::File, io::Read, path::Path};

use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Id};
use serde::{Deserialize, Deserializer, de};
use serde_saphyr::Spanned;

use super::{Cli, Usage};
use crate::daemon::reload;

const MAX_BYTES: u64 = 256 << 10;

/// The values that a file gives, each already checked.
#[derive(Clone, Default, PartialEq)]
pub struct Settings(BTreeMap<Id, Vec<String>>);

/// A problem, as the rest of a message that starts with the file's name.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem(String);

impl Problem {
    pub fn in_file(self, path: &Path) -> Usage {
        Usage(format!("{}{}", path.display(), self.0))
    }
}

pub fn read(path: &Path) -> Result<String, Problem> {
    let (mut bytes, problem) = (Vec::new(), |text: &str| Problem(format!(": {text}")));
    let file = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    file.map_err(|error| problem(&format!("{error}; check the path given to --config")))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(problem("a settings file may hold at most 256 KiB"));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| problem("this is not UTF-8 text; save it as UTF-8"))
}

impl Settings {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        Self::check(text).map_err(|problem| {
            // They come with text that is copied from a web page, and cannot be seen.
            let odd = text.lines().position(|line| line.contains(['\u{a0}', '\u{200b}']));
            let blame = |index| {
                Problem(format!(
                    ":{}: this has a no-break or zero-width space; type the line again",
                    index + 1
                ))
            };
            odd.map_or(problem, blame)
        })
    }

    fn check(text: &str) -> Result<Self, Problem> {
        let command = Cli::command();
        let run = command.find_subcommand("run").expect("there is a run command");
        let flags = run.get_arguments().chain(command.get_arguments());
        let flags: Vec<_> = flags.filter(|flag| flag.get_id() != "config").cloned().collect();
        let lines: Option<BTreeMap<String, Spanned<Option<Values>>>> = serde_saphyr::from_str(text)
            .map_err(|error| {
                let line =
                    error.location().map(|place| format!(":{}", place.line())).unwrap_or_default();
                Problem(format!(
                    "{line}: {}; expected lines of `key: value`, with quotes around a value that starts with * or [",
                    error.without_snippet()
                ))
            })?;
        let mut settings = Self::default();
        for (key, setting) in lines.into_iter().flatten() {
            let at_line = |problem| Problem(format!(":{}: {problem}", setting.referenced.line()));
            let flag = find(&flags, &key).map_err(at_line)?;
            let Some(Values(values)) = setting.value else { continue };
            check(flag, &key, &values).map_err(at_line)?;
            if settings.0.insert(flag.get_id().clone(), values).is_some() {
                return Err(at_line(format!(
                    "`{key}` is also set under its other spelling; keep one"
                )));
            }
        }
        Ok(settings)
    }

    /// This process's arguments, with these settings beneath them.
    pub fn cli(&self) -> Result<Cli, clap::Error> {
        Cli::from_arg_matches(&self.command().try_get_matches()?)
    }

    /// Each command that takes `--config` gets the settings that it has a flag for.
    fn command(&self) -> clap::Command {
        let set = |flag: Arg| match self.0.get(flag.get_id()) {
            Some(values) => flag.default_values(values),
            None => flag,
        };
        Cli::command().mut_args(set).mut_subcommands(|command| {
            let takes_settings = command.get_arguments().any(|flag| flag.get_id() == "config");
            if takes_settings { command.mut_args(set) } else { command }
        })
    }

    pub fn values(&self) -> reload::Values {
        self.0.iter().map(|(key, values)| (key.to_string(), values.clone())).collect()
    }
}

fn find<'a>(flags: &'a [Arg], key: &str) -> Result<&'a Arg, String> {
    let wanted = key.replace('-', "_");
    flags.iter().find(|flag| *flag.get_id() == wanted).ok_or_else(|| {
        let likeness = flags.iter().map(|flag| {
            (strsim::jaro(flag.get_id().as_str(), &wanted.to_lowercase()), flag.get_id())
        });
        match likeness.filter(|(likeness, _)| *likeness > 0.75).max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, closest)) => format!("there is no setting `{key}`; did you mean `{closest}`?"),
            None => format!(
                "there is no setting `{key}`; the keys are the flags in `nodescope run --help`"
            ),
        }
    })
}

fn check(flag: &Arg, key: &str, values: &[String]) -> Result<(), String> {
    if values.len() != 1 && !matches!(flag.get_action(), ArgAction::Append) {
        return Err(format!("`{key}` takes one value, not a list"));
    }
    let alone = clap::Command::new("")
        .no_binary_name(true)
        .arg(Arg::new("value").value_parser(flag.get_value_parser().clone()));
    values.iter().try_for_each(|value| {
        let error = match alone.clone().try_get_matches_from(["--", value]) {
            Ok(_) => return Ok(()),
            Err(error) => error,
        };
        let choices: Vec<_> =
            flag.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).collect();
        let cause = match error.source() {
            Some(cause) => cause.to_string(),
            None if choices.is_empty() => error.kind().to_string(),
            None => format!("expected one of {}", choices.join(", ")),
        };
        Err(format!("the value of `{key}` is wrong: {cause}"))
    })
}

/// One scalar or a list of them, as text.
struct Values(Vec<String>);

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Values(Vec::new()))
    }
}

macro_rules! scalars {
    ($($visit:ident($scalar:ty)),*) => {$(
        fn $visit<E>(self, scalar: $scalar) -> Result<Self, E> {
            Ok(Self(vec![scalar.to_string()]))
        }
    )*};
}

impl<'de> de::Visitor<'de> for Values {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value or a list of values")
    }

    scalars!(visit_str(&str), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.push(item);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{cli::Command, reference};

    fn listen(text: &str, flags: &[&str]) -> Result<String, String> {
        let command = Settings::parse(text).map_err(|Problem(problem)| problem)?.command();
        let matches = command.get_matches_from(["nodescope", "run"].iter().chain(flags));
        let Command::Run(args) = Cli::from_arg_matches(&matches).unwrap().command else { panic!() };
        Ok(args.listen.to_string())
    }

    #[test]
    fn a_flag_beats_the_file_and_the_file_beats_the_default() {
        assert_eq!(listen("", &[]).unwrap(), "127.0.0.1:9464");
        assert!(["0.0.0.0:81", "[::]:81"].contains(&&*listen("listen: :81", &[]).unwrap()));
        assert_eq!(listen("listen: 0.0.0.0:81\n", &[]).unwrap(), "0.0.0.0:81");
        assert_eq!(listen("listen: 0.0.0.0:81\n", &["--listen", "[::1]:82"]).unwrap(), "[::1]:82");
    }

    #[test]
    fn files_work_as_people_save_them() {
        for text in [
            "\u{feff}# ours\r\nlisten: 81 # port\r\n",
            "---\nevents:\nlog-level: debug\nlisten: '81'\ninclude: ['*.a', b]",
        ] {
            assert_eq!(listen(text, &[]).unwrap(), "127.0.0.1:81", "{text}");
        }
        assert_eq!(listen("# nothing yet\n", &[]).unwrap(), "127.0.0.1:9464");
    }

    #[test]
    fn sizes_durations_and_addresses_work_as_people_write_them() {
        for text in [
            "journal_max_size: 512Mi",
            "journal_max_size: 512M",
            "journal_max_size: 1.5 GiB",
            "journal_max_size: 1000000",
            "stale_after: 90s",
            "stale_after: 1m30s",
            "stale_after: 1 hour",
            "otlp_endpoint: jaeger:4317",
            "otlp_endpoint: jaeger",
            "otlp_endpoint: '[::1]:4317'",
            "otlp_endpoint: http://[::1]:4317",
            "listen: '[::1]:9464'",
            "listen: localhost:9464",
            "parse_json: yes",
            "parser_probes: Off",
        ] {
            assert!(listen(text, &[]).is_ok(), "{text}");
        }
        for (text, cause) in [
            ("stale_after: 90", "unit"),
            ("stale_after: soon", "such as 90s"),
            ("probe_keep: 500000000000y", "at most 1000y"),
            ("listen: [::1]:9464", "quotes"),
            ("include: *.xml", "quotes"),
            ("otlp_endpoint: ::1:4317", "brackets"),
        ] {
            let problem = listen(text, &[]).unwrap_err();
            assert!(problem.starts_with(":1: ") && problem.contains(cause), "{problem}");
        }
    }

    #[test]
    fn a_mistake_is_told_with_its_line_and_cause() {
        let problem = |text| listen(text, &[]).unwrap_err();
        assert_eq!(
            problem("\nlissen: :80"),
            ":2: there is no setting `lissen`; did you mean `listen`?"
        );
        assert_eq!(
            problem("hooks: fast"),
            ":1: the value of `hooks` is wrong: expected one of auto, fentry, kprobe, tracepoint"
        );
        assert_eq!(problem("listen: [1, 2]"), ":1: `listen` takes one value, not a list");
        assert!(problem("hooks: auto\nhooks: auto").starts_with(":2: "));
        assert!(problem("\nhooks:\u{a0}auto").starts_with(":2: this has a no-break"));
        assert!(problem("load-rate: 1\nload_rate: 2").starts_with(":2: "));
        assert!(problem(&format!("include: {}", "[".repeat(100_000))).starts_with(":1: "));
    }

    #[test]
    fn the_reference_lists_every_flag_of_run() {
        let mut command = Cli::command();
        command.build();
        let mut table = "| Flag | Default | Meaning |\n|---|---|---|\n".to_owned();
        for flag in command
            .find_subcommand("run")
            .unwrap()
            .get_arguments()
            .filter(|flag| flag.get_id() != "help")
        {
            let default: String = flag
                .get_default_values()
                .iter()
                .map(|value| format!("`{}`", value.display()))
                .collect();
            let (long, value) = (flag.get_long().unwrap(), &flag.get_value_names().unwrap()[0]);
            assert_eq!(
                flag.get_env().unwrap(),
                &*format!("NODESCOPE_{}", flag.get_id().as_str().to_uppercase())
            );
            table +=
                &format!("| `--{long} {value}` | {default} | {} |\n", flag.get_help().unwrap());
        }
        reference::assert_generated("reference/commands.md", "flags", &table);
    }
}
