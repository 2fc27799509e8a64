//! This module tracks what is shown and selected, and how keys and answers change that.

use capstan_api::v1::JobInfo;
use capstan_model::JobRef;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{
    source::{Answer, Snapshot, Topic},
    views::{Key, Table, View},
};

/// The number of cells by which Left and Right scroll.
const SCROLL_CELLS: u16 = 16;

/// An action that a key asks for, other than a change of the state.
pub(super) enum Command {
    Quit,
    Refresh,
    Redraw,
    Suspend,
}

/// Where the user is in a table.
#[derive(Default)]
pub(super) struct Cursor {
    pub(super) selected: Option<Key>,
    /// Only rows that have this text are shown.
    pub(super) search: String,
    /// The first row on the screen. Drawing keeps this row and `left`, the first cell, within the
    /// table.
    pub(super) top: usize,
    pub(super) left: u16,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Browsing,
    /// Keys go to the search.
    Typing,
    /// The selected row's details fill the screen, from this line on.
    Reading(usize),
}

pub(super) struct State {
    pub(super) data: Snapshot,
    pub(super) view: View,
    pub(super) mode: Mode,
    /// The view's table, with only the rows that match the search.
    pub(super) table: Table,
    /// The number of rows that fitted on the screen when it was last drawn.
    pub(super) page: usize,
    cursors: [Cursor; View::ALL.len()],
}

impl State {
    pub(super) fn new(data: Snapshot, view: View) -> Self {
        let table = view.table(&data);
        Self { data, view, mode: Mode::Browsing, table, page: 1, cursors: Default::default() }
    }

    pub(super) fn cursor(&self) -> &Cursor {
        &self.cursors[self.view.table_view() as usize]
    }

    pub(super) fn cursor_mut(&mut self) -> &mut Cursor {
        &mut self.cursors[self.view.table_view() as usize]
    }

    /// Returns the index of the selected row in the table.
    pub(super) fn place(&self) -> Option<usize> {
        let selected = self.cursor().selected.as_ref()?;
        self.table.rows.iter().position(|(key, _)| key == selected)
    }

    fn selected_job(&self) -> Option<JobRef> {
        if let Some(Key::Job(job)) = self.cursor().selected { Some(job) } else { None }
    }

    /// Returns the topics to query to keep the screen current, the most urgent first.
    pub(super) fn topics(&self) -> Vec<Topic> {
        let job = self.selected_job().map(Topic::Job);
        job.into_iter().chain(self.view.topics().iter().copied()).chain([Topic::Cluster]).collect()
    }

    /// Takes in an answer. The selected job keeps its row when it ends or drops off a truncated
    /// list, until another job is selected.
    pub(super) fn take(&mut self, topic: Topic, mut answer: Answer) {
        let place = |rows: &[JobInfo], job| rows.iter().position(|row| row.reference() == job);
        let selected = match self.cursors[View::Jobs as usize].selected {
            Some(Key::Job(job)) => Some(job),
            _ => None,
        };
        match (&mut answer, &mut self.data.jobs) {
            (Answer::Jobs(new), Some(old)) => {
                let missing = selected.filter(|job| place(&new.rows, *job).is_none());
                if let Some(at) = missing.and_then(|job| place(&old.rows, job)) {
                    let row = JobInfo { more_indices: String::new(), ..old.rows.remove(at) };
                    new.rows.insert(at.min(new.rows.len()), row);
                }
            }
            (Answer::Job(reference, Some(job)), Some(listed)) => {
                let row = place(&listed.rows, *reference).map(|at| &mut listed.rows[at]);
                if let Some(row) = row.filter(|row| row.more_indices.is_empty()) {
                    row.clone_from(job);
                }
            }
            _ => {}
        }
        self.data.take(answer);
        if self.view.is_made_from(topic) {
            self.rebuild();
        }
    }

    fn rebuild(&mut self) {
        let mut table = self.view.table(&self.data);
        let selected = &self.cursor().selected;
        let search = self.cursor().search.to_lowercase();
        if !search.is_empty() && !table.rows.is_empty() {
            table.if_empty = "No row has that text.";
            table.rows.retain(|(key, text)| {
                selected.as_ref() == Some(key) || text.0.to_lowercase().contains(&search)
            });
        }
        self.table = table;
        if self.place().is_none() {
            self.cursor_mut().selected = None;
            self.mode = if self.mode == Mode::Typing { Mode::Typing } else { Mode::Browsing };
        }
    }

    fn show(&mut self, nth: usize) {
        self.view = View::ALL[nth % View::ALL.len()];
        self.mode = Mode::Browsing;
        self.rebuild();
    }

    /// Moves through the rows, or through the details. The first step down is onto the screen's first row.
    fn step(&mut self, by: isize) {
        if let Mode::Reading(line) = &mut self.mode {
            *line = line.saturating_add_signed(by);
            return;
        }
        let to = match self.place() {
            Some(place) => place.saturating_add_signed(by),
            None => self.cursor().top.saturating_add_signed(by - by.signum()),
        };
        let row = self.table.rows.get(to).or(self.table.rows.last());
        self.cursor_mut().selected = row.map(|(key, _)| key.clone());
    }

    fn search(&mut self, edit: impl FnOnce(&mut String)) {
        let mut search = std::mem::take(&mut self.cursor_mut().search);
        edit(&mut search);
        *self.cursor_mut() = Cursor { search, ..Cursor::default() };
        self.rebuild();
    }

    pub(super) fn press(&mut self, key: KeyEvent) -> Option<Command> {
        use KeyCode::*;
        let page = self.page.max(1) as isize;
        let view = self.view as usize;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return match key.code {
                Char('c') => Some(Command::Quit),
                Char('l') => Some(Command::Redraw),
                Char('z') => Some(Command::Suspend),
                // Some terminals send Ctrl-H for Backspace.
                Char('h') => self.press(Backspace.into()),
                _ => None,
            };
        }
        match (self.mode, key.code) {
            (Mode::Typing, Char(c)) => self.search(|text| text.push(c)),
            (Mode::Typing, Backspace) => self.search(|text| _ = text.pop()),
            (Mode::Typing, code) => {
                self.mode = Mode::Browsing;
                return self.press(if code == Enter { Home.into() } else { key });
            }
            (_, Char('q' | 'Q')) => return Some(Command::Quit),
            (_, Char('r')) => return Some(Command::Refresh),
            (_, Tab) => self.show(view + 1),
            (_, BackTab) => self.show(view + View::ALL.len() - 1),
            (_, Char(digit @ '1'..='6')) => self.show(digit as usize - '1' as usize),
            (_, Down | Char('j')) => self.step(1),
            (_, Up | Char('k')) => self.step(-1),
            (_, PageDown | Char(' ')) => self.step(page),
            (_, PageUp) => self.step(-page),
            (_, End | Char('G')) => self.step(isize::MAX),
            (_, Home | Char('g')) => self.step(-isize::MAX),
            (Mode::Reading(_), Enter | Esc) => self.mode = Mode::Browsing,
            (Mode::Reading(_), _) => {}
            (_, Right | Char('l')) => {
                self.cursor_mut().left = self.cursor().left.saturating_add(SCROLL_CELLS)
            }
            (_, Left | Char('h')) => {
                self.cursor_mut().left = self.cursor().left.saturating_sub(SCROLL_CELLS)
            }
            (_, Enter) if self.place().is_some() => self.mode = Mode::Reading(0),
            (_, Enter) => self.step(1),
            (_, Esc) => self.search(String::clear),
            (_, Char('/')) => {
                self.mode = Mode::Typing;
                self.search(String::clear);
            }
            _ => {}
        }
        None
    }
}
