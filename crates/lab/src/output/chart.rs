//! Line charts as SVG. Legends are drawn in HTML, where long names wrap.

use std::ops::Range;

use kfuse_runtime::{Result, error};
use plotters::{coord::ranged1d::ValueFormatter, prelude::*};
use serde::Serialize;

/// Okabe and Ito's colours, which readers with colour blindness can tell apart, and four more.
const COLOURS: [(u8, u8, u8); 12] = [
    (0, 114, 178),
    (213, 94, 0),
    (0, 158, 115),
    (204, 121, 167),
    (230, 159, 0),
    (86, 180, 233),
    (0, 0, 0),
    (128, 128, 128),
    (117, 79, 27),
    (106, 61, 154),
    (150, 150, 0),
    (170, 20, 60),
];

pub(super) struct Series {
    /// An index into the legend.
    pub colour: usize,
    pub points: Vec<(f64, f64)>,
    pub look: Look,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Look {
    Line,
    Dashes,
    Dots,
}

#[derive(Serialize)]
pub(super) struct LegendEntry {
    name: String,
    colour: String,
}

pub(super) fn legend(names: &[String]) -> Vec<LegendEntry> {
    let entries = names.iter().zip(COLOURS.iter().cycle());
    entries
        .map(|(name, (r, g, b))| LegendEntry {
            name: name.clone(),
            colour: format!("#{r:02x}{g:02x}{b:02x}"),
        })
        .collect()
}

/// What a chart's axes say. The horizontal one is always logarithmic.
pub(super) struct Axes {
    pub across: &'static str,
    pub up: &'static str,
    pub is_logarithmic: bool,
}

pub(super) fn draw(axes: &Axes, series: &[Series]) -> Result<String> {
    let range = |pick: fn(&(f64, f64)) -> f64| {
        let values = || {
            series
                .iter()
                .flat_map(|series| &series.points)
                .filter(|point| is_drawable(point))
                .map(pick)
        };
        values().reduce(f64::min).unwrap_or(1.0) / 1.5
            ..values().reduce(f64::max).unwrap_or(1.0) * 1.5
    };
    let (across, up) = (range(|point| point.0), range(|point| point.1));
    match axes.is_logarithmic {
        true => plot(axes, series, across, up.log_scale()),
        false => plot(axes, series, across, 0.0..up.end / 1.4),
    }
}

/// A file from elsewhere may hold any number, and an axis over an absurd range never ends.
fn is_drawable(&(x, y): &(f64, f64)) -> bool {
    (1e-9..1e15).contains(&x) && (1e-9..1e15).contains(&y)
}

fn plot<Y>(axes: &Axes, series: &[Series], across: Range<f64>, up: Y) -> Result<String>
where
    Y: plotters::coord::ranged1d::AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    let mut svg = String::new();
    let draw = |svg: &mut String| -> std::result::Result<(), Box<dyn std::error::Error>> {
        let area = SVGBackend::with_string(svg, (400, 280)).into_drawing_area();
        let mut builder = ChartBuilder::on(&area);
        builder.margin(10).x_label_area_size(38).y_label_area_size(52);
        let mut chart = builder.build_cartesian_2d(across.log_scale(), up)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(axes.across)
            .y_desc(axes.up)
            .x_labels(7)
            .y_labels(7)
            .label_style(("sans-serif", 14));
        mesh.x_label_formatter(&short)
            .y_label_formatter(&short)
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1))
            .draw()?;
        for Series { colour, points, look } in series {
            let (r, g, b) = COLOURS[colour % COLOURS.len()];
            let (colour, points) = (RGBColor(r, g, b), points.iter().copied().filter(is_drawable));
            match look {
                Look::Dots => chart.draw_series(LineSeries::new([], colour))?,
                Look::Line => {
                    chart.draw_series(LineSeries::new(points.clone(), colour.stroke_width(2)))?
                }
                Look::Dashes => chart.draw_series(DashedLineSeries::new(
                    points.clone(),
                    4,
                    4,
                    colour.stroke_width(1),
                ))?,
            };
            let style =
                if *look == Look::Dashes { colour.stroke_width(1) } else { colour.filled() };
            chart.draw_series(points.map(|point| Circle::new(point, 2, style)))?;
        }
        Ok(area.present()?)
    };
    draw(&mut svg).map_err(|cause| error!(Fault, "cannot draw a chart: {cause}"))?;
    // Inline SVG needs no namespace, and without one the page holds no address at all.
    Ok(svg.replace(" xmlns=\"http://www.w3.org/2000/svg\"", ""))
}

fn short(value: &f64) -> String {
    let (scale, unit) = [(1e9, "G"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|&(scale, _)| *value >= scale * 0.9999)
        .unwrap_or((1.0, ""));
    format!("{}{unit}", (value / scale * 1e3).round() / 1e3)
}
