//! `/metrics`. Events are counted as they happen. Everything else is recorded from the status at
//! each scrape, so a peer or a group that is gone leaves no series behind.

use metrics::{Label, counter, describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::{admin, transport::Parts};

const CPU_HEADER: &str = "# HELP process_cpu_seconds_total User and system CPU time.\n\
                          # TYPE process_cpu_seconds_total counter\n";

impl Parts {
    pub(crate) fn metrics(&self) -> String {
        let (status, state) = (self.status(), PrometheusBuilder::new().build_recorder());
        metrics::with_local_recorder(&state, || record(&status));
        // The `metrics` crate's counters are whole numbers, and this one is not.
        let cpu = status.process.map_or(0.0, |process| process.cpu_seconds);
        let (events, state) = (self.counters.render(), state.handle().render());
        format!("{events}{state}{CPU_HEADER}process_cpu_seconds_total {cpu}\n")
    }
}

fn record(status: &admin::Status) {
    let node = Series::default();
    node.and("version", &status.version).gauge("closedts_build_info", 1.0, "Always 1.");
    node.gauge(
        "closedts_store_attached",
        f64::from(status.store_publishing),
        "Whether a Publish call is open.",
    );
    node.gauge(
        "closedts_store_contested",
        f64::from(status.store_contested),
        "Whether two stores keep evicting each other.",
    );
    node.counter(
        "closedts_log_lines_dropped_total",
        status.log_lines_dropped,
        "Log lines that standard error did not take.",
    );
    node.gauge(
        "closedts_interval_seconds",
        status.interval_seconds,
        "The configured time between ticks.",
    );
    node.gauge(
        "closedts_max_clock_offset_seconds",
        status.max_clock_offset_seconds,
        "The configured bound on clock offsets.",
    );
    let expires = (status.certificate_expires / 1_000_000_000) as f64;
    node.gauge(
        "closedts_certificate_expiry_timestamp_seconds",
        expires,
        "When this node's certificate expires.",
    );
    node.gauge("closedts_leases", status.leases as f64, "Leases that the sender remembers.");
    node.gauge(
        "closedts_table_ranges",
        status.table_ranges as f64,
        "Ranges with a sender, or with a replica that has been reported.",
    );
    node.gauge("closedts_waiters", status.waiters as f64, "Calls that wait for a timestamp.");
    node.gauge("closedts_follow_streams", status.follow_streams as f64, "Open Follow calls.");
    for (reason, &count) in &status.active_ranges {
        node.and("reason", reason).gauge(
            "closedts_active_ranges",
            count as f64,
            "Ranges led here that do not follow their policy.",
        );
    }
    status.policies.iter().for_each(record_policy);
    status.groups.iter().for_each(record_group);
    for (state, count) in status.peer_counts() {
        node.and("state", state).gauge(
            "closedts_peers",
            count as f64,
            "Peers that are listed, wanted or linked.",
        );
    }
    status.peers.iter().filter(|peer| peer.wanted).for_each(record_peer);
    status.clock.iter().for_each(record_clock);
    status.audit.iter().for_each(record_audit);
    status.process.iter().for_each(record_process);
}

fn record_clock(clock: &admin::Clock) {
    let node = Series::default();
    node.gauge("closedts_clock_fenced", f64::from(clock.fenced), "Whether the node is fenced.");
    node.gauge(
        "closedts_clock_holdover",
        f64::from(clock.holdover_seconds.is_some()),
        "Whether the node ignores a step of its wall clock.",
    );
}

fn record_policy(policy: &admin::Policy) {
    let series = Series::default().and("policy", &policy.name);
    series.gauge(
        "closedts_policy_offset_seconds",
        policy.offset_seconds,
        "The policy's target minus the clock.",
    );
    series.gauge(
        "closedts_policy_members",
        policy.members as f64,
        "Ranges led here that follow the policy.",
    );
    series.gauge(
        "closedts_policy_lag_seconds",
        policy.lag_seconds,
        "How far the store's closing trails the target.",
    );
}

fn record_group(group: &admin::Group) {
    let series = Series::default().and("peer", group.sender).and("policy", &group.policy);
    series.gauge(
        "closedts_group_members",
        group.members as f64,
        "Ranges that follow a sender's policy, as received.",
    );
    series.gauge(
        "closedts_group_lag_seconds",
        group.lag_seconds,
        "How far a received group trails the target.",
    );
}

fn record_peer(peer: &admin::Peer) {
    let series = Series::default().and("peer", peer.node_id);
    for (direction, up) in [("send", peer.sending), ("receive", peer.receiving)] {
        series.and("direction", direction).gauge(
            "closedts_peer_connected",
            f64::from(up),
            "Whether a link that is wanted is up.",
        );
    }
    series.gauge(
        "closedts_peer_round_trip_seconds",
        peer.round_trip_seconds,
        "The smoothed round trip.",
    );
    series.gauge(
        "closedts_peer_clock_offset_seconds",
        peer.clock_offset_seconds,
        "The peer's clock minus this node's.",
    );
    series.gauge(
        "closedts_peer_silence_seconds",
        peer.last_message_age_seconds,
        "Time since the peer's last frame.",
    );
    series.counter(
        "closedts_peer_reconnects_total",
        peer.reconnects,
        "Times that the link to the peer came back.",
    );
    series.counter("closedts_peer_sent_bytes_total", peer.bytes_sent, "Bytes of frames sent.");
    series.counter(
        "closedts_peer_received_bytes_total",
        peer.bytes_received,
        "Bytes of frames received.",
    );
    series.counter("closedts_peer_sent_entries_total", peer.entries_sent, "Range entries sent.");
}

fn record_audit(audit: &admin::Audit) {
    let node = Series::default();
    node.gauge(
        "closedts_audit_on",
        f64::from(audit.on),
        "Whether a store streams its writes to the auditor.",
    );
    node.counter(
        "closedts_audit_violations_total",
        audit.violations,
        "Writes that broke a promise.",
    );
    for (result, count) in [("checked", audit.checked), ("unchecked", audit.unchecked)] {
        node.and("result", result).counter(
            "closedts_audit_writes_total",
            count,
            "Other writes that the auditor is done with.",
        );
    }
}

fn record_process(process: &admin::Process) {
    let node = Series::default();
    node.gauge("process_resident_memory_bytes", process.resident_bytes as f64, "Resident memory.");
    node.gauge("process_open_fds", process.open_files as f64, "Open file descriptors.");
    node.gauge("closedts_tasks", process.tasks as f64, "Async tasks that are alive.");
}

#[derive(Default)]
struct Series(Vec<Label>);

impl Series {
    fn and(&self, label: &'static str, value: impl ToString) -> Self {
        // The exporter takes a backslash for an escape that is already there, and may drop it.
        let label = Label::new(label, value.to_string().replace('\\', "\\\\"));
        Self(self.0.iter().cloned().chain([label]).collect())
    }

    fn gauge(&self, name: &'static str, value: impl Into<Option<f64>>, help: &'static str) {
        if let Some(value) = value.into() {
            describe_gauge!(name, help);
            gauge!(name, self.0.clone()).set(value);
        }
    }

    fn counter(&self, name: &'static str, value: u64, help: &'static str) {
        describe_counter!(name, help);
        counter!(name, self.0.clone()).absolute(value);
    }
}
