//! The screen of `nodescope top`: what it shows, and what each key does.

mod config;
mod draw;
mod events;
mod memory;
mod table;

use model::Status;
use ratatui::{
    crossterm::event::{KeyCode, KeyEvent, KeyModifiers},
    widgets::TableState,
};

use self::table::{Column, Row};

const PAGE: isize = 10;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum View {
    Memory,
    Config,
    Events,
}

impl View {
    const ALL: [(Self, &str); 3] =
        [(Self::Memory, "Memory"), (Self::Config, "Config"), (Self::Events, "Events")];

    fn columns(self) -> &'static [Column] {
        [memory::COLUMNS, config::COLUMNS, events::COLUMNS][self as usize]
    }

    pub fn column(self, heading: &str) -> Result<usize, String> {
        let headings: Vec<_> =
            self.columns().iter().map(|column| column.heading.to_lowercase()).collect();
        let found = headings.iter().position(|own| own.eq_ignore_ascii_case(heading));
        found.ok_or_else(|| {
            format!("this view has no column `{heading}`; sort by one of {}", headings.join(", "))
        })
    }
}

pub struct Screen {
    pub has_colour: bool,
    pub is_closed: bool,
    address: String,
    status: Status,
    /// Why the status is not the latest.
    problem: Option<String>,
    view: View,
    /// A column. Each view has an order of its own.
    sort: Option<usize>,
    filter: String,
    is_typing: bool,
    has_details: bool,
    /// A row's key. With none, the first row is selected, whichever that becomes.
    selected: Option<String>,
    scroll: TableState,
}

impl Screen {
    pub fn new(
        address: String,
        status: Status,
        view: View,
        sort: Option<usize>,
        filter: String,
    ) -> Self {
        Self {
            has_colour: false,
            is_closed: false,
            address,
            status,
            problem: None,
            view,
            sort,
            filter,
            is_typing: false,
            has_details: true,
            selected: None,
            scroll: TableState::default(),
        }
    }

    pub fn update(&mut self, status: Result<Status, String>) {
        self.problem = status.map(|status| self.status = status).err();
    }

    pub fn plain(&self) -> String {
        table::plain(self.view.columns(), &self.rows())
    }

    fn rows(&self) -> Vec<Row> {
        let mut rows = [memory::rows, config::rows, events::rows][self.view as usize](&self.status);
        let wanted = self.filter.to_lowercase();
        rows.retain(|row| row.cells.iter().any(|cell| cell.text.to_lowercase().contains(&wanted)));
        if let Some(column) = self.sort {
            rows.sort_by(|a, b| {
                let (a, b) = (&a.cells[column], &b.cells[column]);
                b.rank.total_cmp(&a.rank).then_with(|| a.text.cmp(&b.text))
            });
        }
        rows
    }

    fn position(&self, rows: &[Row]) -> usize {
        rows.iter().position(|row| Some(&row.key) == self.selected.as_ref()).unwrap_or(0)
    }

    pub fn press(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) {
        let view = self.view as usize;
        match code {
            KeyCode::Char('c') if modifiers.contains(KeyModifiers::CONTROL) => {
                self.is_closed = true;
            }
            KeyCode::Esc => (self.filter, self.is_typing) = (String::new(), false),
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Backspace if self.is_typing => _ = self.filter.pop(),
            KeyCode::Char(typed) if self.is_typing => self.filter.push(typed),
            KeyCode::Char('q') => self.is_closed = true,
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Char('s') => {
                self.sort = Some(self.sort.map_or(0, |column| column + 1))
                    .filter(|next| *next < self.view.columns().len());
            }
            KeyCode::Enter => self.has_details = !self.has_details,
            KeyCode::Char(digit @ '1'..='3') => self.turn_to(digit as usize - '1' as usize),
            KeyCode::Tab | KeyCode::Right => self.turn_to(view + 1),
            KeyCode::BackTab | KeyCode::Left => self.turn_to(view + View::ALL.len() - 1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::PageDown => self.step(PAGE),
            KeyCode::PageUp => self.step(-PAGE),
            KeyCode::Home => self.selected = None,
            KeyCode::End => self.step(isize::MAX),
            _ => {}
        }
    }

    fn turn_to(&mut self, view: usize) {
        (self.view, self.sort) = (View::ALL[view % View::ALL.len()].0, None);
    }

    fn step(&mut self, by: isize) {
        let rows = self.rows();
        let next = rows.get(self.position(&rows).saturating_add_signed(by)).or(rows.last());
        self.selected = next.map(|row| row.key.clone());
    }
}
