//! Draws the screen of `nodescope top` on a terminal.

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
    Focus, Screen, View,
    table::{Column, Row, Tone},
};

const DETAILS_HEIGHT: u16 = 7;

impl Screen {
    pub fn draw(&mut self, frame: &mut Frame) {
        let rows = self.rows();
        let notice = self.notice();
        let selected = self.selected_index(&rows);
        let shows_details = self.has_details && frame.area().height > 2 * DETAILS_HEIGHT;
        let detailed_row = if shows_details { rows.get(selected) } else { None };
        let [title_area, notice_area, table_area, details_area, help_area] = Layout::vertical([
            Constraint::Length(1),
            Constraint::Length(if notice.is_some() { 2 } else { 1 }),
            Constraint::Fill(1),
            Constraint::Length(if detailed_row.is_some() { DETAILS_HEIGHT } else { 0 }),
            Constraint::Length(1),
        ])
        .areas(frame.area());

        let source = format!("{}  {} UTC", self.address, self.status.snapshot.time.of_day());
        frame.render_widget(Line::from(source).right_aligned(), title_area);
        frame.render_widget(self.tabs(), title_area);

        let notice = Printable(&notice.unwrap_or_default()).to_string();
        let notice = Paragraph::new(notice).wrap(Wrap { trim: true });
        frame.render_widget(notice.style(self.style(Tone::Warning)), notice_area);

        let table = self.table(&rows, table_area);
        self.scroll.select(Some(selected));
        frame.render_stateful_widget(table, table_area, &mut self.scroll);

        if let Some(row) = detailed_row {
            frame.render_widget(details(row), details_area);
        }
        frame.render_widget(Line::from(self.help(rows.len())).dim(), help_area);
    }

    fn style(&self, tone: Tone) -> Style {
        match tone {
            Tone::Critical if self.has_colour => Style::new().fg(Color::LightRed),
            Tone::Warning if self.has_colour => Style::new().fg(Color::Yellow),
            Tone::Critical | Tone::Warning | Tone::Normal => Style::new(),
        }
    }

    /// The warning to show above the table, if there is one.
    fn notice(&self) -> Option<String> {
        if let Some(problem) = &self.problem {
            return Some(format!("These figures are old: {problem}"));
        }
        let failed = self.status.probes.iter().filter(|probe| probe.hook.is_none());
        let names: Vec<_> = failed.map(|probe| probe.probe.name()).collect();
        if names.is_empty() {
            return None;
        }
        Some(format!("Not attached: {}. `nodescope doctor` says why.", names.join(", ")))
    }

    fn tabs(&self) -> Line<'static> {
        let mut spans = vec!["nodescope ".bold()];
        for (view, name) in View::ALL {
            let tab = Span::from(format!(" {} {name} ", view as usize + 1));
            spans.push(if view == self.view { tab.reversed() } else { tab });
        }
        Line::from(spans)
    }

    fn table(&self, rows: &[Row], area: Rect) -> Table<'static> {
        let columns = self.view.columns();
        // Each column has a space before it. The selection symbol and the mark take two more.
        let fixed_width: u16 = columns.iter().map(|column| 1 + column.width.unwrap_or(0)).sum();
        let remaining_width = area.width.saturating_sub(2 + fixed_width);
        let width = |column: &Column| column.width.unwrap_or(remaining_width);

        // The first column has no heading, and holds the tone's mark.
        let mut widths = vec![Constraint::Length(1)];
        let mut headings = vec![Line::default()];
        for (index, column) in columns.iter().enumerate() {
            widths.push(Constraint::Length(width(column)));
            let heading = fit(column, column.heading, width(column));
            headings.push(if self.sort == Some(index) { heading.underlined() } else { heading });
        }

        let rows = rows.iter().map(|row| {
            let mut cells = vec![Line::from(row.tone.mark())];
            for (column, cell) in columns.iter().zip(&row.cells) {
                cells.push(fit(column, &cell.text, width(column)));
            }
            widgets::Row::new(cells).style(self.style(row.tone))
        });
        Table::new(rows, widths)
            .header(widgets::Row::new(headings).bold())
            // Reversing the colours of the whole row would turn its sparkline upside down.
            .highlight_symbol("›")
            .highlight_spacing(widgets::HighlightSpacing::Always)
            .row_highlight_style(Style::new().bold())
    }

    /// The bottom line, which lists the keys.
    fn help(&self, rows: usize) -> String {
        let filter = Printable(&self.filter);
        if self.focus == Focus::Filter {
            return format!("/{filter}_   Enter keeps it, Esc clears it");
        }
        let sort = match self.sort {
            Some(column) => self.view.columns()[column].heading.to_lowercase(),
            None if self.view == View::Events => "time".into(),
            None => "risk".into(),
        };
        let filter = if self.filter.is_empty() { String::new() } else { format!(": {filter}") };
        format!(
            "{rows} shown   ↑↓ choose   Enter details   s sort: {sort}   / filter{filter}   q quit"
        )
    }
}

/// The pane below the table, which describes the selected row.
fn details(row: &Row) -> Paragraph<'static> {
    let lines: Vec<Line> =
        row.details.iter().map(|line| Printable(line).to_string().into()).collect();
    let border = Block::new().borders(Borders::TOP).title(format!("─ {} ", Printable(&row.key)));
    Paragraph::new(lines).wrap(Wrap { trim: true }).block(border)
}

/// Aligns a number to the right, and shortens any other text to `width`.
fn fit(column: &Column, text: &str, width: u16) -> Line<'static> {
    if column.is_number {
        Line::from(text.to_owned()).right_aligned()
    } else {
        Line::from(shorten(text, width.into(), column.heading == "WORKLOAD"))
    }
}

/// Replaces the end of a long text with `…`. A name loses its middle instead, because both of its
/// ends distinguish it from other names.
fn shorten(text: &str, width: usize, is_name: bool) -> String {
    let chars: Vec<char> = text.chars().collect();
    if chars.len() <= width {
        return text.into();
    }

    let kept = width.saturating_sub(1);
    let tail_len = if is_name { kept / 2 } else { 0 };
    let head: String = chars[..kept - tail_len].iter().collect();
    let tail: String = chars[chars.len() - tail_len..].iter().collect();
    format!("{head}…{tail}")
}
