//! The settings file.
//!
//! Its keys are the flags of `run`, and its values become the defaults of those flags. A flag
//! therefore overrides an environment variable, a variable overrides the file, and the same parser
//! checks all three.

use std::{collections::BTreeMap, error::Error, fmt, fs::File, io::Read, path::Path};

use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Id, builder::PossibleValue};
use serde::{Deserialize, Deserializer, de};
use serde_saphyr::Spanned;

use super::{Cli, UsageError};
use crate::daemon::reload;

const MAX_FILE_BYTES: u64 = 256 << 10;

/// How similar an unknown key must be to a real one, from 0 to 1, for that one to be suggested.
const MIN_SIMILARITY: f64 = 0.75;

/// The validated values in a settings file, by the id of their flag.
#[derive(Clone, Default, PartialEq)]
pub struct Settings(BTreeMap<Id, Vec<String>>);

/// A problem with a settings file. The text is the part of the message after the file's name.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem(String);

impl Problem {
    fn new(message: impl fmt::Display) -> Self {
        Self(format!(": {message}"))
    }

    fn at_line(line: u64, message: impl fmt::Display) -> Self {
        Self(format!(":{line}: {message}"))
    }

    fn from_yaml_error(error: &serde_saphyr::Error) -> Self {
        let message = format!(
            "{}; expected lines of `key: value`, with quotes around a value that starts with * or [",
            error.without_snippet()
        );
        match error.location() {
            Some(location) => Self::at_line(location.line(), message),
            None => Self::new(message),
        }
    }

    pub fn in_file(self, path: &Path) -> UsageError {
        UsageError(format!("{}{}", path.display(), self.0))
    }
}

/// Returns the text of a settings file.
pub fn read(path: &Path) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Problem::new(format!("{error}; check the path given to --config")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Problem::new("the settings file is larger than the limit of 256 KiB"));
    }

    // A file in UTF-16 can be valid UTF-8, but then it contains NUL bytes.
    match String::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => Ok(text),
        _ => Err(Problem::new("the file is not UTF-8 text; save it as UTF-8")),
    }
}

impl Settings {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        Self::parse_yaml(text).map_err(|problem| find_invisible_space(text).unwrap_or(problem))
    }

    fn parse_yaml(text: &str) -> Result<Self, Problem> {
        // An empty file has no map, and a key may have no value.
        let entries: Option<BTreeMap<String, Spanned<Option<Values>>>> =
            serde_saphyr::from_str(text).map_err(|error| Problem::from_yaml_error(&error))?;

        let flags = settable_flags();
        let mut settings = Self::default();
        for (key, entry) in entries.unwrap_or_default() {
            let at_line = |message| Problem::at_line(entry.referenced.line(), message);
            let flag = find_flag(&flags, &key).map_err(at_line)?;
            let Some(Values(values)) = entry.value else { continue };
            check_values(flag, &key, &values).map_err(at_line)?;
            if settings.0.insert(flag.get_id().clone(), values).is_some() {
                return Err(at_line(format!(
                    "`{key}` is set twice, with different uses of `-` and `_`; remove one"
                )));
            }
        }
        Ok(settings)
    }

    /// Parses this process's arguments, with these settings as the defaults.
    pub fn cli(&self) -> Result<Cli, clap::Error> {
        Cli::from_arg_matches(&self.command().try_get_matches()?)
    }

    /// Returns the definition of the command line, with these settings as the defaults. Each
    /// command that accepts `--config` gets the settings for which it has a flag.
    fn command(&self) -> clap::Command {
        let set_default = |flag: Arg| match self.0.get(flag.get_id()) {
            Some(values) => flag.default_values(values),
            None => flag,
        };
        Cli::command().mut_args(set_default).mut_subcommands(|command| {
            let takes_settings = command.get_arguments().any(|flag| flag.get_id() == "config");
            if takes_settings { command.mut_args(set_default) } else { command }
        })
    }

    pub fn values(&self) -> reload::Values {
        self.0.iter().map(|(key, values)| (key.to_string(), values.clone())).collect()
    }
}

/// Looks for a no-break or zero-width space. Text that is copied from a web page often has them,
/// and the user cannot see them, so they are the most useful explanation for any error.
fn find_invisible_space(text: &str) -> Option<Problem> {
    let index = text.lines().position(|line| line.contains(['\u{a0}', '\u{200b}']))?;
    let message = "this line contains a no-break or zero-width space; type the line again";
    Some(Problem::at_line(index as u64 + 1, message))
}

/// Returns the flags that a settings file may set: the global ones and those of `run`, except
/// `--config`.
fn settable_flags() -> Vec<Arg> {
    let command = Cli::command();
    let run = command.find_subcommand("run").expect("there is a run command");
    let flags = run.get_arguments().chain(command.get_arguments());
    flags.filter(|flag| flag.get_id() != "config").cloned().collect()
}

/// Returns the flag for a key, which may be written with `-` or `_`.
fn find_flag<'a>(flags: &'a [Arg], key: &str) -> Result<&'a Arg, String> {
    let id = key.replace('-', "_");
    if let Some(flag) = flags.iter().find(|flag| *flag.get_id() == id) {
        return Ok(flag);
    }

    let hint = match most_similar_id(flags, &id.to_lowercase()) {
        Some(similar) => format!("did you mean `{similar}`?"),
        None => "the keys are the flags in `nodescope run --help`".into(),
    };
    Err(format!("there is no setting `{key}`; {hint}"))
}

fn most_similar_id<'a>(flags: &'a [Arg], unknown: &str) -> Option<&'a Id> {
    flags
        .iter()
        .map(|flag| (flag.get_id(), strsim::jaro(flag.get_id().as_str(), unknown)))
        .filter(|(_, similarity)| *similarity > MIN_SIMILARITY)
        .max_by(|(_, a), (_, b)| a.total_cmp(b))
        .map(|(id, _)| id)
}

fn check_values(flag: &Arg, key: &str, values: &[String]) -> Result<(), String> {
    let is_repeatable = matches!(flag.get_action(), ArgAction::Append);
    if values.len() != 1 && !is_repeatable {
        return Err(format!("`{key}` takes one value, not a list"));
    }

    // clap runs a value parser only as part of a command, so this makes a command with one
    // argument.
    let checker = clap::Command::new("")
        .no_binary_name(true)
        .arg(Arg::new("value").value_parser(flag.get_value_parser().clone()));
    for value in values {
        if let Err(error) = checker.clone().try_get_matches_from(["--", value]) {
            return Err(format!("invalid value for `{key}`: {}", describe_error(flag, &error)));
        }
    }
    Ok(())
}

/// Says why a value was rejected, without the usage text that clap would add.
fn describe_error(flag: &Arg, error: &clap::Error) -> String {
    if let Some(cause) = error.source() {
        return cause.to_string();
    }
    let choices = flag.get_possible_values();
    if choices.is_empty() {
        return error.kind().to_string();
    }
    let names: Vec<_> = choices.iter().map(PossibleValue::get_name).collect();
    format!("expected one of {}", names.join(", "))
}

/// One scalar or a list of them, as text.
struct Values(Vec<String>);

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Values(Vec::new()))
    }
}

/// Defines visitor methods that each turn one type of scalar into text.
macro_rules! visit_scalars {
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

    visit_scalars!(
        visit_str(&str),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64)
    );

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.push(item);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use super::*;
    use crate::{cli::Command, reference};

    /// Returns the address that `run` would listen on with these settings and flags.
    fn listen(text: &str, flags: &[&str]) -> Result<String, String> {
        let command = Settings::parse(text).map_err(|Problem(problem)| problem)?.command();
        let matches = command.get_matches_from(["nodescope", "run"].iter().chain(flags));
        let Command::Run(args) = Cli::from_arg_matches(&matches).unwrap().command else { panic!() };
        Ok(args.listen.to_string())
    }

    #[test]
    fn a_flag_overrides_the_file_and_the_file_overrides_the_default() {
        assert_eq!(listen("", &[]).unwrap(), "127.0.0.1:9464");
        assert!(["0.0.0.0:81", "[::]:81"].contains(&&*listen("listen: :81", &[]).unwrap()));
        assert_eq!(listen("listen: 0.0.0.0:81\n", &[]).unwrap(), "0.0.0.0:81");
        assert_eq!(listen("listen: 0.0.0.0:81\n", &["--listen", "[::1]:82"]).unwrap(), "[::1]:82");
    }

    #[test]
    fn accepts_a_byte_order_mark_crlf_comments_and_empty_values() {
        for text in [
            "\u{feff}# ours\r\nlisten: 81 # port\r\n",
            "---\nevents:\nlog-level: debug\nlisten: '81'\ninclude: ['*.a', b]",
        ] {
            assert_eq!(listen(text, &[]).unwrap(), "127.0.0.1:81", "{text}");
        }
        assert_eq!(listen("# nothing yet\n", &[]).unwrap(), "127.0.0.1:9464");
    }

    #[test]
    fn accepts_the_common_forms_of_sizes_durations_and_addresses() {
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
    fn a_mistake_is_reported_with_its_line_and_cause() {
        let problem = |text| listen(text, &[]).unwrap_err();
        assert_eq!(
            problem("\nlissen: :80"),
            ":2: there is no setting `lissen`; did you mean `listen`?"
        );
        assert_eq!(
            problem("hooks: fast"),
            ":1: invalid value for `hooks`: expected one of auto, fentry, kprobe, tracepoint"
        );
        assert_eq!(problem("listen: [1, 2]"), ":1: `listen` takes one value, not a list");
        assert!(problem("hooks: auto\nhooks: auto").starts_with(":2: "));
        assert!(problem("\nhooks:\u{a0}auto").starts_with(":2: this line contains a no-break"));
        assert!(problem("load-rate: 1\nload_rate: 2").starts_with(":2: "));
        assert!(problem(&format!("include: {}", "[".repeat(100_000))).starts_with(":1: "));
    }

    #[test]
    fn the_reference_lists_every_flag_of_run() {
        let mut command = Cli::command();
        command.build();
        let run = command.find_subcommand("run").unwrap();

        let mut table = "| Flag | Default | Meaning |\n|---|---|---|\n".to_owned();
        for flag in run.get_arguments().filter(|flag| flag.get_id() != "help") {
            let mut default = String::new();
            for value in flag.get_default_values() {
                write!(default, "`{}`", value.display()).unwrap();
            }
            let long = flag.get_long().unwrap();
            let value = &flag.get_value_names().unwrap()[0];
            let help = flag.get_help().unwrap();
            writeln!(table, "| `--{long} {value}` | {default} | {help} |").unwrap();

            let variable = format!("NODESCOPE_{}", flag.get_id().as_str().to_uppercase());
            assert_eq!(flag.get_env().unwrap(), variable.as_str());
        }
        reference::assert_generated("reference/commands.md", "flags", &table);
    }
}
