//! The functions that are probed. To add a parser, add a row.

use std::str::FromStr;

use agent_common::parse::{NO_REGISTER, step, test};
use model::event::StepKind;

/// Arguments and results are counted in machine words: a slice is three, and a string or an
/// interface two. A method's receiver comes first.
#[derive(Clone, Copy, Debug)]
pub struct Row<S = &'static str> {
    /// What events call it.
    pub name: S,
    pub symbol: S,
    pub role: Role,
    /// The argument that holds the input's length.
    pub length: u8,
    /// How failure shows, and in which result.
    pub failure: (u8, u8),
    /// The module and its first version for which the row holds.
    pub since: Option<(&'static str, [u32; 2])>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Probed at its entry and its returns, as this kind of `step`.
    Call(u8),
    YamlInput,
    YamlDelete,
    /// Returns once for each document.
    YamlDocument,
    /// Returns once for each event, so it is probed only for callers that need it.
    YamlEvent,
}

const fn row(
    name: &'static str,
    symbol: &'static str,
    role: Role,
    length: u8,
    failure: (u8, u8),
) -> Row {
    Row { name, symbol, role, length, failure, since: None }
}

/// A Go function that takes its whole input.
const fn whole(name: &'static str, symbol: &'static str, length: u8, error: u8) -> Row {
    row(name, symbol, Role::Call(step::PARSE), length, (test::ERROR, error))
}

/// A Go function that reads a stream, and returns `io.EOF` at its end.
const fn stream(name: &'static str, symbol: &'static str) -> Row {
    row(name, symbol, Role::Call(step::PARSE), NO_REGISTER, (test::STREAM_ERROR, 0))
}

const fn remote(symbol: &'static str) -> Row {
    row("viper", symbol, Role::Call(step::REMOTE), NO_REGISTER, (test::ERROR, 1))
}

const fn libyaml(symbol: &'static str, role: Role, length: u8) -> Row {
    row("libyaml", symbol, role, length, (test::NONE, 0))
}

/// BurntSushi's metadata comes before its error: twelve words, which only arm64 has registers for.
const AFTER_METADATA: u8 = if cfg!(target_arch = "aarch64") { 12 } else { 0 };

/// Exported one-line wrappers are inlined, so these are the functions behind them.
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

/// On most services' request path, and a probe costs its trap even when it reports nothing.
pub const JSON: &[Row] = &[
    whole("encoding/json", "encoding/json.Unmarshal", 1, 0),
    stream("encoding/json", "encoding/json.(*Decoder).Decode"),
    // From Go 1.27, `encoding/json.Unmarshal` is a one-line wrapper of this.
    whole("encoding/json", "encoding/json/v2.Unmarshal", 1, 0),
    whole("encoding/json", "encoding/json/v2.UnmarshalRead", NO_REGISTER, 0),
];

/// Ruby's binding keeps its parser until a garbage collection, so its parses can only be ended
/// by watching each event. This function is how it is recognised.
pub const RUBY_BINDING: &str = "Init_psych_parser";

pub const MAX_USER_FUNCTIONS: usize = 64;

pub type Function = Row<String>;

/// The built-in rows, then the user's. Probes know a function by its place here.
pub fn functions(json: bool, of_user: &[Function]) -> Vec<Function> {
    let owned = |&Row { name, symbol, role, length, failure, since }: &Row| Row {
        name: name.into(),
        symbol: symbol.into(),
        role,
        length,
        failure,
        since,
    };
    BUILT_IN
        .iter()
        .chain(JSON.iter().filter(|_| json))
        .map(owned)
        .chain(of_user.iter().cloned())
        .collect()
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

/// `parse:SYMBOL` or `reload:SYMBOL`, then perhaps `:fails=HOW`.
impl FromStr for Function {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (role, rest) = match text.split_once(':') {
            Some(("parse", rest)) => (Role::Call(step::USER_PARSE), rest),
            Some(("reload", rest)) => (Role::Call(step::USER_RELOAD), rest),
            _ => return Err("expected parse:FUNCTION or reload:FUNCTION"),
        };
        let (symbol, how) = rest.split_once(":fails=").unzip();
        let symbol = symbol.unwrap_or(rest);
        if !(1..=512).contains(&symbol.len()) || symbol.contains([':', ' ']) {
            return Err(
                "expected a function as `nm` or `go tool nm` names it, then perhaps :fails=HOW",
            );
        }
        let failure = match how {
            None => (test::NONE, 0),
            Some("nonzero") => (test::NONZERO, 0),
            Some("zero") => (test::ZERO, 0),
            Some("negative") => (test::NEGATIVE, 0),
            Some("null") => (test::NULL, 0),
            Some("error") => (test::ERROR, 0),
            Some(how) => {
                let word = how
                    .strip_prefix("error@")
                    .and_then(|word| word.parse().ok())
                    .filter(|word| *word < 8);
                (
                    test::ERROR,
                    word.ok_or(
                        "expected fails= to be error, error@0 to error@7, nonzero, zero, negative or null",
                    )?,
                )
            }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reference;

    #[test]
    fn a_users_function_says_what_it_is_and_how_it_fails() {
        let function: Function = "parse:main.(*App).load:fails=error@1".parse().unwrap();
        assert_eq!(
            (&*function.symbol, function.kind(), function.failure),
            ("main.(*App).load", StepKind::UserParse, (test::ERROR, 1))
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
        let page = reference::page("operate/parsers.md");
        for row in BUILT_IN.iter().chain(JSON) {
            assert!(page.contains(&format!("| `{}` |", row.name)), "{}", row.name);
        }
    }
}
