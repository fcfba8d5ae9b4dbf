//! A run as one HTML page.

use anyhow::Result;
use maud::{Markup, PreEscaped, html};
use plotters::prelude::*;

use super::{Moment, Outcome, display, verdict};
use closedts_transport::admin::html::{facts, page as whole_page};

const COLOURS: [RGBColor; 3] =
    [RGBColor(31, 95, 168), RGBColor(214, 118, 16), RGBColor(130, 138, 150)];
const MIB: f64 = (1 << 20) as f64;

type Series = (&'static str, Vec<(f64, f64)>);

pub fn page(outcome: &Outcome) -> Result<String> {
    let Outcome { summary, timeline, workload, .. } = outcome;
    let over_time = |name, value: fn(&Moment) -> f64| {
        (name, timeline.iter().map(|moment| (moment.sample.seconds, value(moment))).collect())
    };
    let staleness = [
        over_time("p50", |moment| moment.sample.staleness_ms.p50),
        over_time("p99", |moment| moment.sample.staleness_ms.p99),
        over_time("max", |moment| moment.sample.staleness_ms.max),
    ];
    let distribution =
        summary.staleness_quantiles.iter().map(|&(quantile, ms)| (ms, 100.0 * quantile));
    let stores_cpu: fn(&Moment) -> f64 = |moment| moment.cost.stores_cpu_percent;
    let stores_memory: fn(&Moment) -> f64 = |moment| moment.cost.stores_memory_bytes as f64 / MIB;
    let (cpu, memory) = if outcome.embedded {
        (vec![over_time("", stores_cpu)], vec![over_time("", stores_memory)])
    } else {
        let cpu = vec![
            over_time("busiest sidecar", |moment| moment.cost.sidecar_cpu_percent),
            over_time("all stores", stores_cpu),
            over_time("all sidecars", |moment| {
                moment.cost.all_sidecars_cpu_percent.unwrap_or_default()
            }),
        ];
        let sidecar =
            over_time("largest sidecar", |moment| moment.cost.sidecar_memory_bytes as f64 / MIB);
        (cpu, vec![sidecar, over_time("all stores", stores_memory)])
    };
    let failures = verdict::failures(summary);
    let body = html! {
        @for failure in &failures { p.bad { "Failed: " (failure.reason) } }
        @if failures.is_empty() { p.good { "No stale read, and the requested load was achieved." } }
        (facts(&display::facts(outcome)))
        h2 { "Staleness over time" }
        p.note { "How far a follower's closed timestamp trails its policy's target when a read arrives." }
        (plot("seconds", "ms", &staleness)?)
        h2 { "Staleness distribution" }
        (plot("ms", "% of reads at or below", &[("", distribution.collect())])?)
        h2 { "Cost" }
        (plot("seconds", "bytes a tick and peer", &[over_time("", |moment| moment.cost.wire_bytes_per_tick)])?)
        (plot("seconds", "CPU, % of a core", &cpu)?)
        (plot("seconds", "memory, MiB", &memory)?)
        p.note {
            "The stores share one process with the generator and its checker"
            @if outcome.embedded { ", and with the transports. CPU and memory are those of the whole process" }
            "."
        }
        h2 { "Workload" }
        code { (serde_json::to_string_pretty(workload)?) }
    };
    Ok(whole_page("closedts load report", body))
}

/// Only constant text reaches the SVG, which is why it can be inlined unescaped.
fn plot(x_label: &'static str, y_label: &'static str, series: &[Series]) -> Result<Markup> {
    let points = || series.iter().flat_map(|(_, points)| points);
    let (width, height) =
        points().fold((1e-3, 1e-3), |(x, y), point| (point.0.max(x), point.1.max(y)));
    let has_legend = series.len() > 1;
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (920, 240)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area);
        chart.margin(12).x_label_area_size(40).y_label_area_size(64);
        let mut chart = chart
            .build_cartesian_2d(0.0..width, 0.0..height * if has_legend { 1.5 } else { 1.05 })?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(x_label).y_desc(y_label).y_labels(6).max_light_lines(0);
        mesh.bold_line_style(BLACK.mix(0.08)).label_style(("sans-serif", 15)).draw()?;
        for ((name, points), colour) in series.iter().zip(COLOURS).rev() {
            let line = chart
                .draw_series(LineSeries::new(points.iter().copied(), colour.stroke_width(2)))?;
            line.label(*name).legend(move |(x, y)| {
                PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(2))
            });
        }
        if has_legend {
            let mut legend = chart.configure_series_labels();
            legend
                .position(SeriesLabelPosition::UpperRight)
                .background_style(WHITE.mix(0.85))
                .label_font(("sans-serif", 15))
                .draw()?;
        }
    }
    Ok(html! { div role="img" aria-label=(y_label) { (PreEscaped(svg)) } })
}
