# promtool test rules alerts_test.yml
# In each test the broker "bad" must alert, and "good", which comes close, must not.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'up{instance="bad",job="tierlog"}', values: 1 0x60 }
      - { series: 'up{instance="good",job="tierlog"}', values: 1 0 1x60 }
    alert_rule_test:
      - alertname: TierlogDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical, job: tierlog }
            exp_annotations:
              summary: The broker does not answer. If its disk is gone, start another on the same bucket.
              runbook: docs/runbooks.md#lost-disk

  - interval: 1m
    input_series:
      - { series: 'tierlog_ready{instance="bad"}', values: 0x60 }
      - { series: 'tierlog_ready{instance="good"}', values: 0 0 0 1x60 }
    alert_rule_test:
      - alertname: TierlogNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations:
              summary: The broker is running but does not serve. Its /readyz says why.
              runbook: docs/runbooks.md#bucket-outage

  - interval: 1m
    input_series:
      - { series: 'tierlog_unshipped_age_seconds{instance="bad"}', values: 0+60x60 }
      - { series: 'tierlog_unshipped_age_seconds{instance="good"}', values: 0+60x60 }
      - { series: 'tierlog_bucket_offload{instance="bad"}', values: 1x60 }
      - { series: 'tierlog_bucket_offload{instance="good"}', values: 0x60 }
    alert_rule_test:
      - alertname: TierlogRecordsNotInBucket
        eval_time: 5m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations:
              summary: Records have waited over a minute for the bucket, and a lost disk would lose them.
              runbook: docs/runbooks.md#bucket-outage

  - interval: 1m
    input_series:
      - { series: 'tierlog_bucket_errors_total{instance="bad"}', values: 0+20x60 }
      - { series: 'tierlog_bucket_errors_total{instance="good"}', values: 0+8x60 }
      - { series: 'tierlog_bucket_requests_total{instance="bad",kind="put"}', values: 0+100x60 }
      - { series: 'tierlog_bucket_requests_total{instance="good",kind="put"}', values: 0+100x60 }
      - { series: 'tierlog_bucket_requests_total{instance="bad",kind="get"}', values: 0+100x60 }
      - { series: 'tierlog_bucket_requests_total{instance="good",kind="get"}', values: 0+100x60 }
    alert_rule_test:
      - alertname: TierlogBucketErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: Over 5% of requests to the bucket fail.
              runbook: docs/runbooks.md#bucket-outage

  - interval: 1m
    input_series:
      - { series: 'tierlog_archive_backlog_bytes{instance="bad"}', values: 1000+100x60 }
      - { series: 'tierlog_archive_backlog_bytes{instance="good"}', values: 9000-100x60 }
      - { series: 'tierlog_bucket_offload{instance="bad"}', values: 1x60 }
      - { series: 'tierlog_bucket_offload{instance="good"}', values: 1x60 }
    alert_rule_test:
      - alertname: TierlogArchiveBacklog
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: Sealed segments wait to be archived, and the backlog does not shrink.
              runbook: docs/runbooks.md#archive-backlog

  - interval: 1m
    input_series:
      - { series: 'tierlog_disk_free_bytes{instance="bad"}', values: 90x60 }
      - { series: 'tierlog_disk_free_bytes{instance="good"}', values: 110x60 }
      - { series: 'tierlog_disk_capacity_bytes{instance="bad"}', values: 1000x60 }
      - { series: 'tierlog_disk_capacity_bytes{instance="good"}', values: 1000x60 }
    alert_rule_test:
      - alertname: TierlogDiskLow
        eval_time: 12m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: Less than a tenth of the disk is free.
              runbook: docs/runbooks.md#full-disk

  - interval: 1m
    input_series:
      - { series: 'tierlog_disk_full{instance="bad"}', values: 0 1x60 }
      - { series: 'tierlog_disk_full{instance="good"}', values: 0 1 0x60 }
    alert_rule_test:
      - alertname: TierlogDiskFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations:
              summary: Writes are refused for want of room.
              runbook: docs/runbooks.md#full-disk

  - interval: 1m
    input_series:
      - { series: 'tierlog_sync_failed{instance="bad"}', values: 0 1x60 }
      - { series: 'tierlog_sync_failed{instance="good"}', values: 0x60 }
    alert_rule_test:
      - alertname: TierlogSyncFailed
        eval_time: 1m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations:
              summary: An fsync failed, and nothing is acknowledged until a restart.
              runbook: docs/runbooks.md#failed-sync

  - interval: 1m
    input_series:
      - { series: 'tierlog_damage_found_total{instance="bad"}', values: _x80 1x20 }
      - { series: 'tierlog_damage_found_total{instance="good"}', values: 1x100 }
    alert_rule_test:
      - alertname: TierlogDamage
        eval_time: 90m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations:
              summary: Damage was found on the disk or in the bucket in the last hour.
              runbook: docs/runbooks.md#damage

  - interval: 1m
    input_series:
      - { series: 'tierlog_disk_set_aside{instance="bad"}', values: 1x60 }
      - { series: 'tierlog_disk_set_aside{instance="good"}', values: 0x60 }
    alert_rule_test:
      - alertname: TierlogRecordsSetAside
        eval_time: 1m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: This disk holds records that another broker's history replaced.
              runbook: docs/runbooks.md#fenced-broker

  - interval: 1m
    input_series:
      - { series: 'tierlog_log_epoch{instance="bad"}', values: 7+1x60 }
      - { series: 'tierlog_log_epoch{instance="good"}', values: 7 8x60 }
      - { series: 'tierlog_log_epoch{instance="member"}', values: 7+1x60 }
      - { series: 'tierlog_cluster_brokers{instance="member"}', values: 3x60 }
    alert_rule_test:
      - alertname: TierlogOwnerKeepsChanging
        eval_time: 5m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: The log was claimed four times in half an hour, by a broker that keeps failing or by two that fence each other.
              runbook: docs/runbooks.md#fenced-broker

  - interval: 1m
    input_series:
      - { series: 'tierlog_problems{instance="bad"}', values: 1x60 }
      - { series: 'tierlog_problems{instance="good"}', values: 1x5 0x60 }
    alert_rule_test:
      - alertname: TierlogProblem
        eval_time: 16m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: The broker has reported a problem for a quarter of an hour.
              runbook: docs/monitoring.md#a-lasting-problem

  - interval: 1m
    input_series:
      - { series: 'tierlog_group_lag_records{instance="bad",group="g",topic="t"}', values: 0+500x60 }
      - { series: 'tierlog_group_lag_records{instance="good",group="g",topic="t"}', values: 0+500x60 }
      - { series: 'tierlog_group_active{instance="bad",group="g"}', values: 1x60 }
      - { series: 'tierlog_group_active{instance="good",group="g"}', values: 0x60 }
    alert_rule_test:
      - alertname: TierlogGroupFallingBehind
        eval_time: 45m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, group: g, topic: t }
            exp_annotations:
              summary: A group has members, and its lag has grown for half an hour.
              runbook: docs/monitoring.md#a-group-falls-behind

  - interval: 1m
    input_series:
      - { series: 'tierlog_cluster_logs_unserved{instance="bad"}', values: 1x60 }
      - { series: 'tierlog_cluster_logs_unserved{instance="good"}', values: 0 1 1 0x60 }
    alert_rule_test:
      - alertname: TierlogLogNotServed
        eval_time: 3m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations:
              summary: No broker serves one of the cluster's logs. tierlog cluster status says what it waits for.
              runbook: docs/cluster.md#a-log-is-not-served

  - interval: 1m
    input_series:
      - { series: 'tierlog_in_sync_followers{instance="bad",log="0"}', values: 1x60 }
      - { series: 'tierlog_in_sync_followers{instance="good",log="1"}', values: 1x4 2x60 }
      - { series: 'tierlog_wanted_followers{instance="bad",log="0"}', values: 2x60 }
      - { series: 'tierlog_wanted_followers{instance="good",log="1"}', values: 2x60 }
    alert_rule_test:
      - alertname: TierlogFollowerOutOfSync
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, log: "0" }
            exp_annotations:
              summary: A log has too few followers in the ISR. With none, its writes wait for the bucket.
              runbook: docs/cluster.md#a-follower-is-out-of-sync

  - interval: 1m
    input_series:
      - { series: 'tierlog_cluster_brokers_down{instance="bad"}', values: 1x60 }
      - { series: 'tierlog_cluster_brokers_down{instance="good"}', values: 1 1 0x60 }
    alert_rule_test:
      - alertname: TierlogBrokerDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: A broker of the cluster is down. tierlog cluster status says which, and since when.
              runbook: docs/monitoring.md#a-broker-is-down

  - interval: 1m
    input_series:
      - { series: 'tierlog_cluster_lossy_epoch{instance="bad",log="0"}', values: 0x80 4x20 }
      - { series: 'tierlog_cluster_lossy_epoch{instance="good",log="0"}', values: 0x5 4x95 }
    alert_rule_test:
      - alertname: TierlogTakeoverWithLoss
        eval_time: 90m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical, log: "0" }
            exp_annotations:
              summary: A failover in the last hour may have lost records. tierlog cluster status says which.
              runbook: docs/cluster.md#a-log-is-not-served

  - interval: 1m
    input_series:
      - { series: 'tierlog_open_transaction_age_seconds{instance="bad"}', values: 0+60x60 }
      - { series: 'tierlog_open_transaction_age_seconds{instance="good"}', values: 900x60 }
    alert_rule_test:
      - alertname: TierlogTransactionStaysOpen
        eval_time: 21m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: A transaction is open past every timeout, and holds up read_committed consumers.
              runbook: docs/transactions.md#a-transaction-stays-open

  - interval: 1m
    input_series:
      - { series: 'tierlog_unrewritten_erasure_age_seconds{instance="bad"}', values: 0+60x60 }
      - { series: 'tierlog_unrewritten_erasure_age_seconds{instance="good"}', values: 0+60x9 0x50 }
    alert_rule_test:
      - alertname: TierlogErasureLate
        eval_time: 9m
      - alertname: TierlogErasureLate
        eval_time: 11m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: An erasure is over ten minutes old, and live archives still have its records. No read shows them.
              runbook: docs/runbooks.md#late-erasure

  - interval: 1m
    input_series:
      - { series: 'tierlog_mirror_lag_seconds{instance="bad",topic="orders",partition="0"}', values: 0+60x60 }
      - { series: 'tierlog_mirror_lag_seconds{instance="bad",topic="orders",partition="1"}', values: 0+60x60 }
      - { series: 'tierlog_mirror_lag_seconds{instance="bad",topic="orders",partition="2"}', values: 1x60 }
      - { series: 'tierlog_mirror_lag_seconds{instance="good",topic="orders",partition="3"}', values: 0+60x10 1x50 }
    alert_rule_test:
      - alertname: TierlogMirrorBehind
        eval_time: 10m
      - alertname: TierlogMirrorBehind
        eval_time: 11m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, topic: orders }
            exp_annotations:
              summary: A mirrored topic is over five minutes behind its source, or its mirror is not running.
              runbook: docs/runbooks.md#mirror-behind-or-stopped

  - interval: 1m
    input_series:
      - { series: 'tierlog_mirror_partitions{instance="bad",state="stopped"}', values: 0 1x60 }
      - { series: 'tierlog_mirror_partitions{instance="good",state="stopped"}', values: 0x60 }
      - { series: 'tierlog_mirror_partitions{instance="good",state="copying"}', values: 8x60 }
    alert_rule_test:
      - alertname: TierlogMirrorStopped
        eval_time: 2m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical, state: stopped }
            exp_annotations:
              summary: The mirror has stopped copying a partition. tierlog mirror status says why.
              runbook: docs/runbooks.md#mirror-behind-or-stopped

  - interval: 1m
    input_series:
      - { series: 'tierlog_failed_logins_total{instance="bad"}', values: 0+30x60 }
      - { series: 'tierlog_failed_logins_total{instance="good"}', values: 0+30x8 240+2x50 }
    alert_rule_test:
      - alertname: TierlogLoginsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: Logins have kept failing for a quarter of an hour. The audit log says whose, and why.
              runbook: docs/runbooks.md#failing-logins

  - interval: 1m
    input_series:
      - { series: 'up{instance="bad",job="tierlog-export"}', values: 1 0 0 0 1 0 0 0 1 0 0 0 1 0 }
      - { series: 'up{instance="good",job="tierlog-export"}', values: 1x8 0 0 0 1x9 }
    alert_rule_test:
      - alertname: TierlogDown
        eval_time: 11m
      - alertname: TierlogExportDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, job: tierlog-export }
            exp_annotations:
              summary: An exporter does not answer, or keeps ending. Its log says why.
              runbook: docs/runbooks.md#exporter-behind-or-down

  - interval: 1m
    input_series:
      - { series: 'tierlog_export_waiting{instance="bad",service="catalog"}', values: 0 1x60 }
      - { series: 'tierlog_export_waiting{instance="bad",service="bucket"}', values: 0x60 }
      - { series: 'tierlog_export_waiting{instance="good",service="catalog"}', values: 0x4 1x60 }
    alert_rule_test:
      - alertname: TierlogExportWaiting
        eval_time: 12m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, service: catalog }
            exp_annotations:
              summary: An exporter has waited ten minutes for the service that its label names.
              runbook: docs/runbooks.md#exporter-behind-or-down

  - interval: 1m
    input_series:
      - { series: 'tierlog_export_lag_records{instance="bad"}', values: 0+1000x60 }
      - { series: 'tierlog_export_records_total{instance="bad"}', values: 0+1000x60 }
      - { series: 'tierlog_export_lag_records{instance="stuck"}', values: 1x60 }
      - { series: 'tierlog_export_records_total{instance="stuck"}', values: 500x60 }
      - { series: 'tierlog_export_lag_records{instance="good"}', values: 10000x60 }
      - { series: 'tierlog_export_records_total{instance="good"}', values: 0+1000x60 }
      - { series: 'tierlog_export_lag_records{instance="idle"}', values: 0x39 1x1 0x20 }
      - { series: 'tierlog_export_records_total{instance="idle"}', values: 500x41 501x20 }
    alert_rule_test:
      - alertname: TierlogExportBehind
        eval_time: 40m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations: &behind
              summary: A table lacks more records than its exporter wrote in the last quarter of an hour.
              runbook: docs/runbooks.md#exporter-behind-or-down
          - exp_labels: { instance: stuck, severity: warning }
            exp_annotations: *behind

  - interval: 1m
    input_series:
      - { series: 'tierlog_export_trimmed_offsets_total{instance="bad"}', values: 0x80 7x20 }
      - { series: 'tierlog_export_trimmed_offsets_total{instance="good"}', values: 0x5 7x95 }
    alert_rule_test:
      - alertname: TierlogExportGap
        eval_time: 90m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: In the last hour an exporter found records trimmed before it had read them. Its table lacks them.
              runbook: docs/runbooks.md#exporter-behind-or-down

  # The clock starts at 0, so these times are 27 and 25 hours ago.
  - interval: 1m
    input_series:
      - { series: 'kube_cronjob_created{cronjob="bad-tierlog-backup"}', values: -97200x5 }
      - { series: 'kube_cronjob_status_last_successful_time{cronjob="bad-tierlog-backup"}', values: -97200x5 }
      - { series: 'kube_cronjob_created{cronjob="never-tierlog-backup"}', values: -97200x5 }
      - { series: 'kube_cronjob_created{cronjob="good-tierlog-backup"}', values: -97200x5 }
      - { series: 'kube_cronjob_status_last_successful_time{cronjob="good-tierlog-backup"}', values: -90000x5 }
      - { series: 'kube_cronjob_created{cronjob="database-backup"}', values: -97200x5 }
    alert_rule_test:
      - alertname: TierlogBackupLate
        eval_time: 1m
        exp_alerts:
          - exp_labels: { cronjob: bad-tierlog-backup, severity: warning }
            exp_annotations: &late
              summary: No backup has succeeded for 26 hours. The log of its last pod says why.
              runbook: docs/runbooks.md#late-backup
          - exp_labels: { cronjob: never-tierlog-backup, severity: warning }
            exp_annotations: *late
