//! This module draws the screen. From top to bottom it has tabs, a summary, a table, details,
//! notices and keys.

use capstan_cli_kit::output::local_time;
use capstan_model::names::printable;
use ratatui::{
    Frame,
    layout::Rect,
    style::Style,
    text::{Line, Span},
    widgets::Paragraph,
};
use unicode_width::UnicodeWidthStr;

use super::{
    state::{Mode, State},
    text::{Text, Tone, wrap},
    views::{self, View},
};

/// The lines that the table always keeps: its heading and three rows.
const MIN_TABLE_LINES: usize = 4;

fn style(tone: Tone) -> Style {
    match tone {
        Tone::Plain => Style::new(),
        Tone::Heading => Style::new().bold(),
        Tone::Good => Style::new().green(),
        Tone::Warning => Style::new().yellow(),
        Tone::Bad => Style::new().red().bold(),
    }
}

fn line(Text(text, tone): &Text) -> Line<'static> {
    Line::styled(printable(text).into_owned(), style(*tone))
}

/// Takes `lines` lines from the top of an area, or from its bottom.
fn take(area: &mut Rect, lines: usize, is_from_top: bool) -> Rect {
    let height = lines.min(area.height.into()) as u16;
    let y = if is_from_top { area.y } else { area.bottom() - height };
    if is_from_top {
        area.y += height;
    }
    area.height -= height;
    Rect { y, height, ..*area }
}

/// Takes the top line, unless the area has no other line.
fn take_heading(area: &mut Rect) -> Rect {
    take(area, usize::from(area.height > 1), true)
}

/// Draws a line, and at its right end the first of `rights` that there is room for.
fn ends(frame: &mut Frame<'_>, area: Rect, left: Line<'_>, rights: &[String]) {
    let fits = |right: &&String| left.width() + right.width() < area.width.into();
    if let Some(right) = rights.iter().find(fits) {
        frame.render_widget(Line::raw(printable(right)).right_aligned(), area);
    }
    frame.render_widget(left, area);
}

fn title(frame: &mut Frame<'_>, area: Rect, state: &State, filter_options: &str) {
    let tab = |view: View, is_named: bool| {
        let number = view as usize + 1;
        let is_open = view == state.view;
        let name = if is_named || is_open { format!("{view:?} ") } else { String::new() };
        let style = if is_open { Style::new().reversed() } else { Style::new() };
        Span::styled(format!(" {number} {name}"), style)
    };
    let tabs = |are_named| Line::from_iter(View::ALL.map(|view| tab(view, are_named)));
    let name = format!("{}{filter_options}", state.data.cluster.name);
    let time = local_time(capstan_api::now().as_secs_f64(), "%T");
    let tabs = tabs(tabs(true).width() <= area.width.into());
    ends(frame, area, tabs, &[format!("{name}  {time}"), name, time]);
}

fn keys(frame: &mut Frame<'_>, area: Rect, state: &State) {
    let search = &state.cursor().search;
    let hint = match state.mode {
        Mode::Typing => format!("Find: {search}_  Enter done  Esc cancel"),
        Mode::Reading(_) => "q quit  Esc back  Up/Down scroll".into(),
        _ if !search.is_empty() => format!("q quit  Esc all rows, not only `{search}`  Enter more"),
        _ if state.place().is_some() => {
            "q quit  Tab view  Up/Down select  Enter more  Esc none  / find".into()
        }
        _ => "q quit  Tab view  Up/Down select  Left/Right pan  / find".into(),
    };
    let rows = state.table.rows.len();
    let place = state.place().map(|place| format!("{} of {rows}", place + 1));
    let count = format!("{rows} {}", if rows == 1 { "row" } else { "rows" });
    ends(frame, area, line(&Text(hint, Tone::Plain)), &[place.unwrap_or(count)]);
    frame.buffer_mut().set_style(area, Style::new().reversed());
}

fn table(frame: &mut Frame<'_>, mut area: Rect, state: &mut State) {
    let heading = take_heading(&mut area);
    let place = state.place();
    let page = usize::from(area.height);
    let all = state.table.rows.len();
    let mut top = state.cursor().top.min(all.saturating_sub(page));
    if let Some(place) = place {
        top = top.max((place + 1).saturating_sub(page)).min(place);
    }
    let mut rows: Vec<_> =
        state.table.rows[top..].iter().take(page).map(|(_, text)| line(text)).collect();
    let widest = rows.iter().map(Line::width).fold(state.table.heading.width(), usize::max);
    let left =
        usize::from(state.cursor().left).min(widest.saturating_sub(area.width.into())) as u16;
    if all == 0 {
        rows.push(Line::raw(state.table.if_empty));
    }
    let names = line(&Text(state.table.heading.clone(), Tone::Heading));
    frame.render_widget(Paragraph::new(names).scroll((0, left)), heading);
    frame.render_widget(Paragraph::new(rows).scroll((0, left)), area);
    if page > 0
        && let Some(place) = place
    {
        let row = Rect { y: area.y + (place - top) as u16, height: 1, ..area };
        frame.buffer_mut().set_style(row, Style::new().reversed());
    }
    state.cursor_mut().top = top;
    state.cursor_mut().left = left;
    state.page = page;
}

/// Draws lines from `first` on, under a rule that says how many more there are.
fn details(frame: &mut Frame<'_>, mut area: Rect, lines: &[String], first: usize, key: &str) {
    let rule = take_heading(&mut area);
    let more = match lines.len().saturating_sub(first + usize::from(area.height)) {
        0 => String::new(),
        more => format!(" {more} more below: {key} "),
    };
    let width = usize::from(area.width);
    frame.render_widget(Line::styled(format!("--{more:-<width$}"), Style::new().cyan()), rule);
    let shown = lines.iter().skip(first).take(area.height.into()).map(Line::raw);
    frame.render_widget(Paragraph::new(shown.collect::<Vec<_>>()), area);
}

pub(super) fn all(
    frame: &mut Frame<'_>,
    state: &mut State,
    filter_options: &str,
    notice: Option<Text>,
) {
    let mut area = frame.area();
    let top = take(&mut area, 1, true);
    let bottom = take(&mut area, 1, false);
    title(frame, top, state, filter_options);
    for notice in notice.into_iter().chain(state.table.notice.clone()) {
        frame.render_widget(line(&notice), take(&mut area, 1, false));
    }
    let about = state.cursor().selected.as_ref().map(|key| state.view.details(&state.data, key));
    let lines: Vec<_> =
        about.iter().flatten().flat_map(|line| wrap(line, area.width.into())).collect();
    if let Mode::Reading(first) = state.mode {
        state.page = usize::from(area.height).saturating_sub(1);
        let first = first.min(lines.len().saturating_sub(state.page));
        state.mode = Mode::Reading(first);
        details(frame, area, &lines, first, "Down");
        return keys(frame, bottom, state);
    }
    let spare = |area: Rect| usize::from(area.height).saturating_sub(MIN_TABLE_LINES);
    if !lines.is_empty() {
        // The pane's height does not follow its text, or the table would jump with each step.
        let height = (usize::from(area.height) / 2).min(16).min(spare(area));
        details(frame, take(&mut area, height, false), &lines, 0, "Enter");
    }
    if state.view == View::Overview {
        let room = spare(area).min(usize::from(area.height) * 2 / 3);
        let summary: Vec<_> = views::summary(&state.data, room).iter().map(line).collect();
        let place = take(&mut area, summary.len(), true);
        frame.render_widget(Paragraph::new(summary), place);
    }
    table(frame, area, state);
    keys(frame, bottom, state);
}

#[test]
fn every_view_can_be_drawn_at_any_size() {
    use capstan_api::v1;
    use ratatui::{Terminal, backend::TestBackend, crossterm::event::KeyCode};

    use super::source::{Jobs, Snapshot};

    let name = || "队列 e\u{301}\x1b[2J".to_owned();
    let job = |id| v1::JobInfo { id, name: name(), state: "PEND".into(), ..Default::default() };
    let data = Snapshot {
        cluster: v1::ClusterInfo { name: name(), ..Default::default() },
        queues: vec![v1::QueueInfo { name: name(), ..Default::default() }],
        hosts: Some(vec![v1::HostInfo { name: name(), ..Default::default() }]),
        policies: Some(vec![v1::PolicyInfo { module: name(), ..Default::default() }]),
        accounts: Some(vec![v1::AccountShare { account: name(), ..Default::default() }]),
        jobs: Some(Jobs { rows: (1..9).map(job).collect(), ..Default::default() }),
        job: None,
    };
    let mut state = State::new(data, View::Overview);
    let keys = [KeyCode::End, KeyCode::Right, KeyCode::Enter, KeyCode::End, KeyCode::Tab];
    for (width, height) in
        [0, 1, 2, 3, 7, 30].into_iter().flat_map(|w| (0..13).map(move |h| (w, h)))
    {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        for key in keys.repeat(View::ALL.len()) {
            state.press(key.into());
            let notice = Some(Text(name(), Tone::Bad));
            let frame = terminal.draw(|frame| all(frame, &mut state, "", notice)).unwrap();
            let text: String = frame.buffer.content.iter().map(|cell| cell.symbol()).collect();
            assert!(!text.contains('\x1b') && (width < 7 || height < 2 || text.contains("q quit")));
        }
    }
}
