# Example alerts. List this file under `rule_files` in prometheus.yml, and scrape /metrics with the read key.
groups:
  - name: shortlist
    rules:
      - alert: ShortlistRetrainDue
        expr: max by (job) (shortlist_retrain_due) == 1
        for: 1h
        labels: {severity: ticket}
        annotations: {summary: "It is time to retrain. `shortlist status` says why."}

      - alert: ShortlistEventsStopped
        expr: max by (job) (shortlist_events_stopped) == 1
        for: 10m
        labels: {severity: page}
        annotations: {summary: "No event has arrived for longer than status.max_silence_hours."}

      - alert: ShortlistClickRateFell
        expr: max by (job) (shortlist_click_rate) < 0.7 * max by (job) (shortlist_click_rate offset 1w)
        for: 3h
        labels: {severity: ticket}
        annotations: {summary: "The click rate is under 70% of what it was a week ago."}

      - alert: ShortlistCoverageFell
        expr: max by (job) (shortlist_coverage) < 0.5 * max by (job) (shortlist_coverage offset 1w)
        for: 3h
        labels: {severity: ticket}
        annotations: {summary: "The lists hold under half as many different items as a week ago."}

      - alert: ShortlistServingFallbacks
        expr: sum by (job) (rate(shortlist_lists_total{source="fallback"}[5m])) > 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "The online store is down, and users get popular items."}

      - alert: ShortlistStoreBehind
        expr: max by (job) (shortlist_journal_lag) > 1000
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "Recorded events are not reaching the online store."}

      - alert: ShortlistFailingRequests
        expr: >
          sum by (job) (rate(shortlist_requests_total{status=~"5.."}[5m]))
          > 0.01 * sum by (job) (rate(shortlist_requests_total[5m]))
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Over 1% of the requests fail."}

      - alert: ShortlistSlowRequests
        expr: >
          histogram_quantile(0.99, sum by (job, le) (rate(shortlist_request_seconds_bucket{route="POST /recommend"}[5m])))
          > 0.025
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "One request in a hundred takes over 25 ms."}
