//! What the status page and the load report share. maud escapes all text.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::view::Fact;

const STYLE: &str = "
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem } h2 { font-size: 1.1rem; margin: 1.8rem 0 .4rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .25rem 1.4rem .25rem 0; border-bottom: 1px solid #e3e7ec; overflow-wrap: anywhere }
th { color: #566273; font-weight: 600 } svg { max-width: 100%; height: auto } input, button { font: inherit }
.good { color: #14713d } .bad { color: #b3261e } .note { color: #566273 }
";

/// A whole page, with no outside assets.
pub fn page(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body { h1 { (title) } (body) }
        }
    };
    page.into_string()
}

/// A table of names and values.
pub fn facts(facts: &[Fact]) -> Markup {
    html! { table { @for (name, value) in facts { tr { th scope="row" { (name) } td { (value) } } } } }
}
