//! The clock's types as the messages of the gRPC API.

use std::time::Duration;

use super::{Check, ClockStatus, Probe, Report};
use crate::{Timestamp, api, types::nanos};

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
