//! Writes any text so that a reader of Markdown shows it as it is.

use std::fmt::Write;

use super::{lines, spans};

/// These can begin emphasis, a link, HTML, an entity, a table's cell, a heading or a formula.
const SPECIAL: &str = r"\`*_[]<>&|~#$";

pub fn inline(sentence: &str) -> String {
    let mut markdown = String::new();
    for span in spans(sentence) {
        // A table ends its cell at a bar, even within a command.
        if span.is_code && !span.text.contains('|') {
            let _ = write!(markdown, "`{}`", span.text);
        } else if span.is_code {
            escape(&format!("`{}`", span.text), &mut markdown);
        } else {
            escape(&span.text, &mut markdown);
        }
    }
    markdown.trim_start().into()
}

fn escape(text: &str, markdown: &mut String) {
    for (at, character) in text.char_indices() {
        let so_far = markdown.trim_start();
        let begins_list = match character {
            '-' | '+' | '=' => so_far.is_empty(),
            '.' | ')' => !so_far.is_empty() && so_far.bytes().all(|byte| byte.is_ascii_digit()),
            _ => false,
        };
        let begins_link =
            text[at..].starts_with("://") || (character == '.' && so_far.ends_with("www"));
        if SPECIAL.contains(character) || begins_list || begins_link {
            markdown.push('\\');
        }
        markdown.push(character);
    }
}

/// Returns a block of code, with each line indented by `indent`. Its fence is longer than any within it.
pub fn block(text: &str, indent: &str) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    let block = format!("{fence}text\n{}\n{fence}", lines(text));
    block.lines().fold(String::new(), |all, line| all + indent + line + "\n")
}
