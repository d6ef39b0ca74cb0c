//! Lays a story out for a terminal.

use std::fmt::Write;

use model::Printable;

use super::Story;
use crate::phrases::paragraph;

const BULLET: &str = "  - ";

impl Story<'_> {
    pub fn text(&self) -> String {
        let mut text = String::new();
        if let Some(verdict) = &self.verdict {
            text += &(paragraph("", &format!("Verdict: {verdict}")) + "\n");
        }
        text += &paragraph("", &self.opening);
        text += &section("Evidence:\n", BULLET, self.evidence);
        text += &section("What grew:\n", BULLET, &self.growth);
        text.extend(self.circumstances.chunks(1).map(|one| section("", "", one)));
        if let Some(chart) = &self.chart {
            let _ = write!(text, "\n{}:\n{chart}", self.levels.title);
        }
        text += &section("", "", &self.details);
        text += &section("What led up to it:\n", BULLET, &self.lead_up);

        text += "\nWhat to do:\n";
        for step in &self.steps {
            text += &paragraph(BULLET, step.advice);
            for line in step.patch.into_iter().flat_map(str::lines) {
                let _ = writeln!(text, "      {}", Printable(line));
            }
        }
        text + &section("", "", &self.context)
    }
}

/// Returns a blank line, the heading and the items, or nothing if there are no items.
fn section(heading: &str, bullet: &str, items: &[String]) -> String {
    if items.is_empty() {
        return String::new();
    }
    let mut text = format!("\n{heading}");
    for item in items {
        text += &paragraph(bullet, item);
    }
    text
}
