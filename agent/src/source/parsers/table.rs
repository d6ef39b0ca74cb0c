//! The table of the functions that are probed. To add a parser, add a row.

use std::str::FromStr;

use agent_common::parse::{NO_REGISTER, step, test};
use model::event::StepKind;

/// One function to probe.
///
/// Arguments and results are counted in machine words: a slice is three, and a string or an
/// interface two. A method's receiver comes first.
#[derive(Clone, Copy, Debug)]
pub struct Row<S = &'static str> {
    /// The parser's name in events.
    pub name: S,
    pub symbol: S,
    pub role: Role,
    /// The argument that holds the input's length.
    pub length: u8,
    pub failure: Failure,
    /// A Go module, and the first major and minor version of it that the row is correct for.
    pub since: Option<(&'static str, [u32; 2])>,
}

/// How a function shows that it has failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Failure {
    /// One of the constants in [`mod@test`].
    pub test: u8,
    /// The result that is tested.
    pub result: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The function is probed at its entry and its returns, and is reported as this kind of `step`.
    Call(u8),
    /// The function gives a libyaml parser its input.
    YamlInput,
    /// The function frees a libyaml parser.
    YamlDelete,
    /// The function returns once for each document.
    YamlDocument,
    /// The function returns once for each event, so it is probed only for callers that need it.
    YamlEvent,
}

const fn row(
    name: &'static str,
    symbol: &'static str,
    role: Role,
    length: u8,
    failure: Failure,
) -> Row {
    Row { name, symbol, role, length, failure, since: None }
}

/// A Go function that takes its whole input. `error` is the result that holds its error.
const fn whole(name: &'static str, symbol: &'static str, length: u8, error: u8) -> Row {
    row(name, symbol, Role::Call(step::PARSE), length, Failure { test: test::ERROR, result: error })
}

/// A Go function that reads a stream, and returns `io.EOF` at its end.
const fn stream(name: &'static str, symbol: &'static str) -> Row {
    row(
        name,
        symbol,
        Role::Call(step::PARSE),
        NO_REGISTER,
        Failure { test: test::STREAM_ERROR, result: 0 },
    )
}

/// A viper function that fetches config from a remote store.
const fn remote(symbol: &'static str) -> Row {
    row(
        "viper",
        symbol,
        Role::Call(step::REMOTE),
        NO_REGISTER,
        Failure { test: test::ERROR, result: 1 },
    )
}

const fn libyaml(symbol: &'static str, role: Role, length: u8) -> Row {
    row("libyaml", symbol, role, length, Failure { test: test::NONE, result: 0 })
}

/// The result that holds the error of `BurntSushi/toml`'s `Decode`. Twelve words of metadata come
/// before the error, and only arm64 has enough registers for them.
const AFTER_METADATA: u8 = if cfg!(target_arch = "aarch64") { 12 } else { 0 };

/// The functions that are always probed. Go inlines exported one-line wrappers, so the rows name
/// the functions behind them.
#[rustfmt::skip]
pub const BUILT_IN: &[Row] = &[
    libyaml("yaml_parser_delete", Role::YamlDelete, NO_REGISTER),
    libyaml("yaml_parser_load", Role::YamlDocument, NO_REGISTER),
    libyaml("yaml_parser_parse", Role::YamlEvent, NO_REGISTER),
    libyaml("yaml_parser_set_input", Role::YamlInput, NO_REGISTER),
    libyaml("yaml_parser_set_input_file", Role::YamlInput, NO_REGISTER),
    libyaml("yaml_parser_set_input_string", Role::YamlInput, 2),
    whole("viper", "github.com/spf13/viper.(*Viper).unmarshalReader", NO_REGISTER, 0),
    remote("github.com/spf13/viper.(*Viper).getRemoteConfig"),
    remote("github.com/spf13/viper.(*Viper).watchRemoteConfig"),
    whole("koanf", "github.com/knadh/koanf/parsers/yaml.(*YAML).Unmarshal", 2, 1),
    whole("koanf", "github.com/knadh/koanf/parsers/json.(*JSON).Unmarshal", 2, 1),
    whole("koanf", "github.com/knadh/koanf/parsers/toml.(*TOML).Unmarshal", 2, 1),
    whole("koanf", "github.com/knadh/koanf/parsers/toml/v2.(*TOML).Unmarshal", 2, 1),
    whole("koanf", "github.com/knadh/koanf/parsers/hcl.(*HCL).Unmarshal", 2, 1),
    whole("koanf", "github.com/knadh/koanf/parsers/dotenv.(*DotEnv).Unmarshal", 2, 1),
    whole("sigs.k8s.io/yaml", "sigs.k8s.io/yaml.unmarshal", 1, 0),
    whole("sigs.k8s.io/yaml", "sigs.k8s.io/yaml.yamlUnmarshal", 1, 0),
    whole("sigs.k8s.io/yaml", "sigs.k8s.io/yaml/goyaml%2ev2.unmarshal", 1, 0),
    whole("gopkg.in/yaml.v2", "gopkg.in/yaml%2ev2.unmarshal", 1, 0),
    stream("gopkg.in/yaml.v2", "gopkg.in/yaml%2ev2.(*Decoder).Decode"),
    whole("gopkg.in/yaml.v3", "gopkg.in/yaml%2ev3.unmarshal", 1, 0),
    stream("gopkg.in/yaml.v3", "gopkg.in/yaml%2ev3.(*Decoder).Decode"),
    whole("go.yaml.in/yaml/v2", "go.yaml.in/yaml/v2.unmarshal", 1, 0),
    stream("go.yaml.in/yaml/v2", "go.yaml.in/yaml/v2.(*Decoder).Decode"),
    whole("go.yaml.in/yaml/v3", "go.yaml.in/yaml/v3.unmarshal", 1, 0),
    stream("go.yaml.in/yaml/v3", "go.yaml.in/yaml/v3.(*Decoder).Decode"),
    whole("go.yaml.in/yaml/v4", "go.yaml.in/yaml/v4/internal/libyaml.Load", 1, 0),
    stream("go.yaml.in/yaml/v4", "go.yaml.in/yaml/v4/internal/libyaml.(*Loader).Load"),
    whole("goccy/go-yaml", "github.com/goccy/go-yaml.UnmarshalContext", 3, 0),
    stream("goccy/go-yaml", "github.com/goccy/go-yaml.(*Decoder).DecodeContext"),
    whole("pelletier/go-toml", "github.com/pelletier/go-toml.LoadBytes", 1, 1),
    whole("pelletier/go-toml", "github.com/pelletier/go-toml/v2.Unmarshal", 1, 0),
    whole("pelletier/go-toml", "github.com/pelletier/go-toml/v2.(*Decoder).Decode", NO_REGISTER, 0),
    Row {
        since: Some(("github.com/BurntSushi/toml", [1, 2])),
        ..whole("BurntSushi/toml", "github.com/BurntSushi/toml.(*Decoder).Decode", NO_REGISTER, AFTER_METADATA)
    },
    whole("BurntSushi/toml", "github.com/BurntSushi/toml.parse", 1, 1),
];

/// These functions are probed only on request. They are on most services' request path, and each
/// hit costs a trap even when the probe reports nothing.
pub const JSON: &[Row] = &[
    whole("encoding/json", "encoding/json.Unmarshal", 1, 0),
    stream("encoding/json", "encoding/json.(*Decoder).Decode"),
    // From Go 1.27, `encoding/json.Unmarshal` is a one-line wrapper of this.
    whole("encoding/json", "encoding/json/v2.Unmarshal", 1, 0),
    whole("encoding/json", "encoding/json/v2.UnmarshalRead", NO_REGISTER, 0),
];

/// The symbol that identifies Ruby's libyaml binding. The binding keeps its parser until a garbage
/// collection, so the end of a parse can only be seen by probing each event.
pub const RUBY_BINDING: &str = "Init_psych_parser";

pub const MAX_USER_FUNCTIONS: usize = 64;

pub type Function = Row<String>;

/// Returns the built-in rows, followed by the user's. Probes identify a function by its index here.
pub fn functions(json: bool, of_user: &[Function]) -> Vec<Function> {
    let owned = |&Row { name, symbol, role, length, failure, since }: &Row| Row {
        name: name.into(),
        symbol: symbol.into(),
        role,
        length,
        failure,
        since,
    };

    let mut functions: Vec<Function> = BUILT_IN.iter().map(owned).collect();
    if json {
        functions.extend(JSON.iter().map(owned));
    }
    functions.extend_from_slice(of_user);
    functions
}

impl Function {
    pub fn kind(&self) -> StepKind {
        match self.role {
            Role::Call(step::USER_PARSE) => StepKind::UserParse,
            Role::Call(step::USER_RELOAD) => StepKind::Reload,
            _ => StepKind::Parse,
        }
    }
}

/// Parses `parse:SYMBOL` or `reload:SYMBOL`, optionally followed by `:fails=HOW`.
impl FromStr for Function {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (role, rest) = match text.split_once(':') {
            Some(("parse", rest)) => (Role::Call(step::USER_PARSE), rest),
            Some(("reload", rest)) => (Role::Call(step::USER_RELOAD), rest),
            _ => return Err("expected parse:FUNCTION or reload:FUNCTION"),
        };
        let (symbol, how) = match rest.split_once(":fails=") {
            Some((symbol, how)) => (symbol, Some(how)),
            None => (rest, None),
        };
        if !(1..=512).contains(&symbol.len()) || symbol.contains([':', ' ']) {
            return Err(
                "expected a function as `nm` or `go tool nm` names it, optionally followed by :fails=HOW",
            );
        }
        let failure = match how {
            Some(how) => how.parse()?,
            None => Failure { test: test::NONE, result: 0 },
        };
        Ok(Self {
            name: symbol.into(),
            symbol: symbol.into(),
            role,
            length: NO_REGISTER,
            failure,
            since: None,
        })
    }
}

/// Parses the `HOW` of `:fails=HOW`.
impl FromStr for Failure {
    type Err = &'static str;

    fn from_str(how: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str =
            "expected fails= to be error, error@0 to error@7, nonzero, zero, negative or null";

        if let Some(result) = how.strip_prefix("error@") {
            return match result.parse() {
                Ok(result @ 0..=7) => Ok(Self { test: test::ERROR, result }),
                _ => Err(EXPECTED),
            };
        }
        let test = match how {
            "nonzero" => test::NONZERO,
            "zero" => test::ZERO,
            "negative" => test::NEGATIVE,
            "null" => test::NULL,
            "error" => test::ERROR,
            _ => return Err(EXPECTED),
        };
        Ok(Self { test, result: 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reference;

    #[test]
    fn a_users_function_says_what_it_is_and_how_it_fails() {
        let function: Function = "parse:main.(*App).load:fails=error@1".parse().unwrap();
        assert_eq!(
            (&*function.symbol, function.kind(), function.failure),
            ("main.(*App).load", StepKind::UserParse, Failure { test: test::ERROR, result: 1 })
        );
        for text in [
            "main.load",
            "parse:",
            "reload:f:error",
            "parse:f:fails=often",
            "parse:f:fails=error@9",
        ] {
            assert!(text.parse::<Function>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_reference_lists_every_parser() {
        let page = reference::page("reference/support.md");
        for row in BUILT_IN.iter().chain(JSON) {
            assert!(page.contains(&format!("| `{}` |", row.name)), "{}", row.name);
        }
    }
}
