groups:
  - name: gpuslice
    rules:
      - alert: GpusliceAllocationsRefused
        # The second half is for a slice that was refused before its first scrape.
        expr: >
          increase(gpuslice_memory_refusals_total[10m]) > 0
          or (gpuslice_memory_refusals_total > 0 unless gpuslice_memory_refusals_total offset 10m)
        labels: {severity: warning}
        annotations:
          summary: "Slice {{ $labels.slice }} of {{ $labels.user }} was refused GPU memory"
      - alert: GpusliceNearQuota
        expr: gpuslice_memory_used_bytes / gpuslice_memory_quota_bytes > 0.95
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Slice {{ $labels.slice }} of {{ $labels.user }} uses over 95% of its quota"
      - alert: GpusliceQuotaMostlyUnused
        expr: gpuslice_memory_peak_bytes / gpuslice_memory_quota_bytes < 0.25
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "Slice {{ $labels.slice }} of {{ $labels.user }} has never used a quarter of its quota"
      - alert: GpusliceMostlyThrottled
        expr: rate(gpuslice_compute_throttled_seconds_total[10m]) > 0.8
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Slice {{ $labels.slice }} of {{ $labels.user }} spends most of its time waiting for its share"
      - alert: GpusliceWaitingForRoom
        expr: gpuslice_slice_info{state="waiting"}
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Slice {{ $labels.slice }} of {{ $labels.user }} has been queued for an hour"
      - alert: GpusliceDamagedLedger
        expr: gpuslice_damaged_ledgers > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A ledger on {{ $labels.instance }} cannot be read; gpuslice status names it"
      - alert: GpusliceExporterDown
        expr: up{job="gpuslice"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "gpuslice-exporter on {{ $labels.instance }} does not answer"
