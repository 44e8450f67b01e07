# Example Prometheus rules. Scrape every coordinator, standbys too.
groups:
  - name: casulo
    rules:
      # A busy computer is due at half its idle timeout, and the rounds serve it before its deadline. At a tenth, they are failing.
      - alert: CasuloRenewalIsLate
        expr: casulo_node_busy_deadline_seconds < on (instance) group_left casulo_idle_timeout_seconds / 10
        labels: { severity: page }
        annotations:
          summary: A busy computer on {{ $labels.hostname }} hibernates in {{ $value | humanizeDuration }}.

      - alert: CasuloBusyComputerHibernated
        expr: increase(casulo_busy_hibernations_total[10m]) > 0
        labels: { severity: page }
        annotations:
          summary: A turn was frozen in the middle of its work. It goes on, but renewal failed it.

      - alert: CasuloHasNoActiveCoordinator
        expr: absent(casulo_coordinator_active == 1)
        for: 30s
        labels: { severity: page }
        annotations:
          summary: No coordinator is active, so nothing is renewed.

      - alert: CasuloNodeIsAway
        expr: casulo_node_up == 0 and casulo_node_computers > 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: The conversations on {{ $labels.hostname }} cannot reach their files.

      # A turn is usually saved within seconds. The first save on a new image takes a minute or two.
      - alert: CasuloWorkIsUnsaved
        expr: casulo_oldest_unsaved_seconds > 300
        labels: { severity: page }
        annotations:
          summary: A finished turn has been on one host alone for {{ $value | humanizeDuration }}. Run "casulo store --check".

      - alert: CasuloStoreIsFailing
        expr: casulo_store_up == 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: The object store cannot be used, so saves wait. "casulo store" says why.

      - alert: CasuloRestoresAreHeld
        expr: casulo_node_restores_held == 1
        labels: { severity: page }
        annotations:
          summary: Most of the fleet went silent with {{ $labels.hostname }}. If it is gone, run "casulo node recover".

      - alert: CasuloRenewalHeadroomIsLow
        expr: casulo_node_busy_computers / casulo_node_busy_limit > 0.8
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Raise --renewal-capacity on {{ $labels.hostname }}, or add a node.

      - alert: CasuloRefusesTurns
        expr: rate(casulo_calls_total{reason="NO_CAPACITY"}[5m]) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: The fleet is short of room. "casulo node ls" shows of what.

      - alert: CasuloEventsAreStuck
        expr: min_over_time(casulo_outbox_events[5m]) > 0 and delta(casulo_outbox_events[5m]) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: Events wait in the database, because NATS does not take them.

      - alert: CasuloNodeIsLowOnDisk
        expr: casulo_node_disk_free_bytes < 10 * 1024 ^ 3 and casulo_node_up == 1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: '{{ $labels.hostname }} has under 10 GB of disk left for its computers.'

      - alert: CasuloNodeHasOrphans
        expr: casulo_node_orphans > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: '{{ $labels.hostname }} has containers that no node agent knows. Run "casulo orphans ls" there.'

      - alert: CasuloErasureIsStuck
        expr: casulo_oldest_erasure_seconds > 24 * 3600
        labels: { severity: ticket }
        annotations:
          summary: An erasure has not finished in a day. "casulo erase ls" says what it waits for.
