//! Charts, as inline SVG.

use std::fmt::Write;

use super::escaped;

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 280.0;
/// The room for labels: left, right, top and bottom.
const MARGINS: [f64; 4] = [58.0, 32.0, 12.0, 44.0];

/// A scale, from its first tick to its last.
pub(super) struct Axis {
    title: &'static str,
    ticks: Vec<(f64, String)>,
    is_logarithmic: bool,
}

impl Axis {
    /// From 0 to at least `most`, in round steps.
    pub(super) fn linear(title: &'static str, most: f64) -> Self {
        let rough = if most > 0.0 { most / 5.0 } else { 1.0 };
        let power = 10f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|step| step * power)
            .into_iter()
            .find(|step| *step >= rough)
            .unwrap_or(10.0 * power);
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        let ticks = (0..=(most / step).ceil().max(1.0) as u32).map(|nth| f64::from(nth) * step);
        Self {
            title,
            ticks: ticks.map(|at| (at, format!("{at:.decimals$}"))).collect(),
            is_logarithmic: false,
        }
    }

    /// Those of these ticks that it takes to reach `most`.
    pub(super) fn logarithmic(title: &'static str, ticks: &[(f64, &str)], most: f64) -> Self {
        let count = (ticks.partition_point(|(at, _)| *at < most) + 1).clamp(2, ticks.len());
        Self {
            title,
            ticks: ticks[..count].iter().map(|(at, label)| (*at, (*label).into())).collect(),
            is_logarithmic: true,
        }
    }

    /// One place for each name, at 0.5, 1.5 and so on.
    pub(super) fn named(title: &'static str, names: impl Iterator<Item = String>) -> Self {
        let mut ticks: Vec<_> = [(0.0, String::new())]
            .into_iter()
            .chain((0..).map(|nth| f64::from(nth) + 0.5).zip(names))
            .collect();
        ticks.push((ticks.len() as f64 - 1.0, String::new()));
        Self { title, ticks, is_logarithmic: false }
    }

    /// How far along it a value is, from 0 to 1.
    fn part(&self, value: f64) -> f64 {
        let (least, most) = (self.ticks[0].0, self.ticks[self.ticks.len() - 1].0);
        let scaled = |value: f64| if self.is_logarithmic { value.ln() } else { value };
        (scaled(value.clamp(least, most)) - scaled(least)) / (scaled(most) - scaled(least))
    }
}

pub(super) struct Chart {
    pub(super) x: Axis,
    pub(super) y: Axis,
}

impl Chart {
    fn at(&self, (x, y): (f64, f64)) -> (f64, f64) {
        let [left, right, top, bottom] = MARGINS;
        (
            left + self.x.part(x) * (WIDTH - left - right),
            HEIGHT - bottom - self.y.part(y) * (HEIGHT - top - bottom),
        )
    }

    fn framed(&self, title: &str, marks: &str) -> String {
        let ([left, right, ..], mut svg) = (MARGINS, String::new());
        for (value, label) in &self.y.ticks {
            let (y, end) = (self.at((0.0, *value)).1, WIDTH - right);
            _ = write!(
                svg,
                "<path class='grid' d='M{left} {y:.1}H{end}'/><text x='{}' y='{:.1}' text-anchor='end'>{label}</text>",
                left - 6.0,
                y + 4.0
            );
        }
        for (value, label) in &self.x.ticks {
            _ = write!(
                svg,
                "<text x='{:.1}' y='{}'>{}</text>",
                self.at((*value, 0.0)).0,
                HEIGHT - 27.0,
                escaped(label)
            );
        }
        let (x_title, y_title, middle) = (self.x.title, self.y.title, (left + WIDTH - right) / 2.0);
        format!(
            "<figure><figcaption>{title}</figcaption><svg viewBox='0 0 {WIDTH} {HEIGHT}' role='img' aria-label='{title}' text-anchor='middle'>{svg}{marks}\
             <text x='{middle}' y='{}'>{x_title}</text><text transform='rotate(-90)' x='{}' y='13'>{y_title}</text></svg></figure>",
            HEIGHT - 7.0,
            -HEIGHT / 2.0 + 16.0
        )
    }

    /// A line for each series, in its colour.
    pub(super) fn lines(&self, title: &str, series: &[Vec<(f64, f64)>]) -> String {
        let line = |(nth, points): (usize, &Vec<(f64, f64)>)| {
            let points: Vec<_> = points
                .iter()
                .map(|point| self.at(*point))
                .map(|(x, y)| format!("{x:.1},{y:.1}"))
                .collect();
            format!("<polyline class='s{nth}' points='{}'/>", points.join(" "))
        };
        self.framed(title, &series.iter().enumerate().map(line).collect::<String>())
    }

    /// For each place of a named axis, a bar for each series.
    pub(super) fn bars(&self, title: &str, series: &[Vec<f64>]) -> String {
        let (breadth, mut marks) = (0.8 / series.len() as f64, String::new());
        for (nth, values) in series.iter().enumerate() {
            for (place, value) in values.iter().enumerate() {
                let from = place as f64 + 0.1 + nth as f64 * breadth;
                let ((left, top), (right, bottom)) =
                    (self.at((from, *value)), self.at((from + 0.9 * breadth, 0.0)));
                _ = write!(
                    marks,
                    "<path class='s{nth} bar' d='M{left:.1} {bottom:.1}V{top:.1}H{right:.1}V{bottom:.1}'><title>{value:.2}</title></path>"
                );
            }
        }
        self.framed(title, &marks)
    }
}
