//! Laying the screen out.

use model::Printable;
use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Color, Style, Stylize},
    text::{Line, Span},
    widgets,
    widgets::{Block, Borders, Paragraph, Table, Wrap},
};

use super::{
    Screen, View,
    table::{Column, Row, Tone},
};

const DETAILS_HEIGHT: u16 = 7;

impl Screen {
    pub fn draw(&mut self, frame: &mut Frame) {
        let (rows, notice) = (self.rows(), self.notice());
        let position = self.position(&rows);
        let chosen = rows
            .get(position)
            .filter(|_| self.has_details && frame.area().height > 2 * DETAILS_HEIGHT);
        let [top, below_top, middle, details, bottom] = Layout::vertical([
            Constraint::Length(1),
            Constraint::Length(if notice.is_some() { 2 } else { 1 }),
            Constraint::Fill(1),
            Constraint::Length(chosen.map_or(0, |_| DETAILS_HEIGHT)),
            Constraint::Length(1),
        ])
        .areas(frame.area());

        frame.render_widget(
            Line::from(format!("{}  {} UTC", self.address, self.status.snapshot.time.of_day()))
                .right_aligned(),
            top,
        );
        frame.render_widget(self.tabs(), top);
        let notice = Paragraph::new(Printable(&notice.unwrap_or_default()).to_string())
            .wrap(Wrap { trim: true });
        frame.render_widget(notice.style(self.style(Tone::Uneasy)), below_top);
        let table = self.table(&rows, middle);
        self.scroll.select(Some(position));
        frame.render_stateful_widget(table, middle, &mut self.scroll);
        if let Some(row) = chosen {
            let lines: Vec<Line> =
                row.details.iter().map(|line| Printable(line).to_string().into()).collect();
            let frame_top =
                Block::new().borders(Borders::TOP).title(format!("─ {} ", Printable(&row.key)));
            frame.render_widget(
                Paragraph::new(lines).wrap(Wrap { trim: true }).block(frame_top),
                details,
            );
        }
        frame.render_widget(Line::from(self.help(rows.len())).dim(), bottom);
    }

    fn style(&self, tone: Tone) -> Style {
        match tone {
            Tone::Alarming if self.has_colour => Style::new().fg(Color::LightRed),
            Tone::Uneasy if self.has_colour => Style::new().fg(Color::Yellow),
            _ => Style::new(),
        }
    }

    fn notice(&self) -> Option<String> {
        if let Some(problem) = &self.problem {
            return Some(format!("These figures are old: {problem}"));
        }
        let failed = self.status.probes.iter().filter(|probe| probe.hook.is_none());
        let names: Vec<_> = failed.map(|probe| probe.probe.name()).collect();
        (!names.is_empty())
            .then(|| format!("Not attached: {}. `nodescope doctor` says why.", names.join(", ")))
    }

    fn tabs(&self) -> Line<'static> {
        let tab = |(view, name): (View, &str)| {
            let tab = Span::from(format!(" {} {name} ", view as usize + 1));
            if view == self.view { tab.reversed() } else { tab }
        };
        ["nodescope ".bold()].into_iter().chain(View::ALL.map(tab)).collect()
    }

    fn table(&self, rows: &[Row], area: Rect) -> Table<'static> {
        let columns = self.view.columns();
        let taken: u16 = columns.iter().map(|column| 1 + column.width.unwrap_or(0)).sum();
        let width = |column: &Column| column.width.unwrap_or(area.width.saturating_sub(2 + taken));
        let cell = |column: &Column, text: &str| {
            if column.is_number {
                Line::from(text.to_owned()).right_aligned()
            } else {
                Line::from(shorten(text, width(column).into(), column.heading == "WORKLOAD"))
            }
        };
        let headings = columns.iter().enumerate().map(|(index, column)| {
            let heading = cell(column, column.heading);
            if self.sort == Some(index) { heading.underlined() } else { heading }
        });
        let rows = rows.iter().map(|row| {
            let cells = columns.iter().zip(&row.cells).map(|(column, own)| cell(column, &own.text));
            widgets::Row::new([row.tone.mark().into()].into_iter().chain(cells))
                .style(self.style(row.tone))
        });
        Table::new(rows, [1].into_iter().chain(columns.iter().map(width)).map(Constraint::Length))
            .header(widgets::Row::new([Line::default()].into_iter().chain(headings)).bold())
            // Reversing the whole row would turn its sparkline upside down.
            .highlight_symbol("›")
            .highlight_spacing(widgets::HighlightSpacing::Always)
            .row_highlight_style(Style::new().bold())
    }

    fn help(&self, rows: usize) -> String {
        let filter = Printable(&self.filter);
        if self.is_typing {
            return format!("/{filter}_   Enter keeps it, Esc clears it");
        }
        let usual = if self.view == View::Events { "time" } else { "risk" };
        let sort = self
            .sort
            .map_or(usual.into(), |column| self.view.columns()[column].heading.to_lowercase());
        let filter = if self.filter.is_empty() { String::new() } else { format!(": {filter}") };
        format!(
            "{rows} shown   ↑↓ choose   Enter details   s sort: {sort}   / filter{filter}   q quit"
        )
    }
}

/// A name loses its middle, since both of its ends tell it from others.
fn shorten(text: &str, width: usize, is_name: bool) -> String {
    let letters: Vec<char> = text.chars().collect();
    if letters.len() <= width {
        return text.into();
    }
    let room = width.saturating_sub(1);
    let end = if is_name { room / 2 } else { 0 };
    letters[..room - end].iter().chain(&['…']).chain(&letters[letters.len() - end..]).collect()
}
