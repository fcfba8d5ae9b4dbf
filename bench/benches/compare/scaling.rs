//! Tick cost against range count.

use std::{error::Error, path::Path};

use plotters::prelude::*;

use crate::{host::Mode, ticks::Contest, workload::Workload};

const BLUE: RGBColor = RGBColor(31, 95, 168);
const ORANGE: RGBColor = RGBColor(214, 118, 16);
const LINES: [(&str, RGBColor, u32); 4] = [
    ("closedts, idle", BLUE, 1),
    ("baseline, idle", ORANGE, 1),
    ("closedts, 1% churn", BLUE, 3),
    ("baseline, 1% churn", ORANGE, 3),
];

pub fn plot(
    file: &Path,
    most: usize,
    workload: impl Fn(usize) -> Workload,
) -> Result<(), Box<dyn Error>> {
    let sizes =
        std::iter::successors(Some(1000), |size| Some(size * 10)).take_while(|&size| size <= most);
    let measure = |size| {
        let workload = workload(size);
        let mut contest = Contest::new(&workload, Mode::Embedded);
        let micros = [contest.idle_micros(), contest.costs(0.01).map(|cost| cost.cluster)].concat();
        println!(
            "{size:>10} ranges: {:.2?}",
            LINES.map(|line| line.0).iter().zip(&micros).collect::<Vec<_>>()
        );
        (size as f64, micros)
    };
    let measured: Vec<_> = sizes.map(measure).collect();

    let area = SVGBackend::new(file, (760, 420)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area);
    chart.margin(16).margin_right(40).x_label_area_size(44).y_label_area_size(84);
    let mut chart =
        chart.build_cartesian_2d((1e3..most as f64).log_scale(), (0.1..2e6).log_scale())?;
    let mut mesh = chart.configure_mesh();
    mesh.x_desc("ranges")
        .y_desc("microseconds a tick")
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08));
    mesh.x_label_formatter(&f64::to_string)
        .y_label_formatter(&f64::to_string)
        .label_style(("sans-serif", 15))
        .draw()?;
    for (line, (name, colour, width)) in LINES.into_iter().enumerate() {
        let (points, style) = (
            measured.iter().map(|(size, micros)| (*size, micros[line])),
            colour.stroke_width(width),
        );
        let series = chart.draw_series(LineSeries::new(points, style))?;
        series.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(("sans-serif", 15))
        .draw()?;
    Ok(area.present()?)
}
