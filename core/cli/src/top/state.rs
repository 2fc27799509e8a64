//! What is shown and selected, and how keys and answers change that.

use capstan_api::v1::JobInfo;
use capstan_model::JobRef;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{
    source::{Answer, Facts, Topic},
    views::{Key, Sheet, View},
};

/// The cells that Left and Right move by.
const SIDESTEP: u16 = 16;

/// What a key asks for that is not a change of the state.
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
    /// The first row and cell on the screen. Drawing keeps them within the table.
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
    pub(super) facts: Facts,
    pub(super) view: View,
    pub(super) mode: Mode,
    /// The view's table, with only the rows that are searched for.
    pub(super) sheet: Sheet,
    /// The rows that were last on the screen.
    pub(super) page: usize,
    cursors: [Cursor; View::ALL.len()],
}

impl State {
    pub(super) fn new(facts: Facts, view: View) -> Self {
        let (sheet, cursors) = (view.sheet(&facts), Default::default());
        Self { facts, view, mode: Mode::Browsing, sheet, page: 1, cursors }
    }

    pub(super) fn cursor(&self) -> &Cursor {
        &self.cursors[self.view.table() as usize]
    }

    pub(super) fn cursor_mut(&mut self) -> &mut Cursor {
        &mut self.cursors[self.view.table() as usize]
    }

    /// The selected row's place in the sheet.
    pub(super) fn place(&self) -> Option<usize> {
        let selected = self.cursor().selected.as_ref()?;
        self.sheet.rows.iter().position(|(key, _)| key == selected)
    }

    fn selected_job(&self) -> Option<JobRef> {
        if let Some(Key::Job(job)) = self.cursor().selected { Some(job) } else { None }
    }

    /// What has to be asked to keep the screen true, the most pressing first.
    pub(super) fn topics(&self) -> Vec<Topic> {
        let job = self.selected_job().map(Topic::Job);
        job.into_iter().chain(self.view.topics().iter().copied()).chain([Topic::Cluster]).collect()
    }

    /// The selected job keeps its row when it ends or drops off a list that is cut, until another is selected.
    pub(super) fn take(&mut self, topic: Topic, mut answer: Answer) {
        let place = |rows: &[JobInfo], job| rows.iter().position(|row| row.reference() == job);
        let selected = match self.cursors[View::Jobs as usize].selected {
            Some(Key::Job(job)) => Some(job),
            _ => None,
        };
        match (&mut answer, &mut self.facts.jobs) {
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
        self.facts.take(answer);
        if self.view.is_made_from(topic) {
            self.rebuild();
        }
    }

    fn rebuild(&mut self) {
        let mut sheet = self.view.sheet(&self.facts);
        let (selected, search) = (&self.cursor().selected, self.cursor().search.to_lowercase());
        if !search.is_empty() && !sheet.rows.is_empty() {
            sheet.if_empty = "No row has that text.";
            sheet.rows.retain(|(key, text)| {
                selected.as_ref() == Some(key) || text.0.to_lowercase().contains(&search)
            });
        }
        self.sheet = sheet;
        if self.place().is_none() {
            self.cursor_mut().selected = None;
            self.mode = if self.mode == Mode::Typing { Mode::Typing } else { Mode::Browsing };
        }
    }

    fn show(&mut self, nth: usize) {
        (self.view, self.mode) = (View::ALL[nth % View::ALL.len()], Mode::Browsing);
        self.rebuild();
    }

    /// Moves through the rows, or through the details. The first step down is onto the screen's first row.
    fn step(&mut self, by: isize) {
        if let Mode::Reading(line) = &mut self.mode {
            return *line = line.saturating_add_signed(by);
        }
        let to = match self.place() {
            Some(place) => place.saturating_add_signed(by),
            None => self.cursor().top.saturating_add_signed(by - by.signum()),
        };
        let row = self.sheet.rows.get(to).or(self.sheet.rows.last());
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
        let (page, view) = (self.page.max(1) as isize, self.view as usize);
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return match key.code {
                Char('c') => Some(Command::Quit),
                Char('l') => Some(Command::Redraw),
                Char('z') => Some(Command::Suspend),
                // What some terminals send for Backspace.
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
                self.cursor_mut().left = self.cursor().left.saturating_add(SIDESTEP)
            }
            (_, Left | Char('h')) => {
                self.cursor_mut().left = self.cursor().left.saturating_sub(SIDESTEP)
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
