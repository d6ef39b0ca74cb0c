//! Lays a story out as a page to share: one HTML file that loads nothing, or Markdown.
//!
//! The templates in `templates/` escape all that they insert. Workloads choose their own names, so nothing
//! here marks a text as safe.

mod chart;
mod flame;
mod heading;
mod markdown;
mod marks;
#[cfg(test)]
mod tests;

use askama::Template;
use model::{Printable, event::SiteKind, start_of};

use self::{chart::Chart, flame::Flame, heading::Heading};
use crate::story::Story;

/// With these caps, a page stays under 300 KiB whatever its workload's names are.
const MAX_SENTENCE_BYTES: usize = 1500;
const MAX_NAME_BYTES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Html,
    Markdown,
}

#[derive(Template)]
#[template(path = "incident.html")]
struct Html<'a> {
    story: &'a Story<'a>,
    heading: Heading,
    chart: Option<Chart>,
    /// The way from a root to the collection that keeps growing.
    holder: Vec<String>,
    flame: Option<Flame>,
}

#[derive(Template)]
#[template(path = "incident.md")]
struct Markdown<'a> {
    story: &'a Story<'a>,
    heading: Heading,
}

/// The page of a story of which only the text is known.
#[derive(Template)]
#[template(path = "plain.html")]
struct PlainHtml<'a> {
    title: &'a str,
    text: &'a str,
}

impl Format {
    pub fn page(self, story: &Story) -> String {
        let heading = Heading::of(story);
        if self == Self::Markdown {
            return Markdown { story, heading }.to_string();
        }
        let sites = story.situation.sites;
        let holder =
            sites.and_then(|sites| sites.lead()).filter(|site| site.kind == SiteKind::Holder);
        let holder = holder.into_iter().flat_map(|site| flame::steps_of(site)).map(name).collect();
        let (chart, flame) = (Chart::of(story), sites.and_then(Flame::of));
        Html { story, heading, chart, holder, flame }.to_string()
    }

    pub fn page_of_text(self, title: &str, text: &str) -> String {
        match self {
            Self::Html => PlainHtml { title: &name(title), text: &lines(text) }.to_string(),
            Self::Markdown => markdown::block(text, ""),
        }
    }
}

/// A part of a sentence.
struct Span {
    text: String,
    is_code: bool,
}

/// Splits a sentence at the backquotes around its commands. Those within a word belong to a name, and stay.
fn spans(sentence: &str) -> Vec<Span> {
    let sentence = self::sentence(sentence);
    let mut rest = sentence.as_str();
    let mut spans = Vec::new();
    while let Some((before, after)) = rest.split_once(" `")
        && let Some((code, after)) = after.split_once('`')
        && !code.trim().is_empty()
        && !after.starts_with(|next: char| next == '`' || next.is_alphanumeric())
    {
        spans.push(Span { text: format!("{before} "), is_code: false });
        spans.push(Span { text: code.into(), is_code: true });
        rest = after;
    }
    spans.push(Span { text: rest.into(), is_code: false });
    spans
}

fn name(text: &str) -> String {
    cut(text, MAX_NAME_BYTES)
}

fn sentence(text: &str) -> String {
    cut(text, MAX_SENTENCE_BYTES)
}

/// Shortens a text, so that it has at most about `max_bytes` even once it is escaped.
fn cut(text: &str, max_bytes: usize) -> String {
    const ESCAPE_BYTES: usize = "&#60;".len();
    let text = Printable(text).to_string();
    let escapes = text.matches(['<', '>', '&', '"', '\'']).count();
    let room = max_bytes.saturating_sub(escapes * (ESCAPE_BYTES - 1));
    start_of(&text, room.max(max_bytes / ESCAPE_BYTES))
}

/// Keeps the line ends of a text, and shows its other control characters.
fn lines(text: &str) -> String {
    text.lines().map(sentence).collect::<Vec<_>>().join("\n")
}
