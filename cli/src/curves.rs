//! `curves.svg`: a run's history as a picture.

use plotters::prelude::*;
use wgfuse::run::Point;

const TRAINING: RGBColor = RGBColor(11, 98, 214);
const VALIDATION: RGBColor = RGBColor(212, 85, 20);
const FONT: (&str, u32) = ("sans-serif", 17);

/// The FVU on a logarithmic scale, above the number of dead atoms.
pub fn draw(points: &[Point]) -> Result<String, Box<dyn std::error::Error>> {
    let series = |value: fn(&Point) -> Option<f64>| {
        let pairs = points.iter().filter_map(|point| Some((point.step, value(point)?)));
        Vec::from_iter(pairs.filter(|(_, value)| value.is_normal()))
    };
    let curves = [
        ("training batch", TRAINING, series(|point| point.fvu.map(f64::from))),
        ("validation", VALIDATION, series(|point| point.validation_fvu)),
    ];
    let values = curves.iter().flat_map(|(.., curve)| curve).map(|&(_, value)| value);
    let (least, most) = (values.clone().fold(0.5, f64::min), values.fold(0.5, f64::max));
    let steps = 0..points.last().map_or(0, |point| point.step).max(1);

    let mut svg = String::new();
    {
        let picture = SVGBackend::with_string(&mut svg, (900, 620)).into_drawing_area();
        picture.fill(&WHITE)?;
        let (upper, lower) = picture.split_vertically(420);
        let frame = |area| {
            let mut frame = ChartBuilder::on(area);
            frame.margin(12).margin_right(36).x_label_area_size(44).y_label_area_size(76);
            frame
        };

        // The library would label only the powers of ten, and a run may cross none.
        let ticks = (-45..39).flat_map(|power| [1.0, 2.0, 5.0].map(|x| x * 10_f64.powi(power)));
        let range = least / 1.2..most * 1.2;
        let mut ticks = Vec::from_iter(ticks.filter(|tick| range.contains(tick)));
        if ticks.len() > 15 {
            ticks = ticks.iter().copied().step_by(3 * ticks.len().div_ceil(30)).collect();
        }
        let mut chart = frame(&upper)
            .build_cartesian_2d(steps.clone(), range.log_scale().with_key_points(ticks))?;
        let label = |&value: &f64| format!("{:?}", value as f32);
        let mut mesh = chart.configure_mesh();
        mesh.label_style(FONT)
            .light_line_style(TRANSPARENT)
            .y_label_formatter(&label)
            .y_desc("FVU")
            .draw()?;
        for (name, colour, curve) in curves.into_iter().filter(|(.., curve)| !curve.is_empty()) {
            let style = colour.stroke_width(2);
            let key = move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style);
            chart.draw_series(LineSeries::new(curve, style))?.label(name).legend(key);
        }
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::UpperRight)
            .label_font(FONT)
            .background_style(WHITE)
            .draw()?;

        let dead = points.iter().map(|point| (point.step, point.dead));
        let most = dead.clone().map(|(_, dead)| dead).fold(1, usize::max);
        let mut chart = frame(&lower).build_cartesian_2d(steps, 0..most)?;
        let mut mesh = chart.configure_mesh();
        mesh.label_style(FONT)
            .light_line_style(TRANSPARENT)
            .y_labels(4)
            .x_desc("step")
            .y_desc("dead atoms")
            .draw()?;
        chart.draw_series(LineSeries::new(dead, TRAINING.stroke_width(2)))?;
        picture.present()?;
    }
    Ok(svg)
}
