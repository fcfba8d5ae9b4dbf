//! Values that are written as strings. Each error says what would be right.

use std::{
    fmt,
    marker::PhantomData,
    net::{SocketAddr, ToSocketAddrs},
    str::FromStr,
    time::Duration,
};

use closedts_sender::Policy;
use serde::{Deserialize, Deserializer, de};

use crate::quic::{KeyFingerprint, is_certificate_name, is_host};

macro_rules! values {
    ($($name:ident($type:ty), $expected:literal, $parse:expr;)*) => {$(
        pub(super) struct $name(pub(super) $type);

        impl FromStr for $name {
            type Err = &'static str;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let parse: fn(&str) -> Option<$type> = $parse;
                parse(text.trim()).map(Self).ok_or(concat!("expected ", $expected))
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(Text($expected, PhantomData))
            }
        }
    )*};
}

values! {
    Span(Duration), "a duration with a unit, such as \"50ms\" or \"3s\"", duration;
    Lead(Policy), "\"auto\" or a duration with a unit, such as \"800ms\"", lead;
    BindAddress(SocketAddr), "a local address and a port, such as \"127.0.0.1:7401\" or \"[::]:7401\"", bind_address;
    HostAndPort(String), "a host and a port, such as \"db2.example:7401\" or \"[::1]:7401\"", peer_address;
    CertificateName(String), "a DNS name, an IP address or a SPIFFE ID, such as \"spiffe://example.org/node/1\"", |text| is_certificate_name(text).then(|| text.into());
    Key(KeyFingerprint), "the SHA-256 of a public key, as 64 hex digits", |text| text.parse().ok();
}

/// Parses a duration on the command line as the config file does.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    text.parse().map(|Span(duration)| duration)
}

fn duration(text: &str) -> Option<Duration> {
    // humantime panics on some sums near 2^64 seconds, reads "50 1ms" as 501 ms, and lets "0" pass.
    let is_small = text.chars().filter(char::is_ascii_digit).count() <= 12;
    let mut numbers = text.split(char::is_alphabetic).map(str::trim);
    let has_units = text.ends_with(char::is_alphabetic)
        && numbers.all(|number| !number.contains(char::is_whitespace));
    (is_small && has_units).then(|| humantime::parse_duration(text).ok())?
}

fn lead(text: &str) -> Option<Policy> {
    if text == "auto" { Some(Policy::AutoLead) } else { duration(text).map(Policy::Lead) }
}

fn bind_address(text: &str) -> Option<SocketAddr> {
    text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6)
}

/// A host name is not resolved here, because it need not exist yet.
fn peer_address(text: &str) -> Option<String> {
    let (host, port) = text.rsplit_once(':')?;
    let is_host = text.parse::<SocketAddr>().is_ok() || (is_host(host) && !host.contains(':'));
    (is_host && port.parse::<u16>().is_ok_and(|port| port != 0)).then(|| text.into())
}

struct Text<T>(&'static str, PhantomData<T>);

impl<T: FromStr> de::Visitor<'_> for Text<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))
    }
}
