# Alerts for Prometheus. Each `runbook` is a page of the manual. alerts_test.yml tests them.
groups:
  - name: tierlog
    rules:
      - alert: TierlogDown
        expr: up{job="tierlog"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The broker does not answer. If its disk is gone, start another on the same bucket.
          runbook: docs/runbooks.md#lost-disk

      - alert: TierlogNotReady
        expr: tierlog_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The broker is running but does not serve. Its /readyz says why.
          runbook: docs/runbooks.md#bucket-outage

      - alert: TierlogRecordsNotInBucket
        expr: tierlog_unshipped_age_seconds > 60 and tierlog_bucket_offload == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Records have waited over a minute for the bucket, and a lost disk would lose them.
          runbook: docs/runbooks.md#bucket-outage

      - alert: TierlogBucketErrors
        expr: >-
          rate(tierlog_bucket_errors_total[5m])
          > 0.05 * sum without (kind) (rate(tierlog_bucket_requests_total[5m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 5% of requests to the bucket fail.
          runbook: docs/runbooks.md#bucket-outage

      - alert: TierlogArchiveBacklog
        expr: >-
          tierlog_archive_backlog_bytes > 0
          and tierlog_archive_backlog_bytes >= tierlog_archive_backlog_bytes offset 10m
          and tierlog_bucket_offload == 1
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: Sealed segments wait to be archived, and the backlog does not shrink.
          runbook: docs/runbooks.md#archive-backlog

      - alert: TierlogDiskLow
        expr: tierlog_disk_free_bytes < 0.1 * tierlog_disk_capacity_bytes
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Less than a tenth of the disk is free.
          runbook: docs/runbooks.md#full-disk

      - alert: TierlogDiskFull
        expr: tierlog_disk_full == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Writes are refused for want of room.
          runbook: docs/runbooks.md#full-disk

      - alert: TierlogSyncFailed
        expr: tierlog_sync_failed == 1
        labels: { severity: critical }
        annotations:
          summary: An fsync failed, and nothing is acknowledged until a restart.
          runbook: docs/runbooks.md#failed-sync

      - alert: TierlogDamage
        expr: >-
          tierlog_damage_found_total > 0
          unless tierlog_damage_found_total == tierlog_damage_found_total offset 1h
        labels: { severity: critical }
        annotations:
          summary: Damage was found on the disk or in the bucket in the last hour.
          runbook: docs/runbooks.md#damage

      - alert: TierlogRecordsSetAside
        expr: tierlog_disk_set_aside > 0
        labels: { severity: warning }
        annotations:
          summary: This disk holds records that another broker's history replaced.
          runbook: docs/runbooks.md#fenced-broker

      - alert: TierlogOwnerKeepsChanging
        # In a cluster, logs change leaders routinely.
        expr: tierlog_log_epoch - min_over_time(tierlog_log_epoch[30m]) >= 4 unless tierlog_cluster_brokers
        labels: { severity: warning }
        annotations:
          summary: The log was claimed four times in half an hour, by a broker that keeps failing or by two that fence each other.
          runbook: docs/runbooks.md#fenced-broker

      - alert: TierlogLogNotServed
        expr: tierlog_cluster_logs_unserved > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No broker serves one of the cluster's logs. tierlog cluster status says what it waits for.
          runbook: docs/cluster.md#a-log-is-not-served

      - alert: TierlogBrokerDown
        # Where targets are discovered, a broker that is gone has no `up` to be 0.
        expr: tierlog_cluster_brokers_down > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A broker of the cluster is down. tierlog cluster status says which, and since when.
          runbook: docs/monitoring.md#a-broker-is-down

      - alert: TierlogTakeoverWithLoss
        expr: tierlog_cluster_lossy_epoch > min_over_time(tierlog_cluster_lossy_epoch[1h])
        labels: { severity: critical }
        annotations:
          summary: A failover in the last hour may have lost records. tierlog cluster status says which.
          runbook: docs/cluster.md#a-log-is-not-served

      - alert: TierlogFollowerOutOfSync
        expr: tierlog_in_sync_followers < tierlog_wanted_followers
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A log has too few followers in the ISR. With none, its writes wait for the bucket.
          runbook: docs/cluster.md#a-follower-is-out-of-sync

      - alert: TierlogProblem
        expr: tierlog_problems > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The broker has reported a problem for a quarter of an hour.
          runbook: docs/monitoring.md#a-lasting-problem

      - alert: TierlogTransactionStaysOpen
        expr: tierlog_open_transaction_age_seconds > 1200
        labels: { severity: warning }
        annotations:
          summary: A transaction is open past every timeout, and holds up read_committed consumers.
          runbook: docs/transactions.md#a-transaction-stays-open

      - alert: TierlogErasureLate
        expr: tierlog_unrewritten_erasure_age_seconds > 600
        labels: { severity: warning }
        annotations:
          summary: An erasure is over ten minutes old, and live archives still have its records. No read shows them.
          runbook: docs/runbooks.md#late-erasure

      - alert: TierlogGroupFallingBehind
        expr: delta(tierlog_group_lag_records[15m]) > 1000 and ignoring (topic) tierlog_group_active == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: A group has members, and its lag has grown for half an hour.
          runbook: docs/monitoring.md#a-group-falls-behind

      - alert: TierlogMirrorBehind
        # The broker keeps this time, so it also grows while no mirror runs.
        expr: max without (partition) (tierlog_mirror_lag_seconds) > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A mirrored topic is over five minutes behind its source, or its mirror is not running.
          runbook: docs/runbooks.md#mirror-behind-or-stopped

      - alert: TierlogMirrorStopped
        expr: tierlog_mirror_partitions{state="stopped"} > 0
        labels: { severity: critical }
        annotations:
          summary: The mirror has stopped copying a partition. tierlog mirror status says why.
          runbook: docs/runbooks.md#mirror-behind-or-stopped

      - alert: TierlogLoginsFailing
        # One client with an old password fails about every 2 s.
        expr: rate(tierlog_failed_logins_total[5m]) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Logins have kept failing for a quarter of an hour. The audit log says whose, and why.
          runbook: docs/runbooks.md#failing-logins

      - alert: TierlogExportDown
        # An average, since one that keeps crashing is up now and then.
        expr: avg_over_time(up{job="tierlog-export"}[5m]) < 0.5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: An exporter does not answer, or keeps ending. Its log says why.
          runbook: docs/runbooks.md#exporter-behind-or-down

      - alert: TierlogExportWaiting
        expr: tierlog_export_waiting == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: An exporter has waited ten minutes for the service that its label names.
          runbook: docs/runbooks.md#exporter-behind-or-down

      - alert: TierlogExportBehind
        # Its own pace is the measure, so this fits any topic. One that is stuck has a pace of 0.
        expr: tierlog_export_lag_records > increase(tierlog_export_records_total[15m])
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A table lacks more records than its exporter wrote in the last quarter of an hour.
          runbook: docs/runbooks.md#exporter-behind-or-down

      - alert: TierlogExportGap
        expr: >-
          tierlog_export_trimmed_offsets_total > 0
          unless tierlog_export_trimmed_offsets_total == tierlog_export_trimmed_offsets_total offset 1h
        labels: { severity: warning }
        annotations:
          summary: In the last hour an exporter found records trimmed before it had read them. Its table lacks them.
          runbook: docs/runbooks.md#exporter-behind-or-down

      - alert: TierlogBackupLate
        # For the chart's CronJob, through kube-state-metrics. One that has never succeeded counts from its creation.
        expr: >-
          time() - (
            kube_cronjob_status_last_successful_time{cronjob=~".*tierlog.*-backup"}
            or kube_cronjob_created{cronjob=~".*tierlog.*-backup"}
          ) > 26 * 3600
        labels: { severity: warning }
        annotations:
          summary: No backup has succeeded for 26 hours. The log of its last pod says why.
          runbook: docs/runbooks.md#late-backup
