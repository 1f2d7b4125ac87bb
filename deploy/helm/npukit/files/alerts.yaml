# Prometheus alert rules. docs/operations.md says what to do about each.
groups:
  - name: npukit
    rules:
      - alert: NpukitAgentDown
        expr: up == 0 and on (job, instance) last_over_time(npukit_info[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer."
          description: Its host has no hits from the disk or from other hosts. Read the agent's log.
      - alert: NpukitAgentNotReady
        expr: npukit_agent_unready{cause!~"directory|shard|directory_full|warming_up|draining"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} is not ready. Cause: {{ $labels.cause }}."
          description: Its route /readyz gives the details.
      - alert: NpukitDirectoryDown
        expr: count by (job) (npukit_directory_state{state=~"down|waiting"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Hosts that cannot use the directory: {{ $value }}."
          description: They share nothing, and their removals fail. Their route /readyz says why.
      - alert: NpukitDirectoryShardDown
        expr: count by (job) (npukit_agent_unready{cause="shard"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Hosts that cannot use a shard of the directory: {{ $value }}."
          description: That shard's keys are misses. Their route /readyz names it, and says why.
      - alert: NpukitDirectoryFull
        # A server at its limit has room now and then.
        expr: count by (job) (avg_over_time(npukit_agent_unready{cause="directory_full"}[10m]) > 0.5)
        labels: {severity: warning}
        annotations:
          summary: "Hosts whose new keys the directory has no room for: {{ $value }}."
          description: Other hosts miss those keys. Raise its maxmemory, or add shards.
      - alert: NpukitDirectorySlow
        expr: rate(npukit_directory_timeouts_total[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Look-ups on {{ $labels.instance }} give up on the directory."
          description: They count as misses. Check the directory's CPU, or raise --lookup-timeout.
      - alert: NpukitPeersUnreachable
        expr: npukit_unreachable_peers > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Live hosts that {{ $labels.instance }} cannot read from: {{ $value }}."
          description: Run `npukit store hosts` there, and check the network between them.
      - alert: NpukitDiskErrors
        expr: >-
          increase(npukit_disk_damaged_total[15m]) + increase(npukit_disk_write_errors_total[15m])
          + increase(npukit_disk_losses_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The disk on {{ $labels.instance }} has lost values or failed to write."
          description: Those values are misses. Check the disk's health and its free space.
      - alert: NpukitNoHits
        expr: >-
          sum by (job, namespace) (rate(npukit_namespace_asked_tokens_total[10m])) > 100
          and sum by (job, namespace) (rate(npukit_namespace_served_tokens_total[10m])) == 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.namespace }} has traffic but no hits."
          description: Run `npukit store why` on one of its hosts.
      - alert: NpukitCacheTooSmall
        expr: >-
          sum by (job, namespace) (npukit_namespace_recent_misses{reason="evicted"})
          / (sum by (job, namespace) (npukit_namespace_recent_misses) > 100) > 0.5
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the misses of {{ $labels.namespace }} were evicted."
          description: More memory, a larger quota or a disk would turn them into hits.
