//! Draws line charts and bar charts as inline SVG. Series N has the CSS class `sN`, for its colour.

use std::fmt::Write;

use super::escape_html;

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 280.0;
// The margins around the plot hold the labels of the axes.
const LEFT_MARGIN: f64 = 58.0;
const RIGHT_MARGIN: f64 = 32.0;
const TOP_MARGIN: f64 = 12.0;
const BOTTOM_MARGIN: f64 = 44.0;

/// An axis, which runs from its first tick to its last.
pub(super) struct Axis {
    title: &'static str,
    /// The value and the label of each tick, in ascending order.
    ticks: Vec<(f64, String)>,
    is_logarithmic: bool,
}

impl Axis {
    /// Makes an axis from 0 to at least `max`, in about five steps of a round size.
    pub(super) fn linear(title: &'static str, max: f64) -> Self {
        let rough_step = if max > 0.0 { max / 5.0 } else { 1.0 };
        let power_of_ten = 10f64.powf(rough_step.log10().floor());
        let round_steps = [1.0, 2.0, 5.0].map(|factor| factor * power_of_ten);
        let step = round_steps.into_iter().find(|step| *step >= rough_step);
        let step = step.unwrap_or(10.0 * power_of_ten);
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        let step_count = (max / step).ceil().max(1.0) as u32;
        let values = (0..=step_count).map(|index| f64::from(index) * step);
        let ticks = values.map(|value| (value, format!("{value:.decimals$}"))).collect();
        Self { title, ticks, is_logarithmic: false }
    }

    /// Makes a logarithmic axis with as many of `ticks` as it takes to reach `max`, and at least two.
    pub(super) fn logarithmic(title: &'static str, ticks: &[(f64, &str)], max: f64) -> Self {
        let ticks_below_max = ticks.partition_point(|(value, _)| *value < max);
        let count = (ticks_below_max + 1).clamp(2, ticks.len());
        let ticks = ticks[..count].iter().map(|(value, label)| (*value, (*label).into())).collect();
        Self { title, ticks, is_logarithmic: true }
    }

    /// Makes an axis of categories. Category N spans N to N + 1, and has its name in the middle.
    pub(super) fn categories(title: &'static str, names: Vec<String>) -> Self {
        let end = names.len() as f64;
        let mut ticks = vec![(0.0, String::new())];
        for (index, name) in names.into_iter().enumerate() {
            ticks.push((index as f64 + 0.5, name));
        }
        ticks.push((end, String::new()));
        Self { title, ticks, is_logarithmic: false }
    }

    /// How far along the axis a value is, from 0 to 1.
    fn fraction(&self, value: f64) -> f64 {
        let min = self.ticks[0].0;
        let max = self.ticks[self.ticks.len() - 1].0;
        let scale = |value: f64| if self.is_logarithmic { value.ln() } else { value };
        (scale(value.clamp(min, max)) - scale(min)) / (scale(max) - scale(min))
    }
}

/// A pair of axes on which to draw.
pub(super) struct Chart {
    pub(super) x: Axis,
    pub(super) y: Axis,
}

impl Chart {
    /// Draws a line through the points of each series.
    pub(super) fn lines(&self, title: &str, series: &[Vec<(f64, f64)>]) -> String {
        let mut marks = String::new();
        for (index, points) in series.iter().enumerate() {
            let point = |&(x, y)| format!("{:.1},{:.1}", self.x_pixel(x), self.y_pixel(y));
            let points: Vec<_> = points.iter().map(point).collect();
            _ = write!(marks, "<polyline class='s{index}' points='{}'/>", points.join(" "));
        }
        self.figure(title, &marks)
    }

    /// Draws a bar for each series in each category of the x axis.
    pub(super) fn bars(&self, title: &str, series: &[Vec<f64>]) -> String {
        // The bars share the middle 80% of a category, and each bar fills 90% of its share.
        let share = 0.8 / series.len() as f64;
        let mut marks = String::new();
        for (index, values) in series.iter().enumerate() {
            for (category, value) in values.iter().enumerate() {
                let start = category as f64 + 0.1 + index as f64 * share;
                let left = self.x_pixel(start);
                let right = self.x_pixel(start + 0.9 * share);
                let top = self.y_pixel(*value);
                let bottom = self.y_pixel(0.0);
                _ = write!(
                    marks,
                    "<path class='s{index} bar' d='M{left:.1} {bottom:.1}V{top:.1}H{right:.1}V{bottom:.1}'><title>{value:.2}</title></path>"
                );
            }
        }
        self.figure(title, &marks)
    }

    fn x_pixel(&self, value: f64) -> f64 {
        LEFT_MARGIN + self.x.fraction(value) * (WIDTH - LEFT_MARGIN - RIGHT_MARGIN)
    }

    fn y_pixel(&self, value: f64) -> f64 {
        HEIGHT - BOTTOM_MARGIN - self.y.fraction(value) * (HEIGHT - TOP_MARGIN - BOTTOM_MARGIN)
    }

    /// Draws the grid lines and the labels of the ticks.
    fn grid(&self) -> String {
        let mut svg = String::new();
        let right = WIDTH - RIGHT_MARGIN;
        for (value, label) in &self.y.ticks {
            let y = self.y_pixel(*value);
            let label_x = LEFT_MARGIN - 6.0;
            let label_y = y + 4.0;
            _ = write!(
                svg,
                "<path class='grid' d='M{LEFT_MARGIN} {y:.1}H{right}'/>\
                 <text x='{label_x}' y='{label_y:.1}' text-anchor='end'>{label}</text>"
            );
        }
        for (value, label) in &self.x.ticks {
            let x = self.x_pixel(*value);
            let y = HEIGHT - 27.0;
            _ = write!(svg, "<text x='{x:.1}' y='{y}'>{}</text>", escape_html(label));
        }
        svg
    }

    /// Wraps the SVG in `marks` in a figure with a caption, a grid and the titles of the axes.
    fn figure(&self, title: &str, marks: &str) -> String {
        let grid = self.grid();
        let x_title = format!(
            "<text x='{}' y='{}'>{}</text>",
            (LEFT_MARGIN + WIDTH - RIGHT_MARGIN) / 2.0,
            HEIGHT - 7.0,
            self.x.title
        );
        let y_title = format!(
            "<text transform='rotate(-90)' x='{}' y='13'>{}</text>",
            -HEIGHT / 2.0 + 16.0,
            self.y.title
        );
        format!(
            "<figure><figcaption>{title}</figcaption>\
             <svg viewBox='0 0 {WIDTH} {HEIGHT}' role='img' aria-label='{title}' text-anchor='middle'>\
             {grid}{marks}{x_title}{y_title}</svg></figure>"
        )
    }
}
