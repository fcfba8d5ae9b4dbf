# promtool test rules ops/prometheus/alerts_test.yml
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - series: 'closedts_interval_seconds{job="closedts", instance="a"}'
        values: 0.05x10
      - series: 'closedts_group_lag_seconds{job="closedts", instance="a", peer="2", policy="regional"}'
        values: 0+60x10
      - series: 'closedts_group_members{job="closedts", instance="a", peer="2", policy="regional"}'
        values: 9x10
      - series: 'closedts_group_lag_seconds{job="closedts", instance="a", peer="2", policy="empty"}'
        values: 0+60x10
      - series: 'closedts_group_members{job="closedts", instance="a", peer="2", policy="empty"}'
        values: 0x10
      - series: 'closedts_group_lag_seconds{job="closedts", instance="a", peer="3", policy="regional"}'
        values: 0.03x10
      - series: 'closedts_group_members{job="closedts", instance="a", peer="3", policy="regional"}'
        values: 9x10
    alert_rule_test:
      - { alertname: ClosedtsClosingStalled, eval_time: 1m }
      - alertname: ClosedtsClosingStalled
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: "closedts", instance: "a", peer: "2", policy: "regional", severity: "critical" }
            exp_annotations:
              summary: a gets no new timestamps from node 2 for policy regional

  - interval: 1m
    input_series:
      - series: 'closedts_active_ranges{job="closedts", instance="a", reason="lease_expired"}'
        values: 0 4x10
      - series: 'closedts_active_ranges{job="closedts", instance="a", reason="write_in_flight"}'
        values: 4x10
    alert_rule_test:
      - { alertname: ClosedtsLeasesExpired, eval_time: 5m }
      - alertname: ClosedtsLeasesExpired
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: "closedts", instance: "a", reason: "lease_expired", severity: "warning" }
            exp_annotations:
              summary: a leads ranges whose lease keeps them from closing

  - interval: 1m
    input_series:
      - series: 'closedts_peer_connected{job="closedts", instance="a", peer="2", direction="send"}'
        values: 1x10
      - series: 'closedts_peer_connected{job="closedts", instance="a", peer="2", direction="receive"}'
        values: 1 0x10
      - series: 'closedts_peer_connected{job="closedts", instance="a", peer="3", direction="receive"}'
        values: 1x10
    alert_rule_test:
      - { alertname: ClosedtsPeerSilent, eval_time: 1m }
      - alertname: ClosedtsPeerSilent
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: "closedts", instance: "a", peer: "2", severity: "warning" }
            exp_annotations:
              summary: a has lost its link with node 2

  - interval: 1m
    input_series:
      - series: 'closedts_store_attached{job="closedts", instance="a"}'
        values: 1 0x10
      - series: 'closedts_store_attached{job="closedts", instance="b"}'
        values: 1 0 1x10
    alert_rule_test:
      - { alertname: ClosedtsNoStoreAttached, eval_time: 2m }
      - alertname: ClosedtsNoStoreAttached
        eval_time: 3m
        exp_alerts:
          - exp_labels: { job: "closedts", instance: "a", severity: "critical" }
            exp_annotations:
              summary: a has no store publishing to it

  - interval: 1m
    input_series:
      - series: 'closedts_max_clock_offset_seconds{job="closedts", instance="a"}'
        values: 0.5x10
      - series: 'closedts_peer_clock_offset_seconds{job="closedts", instance="a", peer="2"}'
        values: 0 -0.45x10
      - series: 'closedts_peer_clock_offset_seconds{job="closedts", instance="a", peer="3"}'
        values: 0.39x10
    alert_rule_test:
      - { alertname: ClosedtsClockOffsetNearBound, eval_time: 1m }
      - alertname: ClosedtsClockOffsetNearBound
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: "closedts", instance: "a", peer: "2", severity: "critical" }
            exp_annotations:
              summary: The clocks of a and node 2 are near the maximum offset

  - interval: 1m
    input_series:
      - series: 'closedts_certificate_expiry_timestamp_seconds{job="closedts", instance="a"}'
        values: 1209700x10
    alert_rule_test:
      - { alertname: ClosedtsCertificateNearExpiry, eval_time: 1m }
      - alertname: ClosedtsCertificateNearExpiry
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: "closedts", instance: "a", severity: "warning" }
            exp_annotations:
              summary: The certificate of a expires within 14 days

  - interval: 1m
    input_series:
      - series: 'closedts_config_reload_ok{job="closedts", instance="a"}'
        values: 1 0x10
      - series: 'closedts_config_reload_ok{job="closedts", instance="b"}'
        values: 1x10
    alert_rule_test:
      - { alertname: ClosedtsConfigRefused, eval_time: 5m }
      - alertname: ClosedtsConfigRefused
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: "closedts", instance: "a", severity: "warning" }
            exp_annotations:
              summary: a refused its new config, and runs on the old one

  - interval: 1m
    input_series:
      - series: 'closedts_audit_violations_total{job="closedts", instance="a"}'
        values: 0 0 1x10
      - series: 'closedts_audit_violations_total{job="closedts", instance="b"}'
        values: 0x10
    alert_rule_test:
      - { alertname: ClosedtsPromiseBroken, eval_time: 1m }
      - alertname: ClosedtsPromiseBroken
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: "closedts", instance: "a", severity: "critical" }
            exp_annotations:
              summary: a saw a write at or below a closed timestamp

  - interval: 1m
    input_series:
      - series: 'closedts_clock_fenced{job="closedts", instance="a"}'
        values: 0 1x10
      - series: 'closedts_clock_fenced{job="closedts", instance="b"}'
        values: 0x10
    alert_rule_test:
      - { alertname: ClosedtsNodeFenced, eval_time: 0m }
      - alertname: ClosedtsNodeFenced
        eval_time: 1m
        exp_alerts:
          - exp_labels: { job: "closedts", instance: "a", severity: "critical" }
            exp_annotations:
              summary: "a is fenced: its clock is beyond the maximum offset from most peers"

  - interval: 1m
    input_series:
      - series: 'closedts_clock_holdover{job="closedts", instance="a"}'
        values: 0 1x10
      - series: 'closedts_clock_holdover{job="closedts", instance="b"}'
        values: 0x10
    alert_rule_test:
      - { alertname: ClosedtsClockInHoldover, eval_time: 1m }
      - alertname: ClosedtsClockInHoldover
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: "closedts", instance: "a", severity: "warning" }
            exp_annotations:
              summary: "The wall clock of a has stepped, and the node keeps the time from before"

  - interval: 1m
    input_series:
      - series: 'closedts_store_contested{job="closedts", instance="a"}'
        values: 0 1x10
      - series: 'closedts_store_contested{job="closedts", instance="b"}'
        values: 0x10
    alert_rule_test:
      - { alertname: ClosedtsStoresEvictEachOther, eval_time: 1m }
      - alertname: ClosedtsStoresEvictEachOther
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: "closedts", instance: "a", severity: "critical" }
            exp_annotations:
              summary: "Two stores keep evicting each other from a"
