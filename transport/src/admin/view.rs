//! A sidecar's answers as words and tables, for both the terminal and the status page.

use std::time::{Duration, UNIX_EPOCH};

pub use closedts_receiver::explain::span;
use closedts_wire::Timestamp;
use comfy_table::{Table, presets};

use super::{Audit, Clock, Explanation, Group, Peer, Status};

/// A table shows this many rows, the worst first.
const ROWS: usize = 20;

/// A name and its value.
pub type Fact = (&'static str, String);

/// A titled table.
pub struct Section {
    /// What it lists.
    pub title: &'static str,
    /// The columns' names.
    pub header: &'static [&'static str],
    /// The cells.
    pub rows: Vec<Vec<String>>,
}

/// What comes before the tables.
pub fn overview(status: &Status) -> Vec<Fact> {
    let store = match (status.store_publishing, status.store_reporting) {
        _ if status.store_contested => {
            "two stores keep evicting each other; give each its own sidecar"
        }
        (true, true) => "attached",
        (true, false) => "attached, but not reporting replicas",
        (false, true) => "attached, but not publishing",
        (false, false) => "not attached",
    };
    let active = status.active_ranges.iter().filter(|&(_, &count)| count > 0);
    let active: Vec<_> =
        active.map(|(reason, count)| format!("{count} {}", words(reason))).collect();
    vec![
        (
            "node",
            format!("{} in cluster {}, version {}", status.node_id, status.cluster, status.version),
        ),
        ("store", store.into()),
        ("clock", clock(status.clock.unwrap_or_default())),
        ("peers", peer_counts(status)),
        ("interval", span(Some(status.interval_seconds))),
        ("ranges in the table", status.table_ranges.to_string()),
        (
            "active ranges led here",
            if active.is_empty() { "none".into() } else { active.join(", ") },
        ),
        ("audit", status.audit.as_ref().map_or("off".into(), audit)),
        ("certificate expires", time(Timestamp(status.certificate_expires))),
    ]
}

/// The status's tables.
pub fn sections(status: &Status) -> [Section; 5] {
    let policies = status.policies.iter().map(|policy| {
        let closes = format!(
            "{} {}",
            if policy.offset_seconds > 0.0 { "lead" } else { "lag" },
            span(Some(policy.offset_seconds.abs()))
        );
        vec![
            policy.name.clone(),
            closes,
            policy.members.to_string(),
            time(Timestamp(policy.closed)),
            span(policy.lag_seconds),
        ]
    });
    let mut peers: Vec<_> = status.peers.iter().collect();
    let mut groups: Vec<_> = status.groups.iter().collect();
    if peers.len() > ROWS {
        peers.sort_by_key(|peer| Peer::STATES.iter().position(|&state| state == peer.state()));
    }
    if groups.len() > ROWS {
        let lag = |group: &Group| {
            if group.members > 0 { group.lag_seconds.unwrap_or(f64::MAX) } else { -1.0 }
        };
        groups.sort_by(|a, b| lag(b).total_cmp(&lag(a)));
    }
    let groups = groups.into_iter().map(|group| {
        vec![
            group.sender.to_string(),
            group.policy.clone(),
            group.members.to_string(),
            time(Timestamp(group.closed)),
            span(group.lag_seconds),
        ]
    });
    let active = status.longest_active.iter().map(|active| {
        vec![active.range_id.to_string(), words(&active.reason), span(Some(active.active_seconds))]
    });
    let broken = status.audit.iter().flat_map(|audit| &audit.recent);
    [
        Section {
            title: "Peers",
            header: &[
                "node",
                "address",
                "state",
                "round trip",
                "clock offset",
                "last message",
                "last error",
            ],
            rows: first_rows(peers.into_iter().map(peer)),
        },
        Section {
            title: "Policies, as led here",
            header: &["policy", "closes", "members", "closed", "behind target"],
            rows: policies.collect(),
        },
        Section {
            title: "Groups, as received",
            header: &["sender", "policy", "members", "closed", "behind target"],
            rows: first_rows(groups),
        },
        Section {
            title: "Active longest",
            header: &["range", "reason", "for"],
            rows: active.collect(),
        },
        Section {
            title: "Broken promises",
            header: &["latest"],
            rows: broken.map(|violation| vec![violation.sentence.clone()]).collect(),
        },
    ]
}

/// What comes before an explanation's sentence.
pub fn explanation(explanation: &Explanation) -> Vec<Fact> {
    let closed = Timestamp(explanation.closed);
    let nanos_ago = Timestamp::wall().nanos_after(closed);
    let distance = span(Some(nanos_ago.unsigned_abs() as f64 / 1e9));
    let when =
        format!("{} ({distance} {})", time(closed), if nanos_ago < 0 { "ahead" } else { "ago" });
    let facts = [
        ("range", explanation.range_id.to_string()),
        ("closed", if closed == Timestamp::NONE { "nothing".into() } else { when }),
        ("from", explanation.source.clone()),
        ("applied LAI", explanation.applied_lai.map_or("-".into(), |lai| lai.to_string())),
    ];
    facts
        .into_iter()
        .chain(
            explanation
                .violation
                .iter()
                .map(|violation| ("broken promise", violation.sentence.clone())),
        )
        .collect()
}

fn clock(Clock { holdover_seconds, fenced, unconfirmed }: Clock) -> String {
    let holdover = holdover_seconds.map(|gap| {
        let direction = if gap > 0.0 { "forward" } else { "back" };
        format!("in holdover: the wall clock stepped {} {direction}", span(Some(gap.abs())))
    });
    let fence = fenced.then(|| "fenced: most peers are beyond the maximum offset".into());
    let unchecked = (unconfirmed && !fenced).then(|| "no peer has confirmed it yet".into());
    let faults: Vec<_> = [fence, holdover, unchecked].into_iter().flatten().collect();
    if faults.is_empty() { "sound".into() } else { faults.join("; ") }
}

fn audit(&Audit { on, checked, unchecked, pending, violations, .. }: &Audit) -> String {
    let state = if on { "on" } else { "off" };
    if !on && checked + unchecked + violations == 0 {
        return state.into();
    }
    format!(
        "{state}: {violations} writes broke a promise, {checked} did not, {unchecked} could not be checked, {pending} are pending"
    )
}

fn peer_counts(status: &Status) -> String {
    let counts = status.peer_counts().into_iter().filter(|&(_, count)| count > 0);
    let counts: Vec<_> = counts.map(|(state, count)| format!("{count} {}", words(state))).collect();
    match status.unheard_ranges {
        0 if counts.is_empty() => "none".into(),
        0 => counts.join(", "),
        1 => "none is known, so 1 range that names no followers reaches no other node".into(),
        many => {
            format!("none is known, so {many} ranges that name no followers reach no other node")
        }
    }
}

fn first_rows(rows: impl ExactSizeIterator<Item = Vec<String>>) -> Vec<Vec<String>> {
    let more = rows.len().checked_sub(ROWS + 1).map(|more| vec![format!("{} more", more + 1)]);
    rows.take(ROWS).chain(more).collect()
}

fn peer(peer: &Peer) -> Vec<String> {
    let times = [peer.round_trip_seconds, peer.clock_offset_seconds, peer.last_message_age_seconds]
        .map(span);
    let names = [peer.node_id.to_string(), peer.address.clone(), words(peer.state())];
    names.into_iter().chain(times).chain([peer.last_error.clone().unwrap_or("-".into())]).collect()
}

/// A timestamp as a date.
pub fn time(timestamp: Timestamp) -> String {
    match timestamp {
        Timestamp::NONE => "-".into(),
        Timestamp(nanos) => {
            humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_nanos(nanos)).to_string()
        }
    }
}

fn words(name: &str) -> String {
    name.replace('_', " ")
}

impl Section {
    /// For a terminal.
    pub fn text(&self) -> String {
        let header = self.header.iter().map(|name| name.to_uppercase()).collect();
        if self.rows.is_empty() {
            " none".into()
        } else {
            table([header].into_iter().chain(self.rows.iter().cloned()))
        }
    }
}

/// For a terminal.
pub fn facts_text(facts: &[Fact]) -> String {
    table(facts.iter().map(|(name, value)| vec![name.to_string(), value.clone()]))
}

fn table(rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows = rows.map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>());
    Table::new().load_style(presets::NOTHING).add_rows(rows).trim_fmt()
}

/// Text from a peer must not be able to drive the terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() })
        .collect()
}
