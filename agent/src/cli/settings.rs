//! The settings file. Its keys are the flags of `run`, and its values become their defaults, so
//! a flag beats a variable, a variable beats the file, and all three are checked alike.

use std::{collections::BTreeMap, error::Error, fmt, fs::File, io::Read, path::Path};

use anyhow::Result;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser};
use serde::{Deserialize, Deserializer, de};
use serde_saphyr::Spanned;

use super::{Cli, Command, Usage};

const MAX_BYTES: u64 = 256 << 10;

pub fn parse() -> Result<Cli> {
    let cli = Cli::parse();
    let Command::Run(run) = &cli.command else { return Ok(cli) };
    let Some(path) = &run.config else { return Ok(cli) };
    let in_file = |problem: String| Usage(format!("{}{problem}", path.display()));
    let command = with_defaults(Cli::command(), &read(path).map_err(in_file)?).map_err(in_file)?;
    Ok(Cli::from_arg_matches(&command.get_matches())?)
}

/// An error here, and below, is the rest of a message that starts with the file's name.
fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let file = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    file.map_err(|error| format!(": {error}; check the path given to --config"))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(": a settings file may hold at most 256 KiB".into());
    }
    String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .ok_or_else(|| ": this is not UTF-8 text; save it as UTF-8".into())
}

fn with_defaults(mut command: clap::Command, text: &str) -> Result<clap::Command, String> {
    let run = Cli::command().find_subcommand("run").cloned().expect("there is a run command");
    let flags: Vec<_> = run
        .get_arguments()
        .chain(command.get_arguments())
        .filter(|flag| flag.get_id() != "config")
        .cloned()
        .collect();
    let settings: Option<BTreeMap<String, Spanned<Option<Values>>>> = serde_saphyr::from_str(text)
        .map_err(|error| {
            let line =
                error.location().map(|place| format!(":{}", place.line())).unwrap_or_default();
            format!("{line}: {}; expected lines of `key: value`", error.without_snippet())
        })?;
    for (key, setting) in settings.into_iter().flatten() {
        let at_line = |problem| format!(":{}: {problem}", setting.referenced.line());
        let flag = find(&flags, &key).map_err(at_line)?;
        let Some(Values(values)) = setting.value else { continue };
        check(flag, &key, &values).map_err(at_line)?;
        let set = |flag: Arg| flag.default_values(values);
        command = match flag.is_global_set() {
            true => command.mut_arg(flag.get_id(), set),
            false => command.mut_subcommand("run", |run| run.mut_arg(flag.get_id(), set)),
        };
    }
    Ok(command)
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
    use crate::reference;

    fn listen(text: &str, flags: &[&str]) -> Result<String, String> {
        let command = with_defaults(Cli::command(), text)?;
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
        reference::assert_generated("commands.md", "flags", &table);
    }
}
