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

/// How many rows Page Up and Page Down move the selection.
const PAGE_ROWS: isize = 10;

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
        match self {
            Self::Memory => memory::COLUMNS,
            Self::Config => config::COLUMNS,
            Self::Events => events::COLUMNS,
        }
    }

    fn rows(self, status: &Status) -> Vec<Row> {
        match self {
            Self::Memory => memory::rows(status),
            Self::Config => config::rows(status),
            Self::Events => events::rows(status),
        }
    }

    /// Finds the index of the column with this heading, ignoring case.
    pub fn column(self, heading: &str) -> Result<usize, String> {
        let headings: Vec<_> =
            self.columns().iter().map(|column| column.heading.to_lowercase()).collect();
        let found = headings.iter().position(|known| known.eq_ignore_ascii_case(heading));
        found.ok_or_else(|| {
            format!("this view has no column `{heading}`; sort by one of {}", headings.join(", "))
        })
    }
}

/// The part of the screen that typed characters go to.
#[derive(Clone, Copy, PartialEq)]
enum Focus {
    Table,
    Filter,
}

/// The state of the screen.
pub struct Screen {
    pub has_colour: bool,
    /// The user has asked to quit.
    pub is_closed: bool,
    /// The address of the agent.
    address: String,
    status: Status,
    /// Why the last refresh failed, if it did. `status` is then out of date.
    problem: Option<String>,
    view: View,
    /// The index of the column to sort by. With `None`, the view uses its default order.
    sort: Option<usize>,
    filter: String,
    focus: Focus,
    has_details: bool,
    /// The key of the selected row. With `None`, the first row is selected, whichever row that is.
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
            focus: Focus::Table,
            has_details: true,
            selected: None,
            scroll: TableState::default(),
        }
    }

    /// Takes the result of a refresh. After a failure, the screen keeps showing the old status.
    pub fn update(&mut self, status: Result<Status, String>) {
        match status {
            Ok(status) => {
                self.status = status;
                self.problem = None;
            }
            Err(problem) => self.problem = Some(problem),
        }
    }

    /// Formats the current view for output that is not interactive.
    pub fn plain(&self) -> String {
        table::plain(self.view.columns(), &self.rows())
    }

    /// Returns the rows of the current view, filtered and sorted.
    fn rows(&self) -> Vec<Row> {
        let mut rows = self.view.rows(&self.status);
        let wanted = self.filter.to_lowercase();
        rows.retain(|row| row.cells.iter().any(|cell| cell.text.to_lowercase().contains(&wanted)));
        if let Some(column) = self.sort {
            rows.sort_by(|a, b| {
                let a = &a.cells[column];
                let b = &b.cells[column];
                b.rank.total_cmp(&a.rank).then_with(|| a.text.cmp(&b.text))
            });
        }
        rows
    }

    /// The index of the selected row.
    fn selected_index(&self, rows: &[Row]) -> usize {
        rows.iter().position(|row| Some(&row.key) == self.selected.as_ref()).unwrap_or(0)
    }

    /// Handles a key press.
    pub fn press(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) {
        let view = self.view as usize;
        let is_typing = self.focus == Focus::Filter;
        match code {
            KeyCode::Char('c') if modifiers.contains(KeyModifiers::CONTROL) => {
                self.is_closed = true;
            }
            KeyCode::Esc => {
                self.filter.clear();
                self.focus = Focus::Table;
            }
            KeyCode::Enter if is_typing => self.focus = Focus::Table,
            KeyCode::Backspace if is_typing => {
                self.filter.pop();
            }
            KeyCode::Char(typed) if is_typing => self.filter.push(typed),
            KeyCode::Char('q') => self.is_closed = true,
            KeyCode::Char('/') => self.focus = Focus::Filter,
            KeyCode::Char('s') => self.sort_by_next_column(),
            KeyCode::Enter => self.has_details = !self.has_details,
            KeyCode::Char(digit @ '1'..='3') => self.switch_view(digit as usize - '1' as usize),
            KeyCode::Tab | KeyCode::Right => self.switch_view(view + 1),
            KeyCode::BackTab | KeyCode::Left => self.switch_view(view + View::ALL.len() - 1),
            KeyCode::Down | KeyCode::Char('j') => self.move_selection(1),
            KeyCode::Up | KeyCode::Char('k') => self.move_selection(-1),
            KeyCode::PageDown => self.move_selection(PAGE_ROWS),
            KeyCode::PageUp => self.move_selection(-PAGE_ROWS),
            KeyCode::Home => self.selected = None,
            KeyCode::End => self.move_selection(isize::MAX),
            _ => {}
        }
    }

    /// After the last column, the view returns to its default order.
    fn sort_by_next_column(&mut self) {
        let next = self.sort.map_or(0, |column| column + 1);
        self.sort = if next < self.view.columns().len() { Some(next) } else { None };
    }

    /// An index past the last view wraps around.
    fn switch_view(&mut self, index: usize) {
        let (view, _) = View::ALL[index % View::ALL.len()];
        self.view = view;
        self.sort = None;
    }

    fn move_selection(&mut self, by: isize) {
        let rows = self.rows();
        let index = self.selected_index(&rows).saturating_add_signed(by);
        let row = rows.get(index).or(rows.last());
        self.selected = row.map(|row| row.key.clone());
    }
}
