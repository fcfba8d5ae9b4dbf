# Each alert has an entry in docs/runbook.md.
groups:
  - name: closedts
    rules:
      - alert: ClosedtsClosingStalled
        expr: |
          closedts_group_lag_seconds > on (job, instance) group_left() (5 + 3 * closedts_interval_seconds)
          and closedts_group_members > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} gets no new timestamps from node {{ $labels.peer }} for policy {{ $labels.policy }}"

      - alert: ClosedtsLeasesExpired
        expr: closedts_active_ranges{reason="lease_expired"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} leads ranges whose lease keeps them from closing"

      - alert: ClosedtsPeerSilent
        expr: min without (direction) (closedts_peer_connected) == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has lost its link with node {{ $labels.peer }}"

      - alert: ClosedtsNoStoreAttached
        expr: closedts_store_attached == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has no store publishing to it"

      - alert: ClosedtsClockOffsetNearBound
        expr: |
          abs(closedts_peer_clock_offset_seconds)
          > on (job, instance) group_left 0.8 * closedts_max_clock_offset_seconds
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The clocks of {{ $labels.instance }} and node {{ $labels.peer }} are near the maximum offset"

      - alert: ClosedtsNodeFenced
        expr: closedts_clock_fenced == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is fenced: its clock is beyond the maximum offset from most peers"

      - alert: ClosedtsClockInHoldover
        expr: closedts_clock_holdover == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The wall clock of {{ $labels.instance }} has stepped, and the node keeps the time from before"

      - alert: ClosedtsStoresEvictEachOther
        expr: closedts_store_contested == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Two stores keep evicting each other from {{ $labels.instance }}"

      - alert: ClosedtsCertificateNearExpiry
        expr: closedts_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within 14 days"

      - alert: ClosedtsConfigRefused
        expr: closedts_config_reload_ok == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused its new config, and runs on the old one"

      - alert: ClosedtsPromiseBroken
        expr: increase(closedts_audit_violations_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} saw a write at or below a closed timestamp"
