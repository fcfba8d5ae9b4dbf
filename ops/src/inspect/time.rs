use std::str::FromStr;

use closedts_wire::Timestamp;
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use closedts_transport::config::parse_duration;

/// A timestamp as a person types it.
#[derive(Clone, Copy)]
pub struct Time(pub Timestamp);

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let timestamp = match text.split_at_checked(1) {
            Some(("-", ago)) => Some(Timestamp::wall() - parse_duration(ago)?),
            Some(("+", ahead)) => Some(Timestamp::wall() + parse_duration(ahead)?),
            _ if text == "now" => Some(Timestamp::wall()),
            _ => text.parse().ok().or_else(|| rfc3339(text)).map(Timestamp),
        };
        timestamp.map(Self).ok_or("expected -5s, +1s, now, a time such as 2027-01-02T08:00:00Z, or nanoseconds since 1970")
    }
}

fn rfc3339(text: &str) -> Option<u64> {
    OffsetDateTime::parse(text, &Rfc3339).ok()?.unix_timestamp_nanos().try_into().ok()
}
