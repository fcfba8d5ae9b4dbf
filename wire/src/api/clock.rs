//! The `Attach` call's messages.

use std::time::Duration;

use crate::{
    Identity, NodeId, Timestamp, api,
    clock::{Check, ClockStatus, PeerClocks, Probe, Report, StoreClock},
    types::nanos,
};

impl From<Probe> for api::Probe {
    fn from(Probe { sent, echo, held }: Probe) -> Self {
        Self { sent: sent.0, echo: echo.0, held_nanos: nanos(held) }
    }
}

impl From<api::Probe> for Probe {
    fn from(api::Probe { sent, echo, held_nanos }: api::Probe) -> Self {
        Self {
            sent: Timestamp(sent),
            echo: Timestamp(echo),
            held: Duration::from_nanos(held_nanos),
        }
    }
}

impl From<Report> for api::ClockReport {
    fn from(Report { earliest, spread, age, check }: Report) -> Self {
        use api::clock_report::Check as Api;
        let check = check.map_or(Api::None, |check| match check {
            Check::Pending => Api::Pending,
            Check::Unconfirmed => Api::Unconfirmed,
            Check::Stepped => Api::Stepped,
            Check::Passed => Api::Passed,
        });
        Self {
            earliest: earliest.0,
            spread_nanos: nanos(spread),
            age_nanos: nanos(age),
            check: check.into(),
        }
    }
}

impl From<api::ClockReport> for Report {
    fn from(report: api::ClockReport) -> Self {
        use api::clock_report::Check as Api;
        Self {
            earliest: Timestamp(report.earliest),
            spread: Duration::from_nanos(report.spread_nanos),
            age: Duration::from_nanos(report.age_nanos),
            check: match report.check() {
                Api::None => None,
                Api::Pending => Some(Check::Pending),
                Api::Unconfirmed => Some(Check::Unconfirmed),
                Api::Stepped => Some(Check::Stepped),
                Api::Passed => Some(Check::Passed),
            },
        }
    }
}

impl From<ClockStatus> for api::ClockStatus {
    fn from(ClockStatus { holdover_nanos, fenced, unconfirmed }: ClockStatus) -> Self {
        Self { holdover_nanos, fenced, unconfirmed }
    }
}

impl From<api::ClockStatus> for ClockStatus {
    fn from(api::ClockStatus { holdover_nanos, fenced, unconfirmed }: api::ClockStatus) -> Self {
        Self { holdover_nanos, fenced, unconfirmed }
    }
}

impl From<Identity> for api::Identity {
    fn from(Identity { node, cluster, max_clock_offset }: Identity) -> Self {
        Self {
            node_id: node.map(|node| node.0),
            cluster,
            max_clock_offset_nanos: nanos(max_clock_offset),
        }
    }
}

impl From<api::Identity> for Identity {
    fn from(api::Identity { node_id, cluster, max_clock_offset_nanos }: api::Identity) -> Self {
        Self {
            node: node_id.map(NodeId),
            cluster,
            max_clock_offset: Duration::from_nanos(max_clock_offset_nanos),
        }
    }
}

impl From<StoreClock> for api::StoreClock {
    fn from(StoreClock { probe, clock, status, lowest_served_limit }: StoreClock) -> Self {
        Self {
            probe: Some(probe.into()),
            clock: Some(clock.into()),
            status: Some(status.into()),
            lowest_served_limit: lowest_served_limit.0,
        }
    }
}

impl From<api::StoreClock> for StoreClock {
    fn from(
        api::StoreClock { probe, clock, status, lowest_served_limit }: api::StoreClock,
    ) -> Self {
        Self {
            probe: probe.unwrap_or_default().into(),
            clock: clock.unwrap_or_default().into(),
            status: status.unwrap_or_default().into(),
            lowest_served_limit: Timestamp(lowest_served_limit),
        }
    }
}

impl From<PeerClocks> for api::PeerClocks {
    fn from(PeerClocks { probe, clocks, peers }: PeerClocks) -> Self {
        let clocks = clocks.into_iter().map(|(peer, report)| (peer.0, report.into()));
        Self {
            probe: Some(probe.into()),
            clocks: clocks.collect(),
            peers: peers as u32,
            peers_refused: None,
        }
    }
}

impl From<api::PeerClocks> for PeerClocks {
    fn from(api::PeerClocks { probe, clocks, peers, .. }: api::PeerClocks) -> Self {
        let clocks = clocks.into_iter().map(|(peer, report)| (NodeId(peer), report.into()));
        Self {
            probe: probe.unwrap_or_default().into(),
            clocks: clocks.collect(),
            peers: peers as usize,
        }
    }
}
