# Every rule groups by namespace. Outside Kubernetes there is no such label, which makes one group.
# Signs of life are taken away with `unless`, so that a missing series counts as no life.
groups:
  - name: tabiya
    rules:
      # One running job is life enough: a recording ends nothing for hours.
      - alert: TabiyaStageStalled
        expr: |
          max by (namespace, role) (tabiya_queue_depth) > 0
          unless sum by (namespace, role) (tabiya_jobs_running) > 0
          unless sum by (namespace, role) (rate(tabiya_jobs_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Jobs wait for the {{ $labels.role }}, and no worker takes them."
          description: >-
            Start a worker of this role. If there is one, read its log: it must reach Redis and
            spell TABIYA_STORE as the run does.

      # The step moves once in 25, which takes a big model over four minutes. Of several nodes,
      # only the first reports it.
      - alert: TabiyaTrainerStalled
        expr: |
          max by (namespace, run) (tabiya_train_active) > 0
          unless sum by (namespace, run) (changes(tabiya_train_step[5m])) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The trainer of {{ $labels.run }} makes no steps."
          description: >-
            Read its log. An online run needs actors and the inference server; any other needs the
            store and all of its nodes. A restarted trainer goes on from its last checkpoint.

      # Labellers also generate games, and those jobs end without a board labelled.
      - alert: TabiyaLabellersStalled
        expr: |
          sum by (namespace) (tabiya_jobs_running{role="labeller"}) > 0
          unless sum by (namespace) (rate(tabiya_labelled_boards_total[5m])) > 0
          unless sum by (namespace) (rate(tabiya_jobs_total{role="labeller", outcome="done"}[5m])) > 0
        for: 25m
        labels: {severity: critical}
        annotations:
          summary: "Labellers are busy, but label nothing."
          description: >-
            Read their logs for a hung Stockfish or a store that is down, and restart them: the jobs
            are sent again. A very deep search for each board looks the same.

      # A stuck server still refuses requests, and its queue empties whenever the callers give up.
      - alert: TabiyaInferenceStalled
        expr: |
          max by (namespace, instance) (max_over_time(tabiya_inference_waiting[2m])) > 0
          unless sum by (namespace, instance) (rate(tabiya_inference_batch_size_count[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Requests wait at the server {{ $labels.instance }}, and it completes no forward pass."
          description: >-
            Read its log for a model that does not load, and restart it: workers try again by
            themselves.

      # A run fills a queue to 64 at once, and that is healthy. `for` is longer than the offset, so
      # the single rise that a second run brings does not count either.
      - alert: TabiyaQueueGrowing
        expr: |
          max by (namespace, role) (tabiya_queue_depth) > 64
          > max by (namespace, role) (tabiya_queue_depth offset 20m)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.role }} queue keeps growing, and holds {{ $value }} jobs."
          description: >-
            Runs arrive faster than this stage ends them. Add workers of this role, or submit fewer
            runs at a time.

      # The second line is for a new worker that fails a job before it is first scraped.
      - alert: TabiyaJobsFailing
        expr: |
          sum by (namespace, role, task) (
            increase(tabiya_jobs_total{outcome="failed"}[15m]) > 0
            or (tabiya_jobs_total{outcome="failed"} > 0 unless tabiya_jobs_total offset 15m)
          )
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.role }} failed a {{ $labels.task }} job, which stops its run."
          description: >-
            The run's log has the cause. Mend it and start the run again: finished work is kept.

      - alert: TabiyaJobsRetrying
        expr: |
          sum by (namespace, role, task) (rate(tabiya_jobs_total{outcome="retried"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.role }} keeps having to try {{ $labels.task }} jobs again."
          description: >-
            Read the workers' logs for the cause, and check the store and the inference server.
