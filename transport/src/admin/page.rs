//! The status page.

use std::{collections::HashMap, sync::Arc};

use axum::{
    extract::{Query, State},
    http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY},
    response::{Html, IntoResponse},
};
use closedts_wire::RangeId;
use maud::{Markup, html};

use super::{
    html::{facts, page},
    view::{self, Section},
};
use crate::transport::Parts;

const NOTHING_FROM_OUTSIDE: &str =
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'";

pub(super) async fn status(
    State(parts): State<Arc<Parts>>,
    Query(query): Query<HashMap<String, String>>,
) -> impl IntoResponse {
    let (status, range) = (parts.status(), query.get("range").map_or("", |range| range.trim()));
    let answer = if range.is_empty() { Markup::default() } else { look_up(&parts, range).await };
    let body = html! {
        (facts(&view::overview(&status)))
        h2 { "Look up a range" }
        form {
            label { "Range id " input name="range" value=(range) inputmode="numeric" required; }
            " " button { "Explain" }
        }
        (answer)
        @for section in view::sections(&status) { (table(&section)) }
        p.note { a href="metrics" { "Metrics" } }
    };
    let headers = [(CONTENT_SECURITY_POLICY, NOTHING_FROM_OUTSIDE), (CACHE_CONTROL, "no-store")];
    (headers, Html(page(&format!("closedts node {}", status.node_id), body)))
}

async fn look_up(parts: &Parts, range: &str) -> Markup {
    let Ok(id) = range.parse() else {
        return html! { p #answer .bad { "A range id is a whole number, not " q { (range) } "." } };
    };
    let explanation = parts.explain_to_operator(RangeId(id)).await;
    html! {
        p #answer .good[explanation.cause == "none"] .bad[explanation.cause != "none"] { (explanation.sentence) }
        (facts(&view::explanation(&explanation)))
    }
}

fn table(section: &Section) -> Markup {
    html! {
        h2 { (section.title) }
        @if section.rows.is_empty() { p.note { "None." } } @else {
            table {
                tr { @for name in section.header { th scope="col" { (name) } } }
                @for row in &section.rows { tr { @for cell in row { td { (cell) } } } }
            }
        }
    }
}
