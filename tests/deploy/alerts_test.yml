# For `promtool test rules`. A sample is a minute, so "0+1x9" counts from 0 to 9 in nine minutes.
# Each case lists all that fired up to then, so a false alarm from any rule fails it.
# Where there are namespaces, a healthy one must not hide its neighbour's trouble.
rule_files: [../../deploy/chart/files/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a queue with no worker left is stalled, and is told once
    interval: 1m
    input_series:
      - {series: 'tabiya_queue_depth{role="arena", instance="runner"}', values: 3x10}
      - {series: 'tabiya_queue_depth{role="arena", instance="labeller"}', values: 3x10}
      - {series: 'tabiya_queue_depth{role="actor", instance="runner"}', values: 0x10}
      - {series: 'tabiya_jobs_running{role="evaluator"}', values: 1x10}
    promql_expr_test:
      - expr: &fired max without (alertstate, severity) (max_over_time(ALERTS{alertstate="firing"}[1d]))
        eval_time: 4m
      - expr: *fired
        eval_time: 5m
        exp_samples: [{labels: '{alertname="TabiyaStageStalled", role="arena"}', value: 1}]

  - name: idle workers beside a queue are stalled, but not those whose jobs fall between scrapes
    interval: 1m
    input_series:
      - {series: 'tabiya_queue_depth{namespace="idle", role="arena"}', values: 3x20}
      - {series: 'tabiya_jobs_running{namespace="idle", role="arena"}', values: 0x20}
      - {series: 'tabiya_jobs_total{namespace="idle", role="arena", outcome="done"}', values: 7x20}
      - {series: 'tabiya_queue_depth{namespace="quick", role="arena"}', values: 3x20}
      - {series: 'tabiya_jobs_running{namespace="quick", role="arena"}', values: 0x20}
      - {series: 'tabiya_jobs_total{namespace="quick", role="arena", outcome="done"}', values: 0+9x20}
    promql_expr_test:
      - expr: *fired
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TabiyaStageStalled", namespace="idle", role="arena"}', value: 1}

  - name: a recording may take hours while others wait
    interval: 1m
    input_series:
      - {series: 'tabiya_queue_depth{role="actor"}', values: 40x180}
      - {series: 'tabiya_jobs_running{role="actor"}', values: 1x180}
      - {series: 'tabiya_jobs_total{role="actor", outcome="done"}', values: 0x180}
    promql_expr_test: [{expr: *fired, eval_time: 3h}]

  - name: a trainer is stalled if its step stops, or if it never makes one
    interval: 1m
    input_series:
      - {series: 'tabiya_train_active{namespace="a", run="stuck"}', values: 1x30}
      - {series: 'tabiya_train_step{namespace="a", run="stuck"}', values: 0+25x5 125x24}
      - {series: 'tabiya_train_active{namespace="a", run="unborn"}', values: 1x30}
      - {series: 'tabiya_train_active{namespace="b", run="stuck"}', values: 1x30}
      - {series: 'tabiya_train_step{namespace="b", run="stuck"}', values: 0+25x30}
    promql_expr_test:
      - {expr: *fired, eval_time: 14m}
      - expr: *fired
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TabiyaTrainerStalled", namespace="a", run="stuck"}', value: 1}
          - {labels: '{alertname="TabiyaTrainerStalled", namespace="a", run="unborn"}', value: 1}

  - name: ten seconds a step on two nodes after a slow start is no stall, nor is a finished run
    interval: 250s
    input_series:
      - {series: 'tabiya_train_active{run="big", instance="0"}', values: 1x15}
      - {series: 'tabiya_train_active{run="big", instance="1"}', values: 1x15}
      - {series: 'tabiya_train_step{run="big", instance="0"}', values: _ _ 25+25x13}
      - {series: 'tabiya_train_active{run="ended"}', values: 0x15}
      - {series: 'tabiya_train_step{run="ended"}', values: 3000x15}
    promql_expr_test: [{expr: *fired, eval_time: 1h}]

  - name: busy labellers are stalled only if they neither label nor generate games
    interval: 1m
    input_series:
      - {series: 'tabiya_jobs_running{namespace="hung", role="labeller"}', values: 1x40}
      - {series: 'tabiya_labelled_boards_total{namespace="hung"}', values: 80x40}
      - {series: 'tabiya_jobs_total{namespace="hung", role="arena", outcome="done"}', values: 0+1x40}
      - {series: 'tabiya_jobs_running{namespace="labels", role="labeller"}', values: 1x40}
      - {series: 'tabiya_labelled_boards_total{namespace="labels"}', values: 0+8x40}
      - {series: 'tabiya_jobs_running{namespace="games", role="labeller"}', values: 1x40}
      - {series: 'tabiya_labelled_boards_total{namespace="games"}', values: 0x40}
      - {series: 'tabiya_jobs_total{namespace="games", role="labeller", outcome="done"}', values: 0+1x40}
      - {series: 'tabiya_jobs_running{namespace="idle", role="labeller"}', values: 0x40}
      - {series: 'tabiya_labelled_boards_total{namespace="idle"}', values: 80x40}
    promql_expr_test:
      - {expr: *fired, eval_time: 24m}
      - expr: *fired
        eval_time: 40m
        exp_samples: [{labels: '{alertname="TabiyaLabellersStalled", namespace="hung"}', value: 1}]

  - name: a server that only refuses is stalled, though callers give up and its neighbour answers
    interval: 1m
    input_series:
      - {series: 'tabiya_inference_waiting{instance="stuck"}', values: 9 0 9 0 9 0 9 0 9 0 9}
      - {series: 'tabiya_inference_batch_size_count{instance="stuck"}', values: 50x10}
      - {series: 'tabiya_inference_requests_total{instance="stuck", code="RESOURCE_EXHAUSTED"}', values: 0+5x10}
      - {series: 'tabiya_inference_waiting{instance="loaded"}', values: 900x10}
      - {series: 'tabiya_inference_batch_size_count{instance="loaded"}', values: 0+5x10}
      - {series: 'tabiya_inference_waiting{instance="idle"}', values: 0x10}
      - {series: 'tabiya_inference_batch_size_count{instance="idle"}', values: 50x10}
    promql_expr_test:
      - {expr: *fired, eval_time: 4m}
      - expr: *fired
        eval_time: 10m
        exp_samples: [{labels: '{alertname="TabiyaInferenceStalled", instance="stuck"}', value: 1}]

  - name: a queue grows if a run joins it every quarter of an hour
    interval: 1m
    input_series:
      - {series: 'tabiya_queue_depth{namespace="a", role="arena"}', values: 64x14 128x14 192x14 256x15}
      - {series: 'tabiya_jobs_running{namespace="a", role="arena"}', values: 1x60}
      - {series: 'tabiya_queue_depth{namespace="b", role="arena"}', values: 640x60}
      - {series: 'tabiya_jobs_running{namespace="b", role="arena"}', values: 1x60}
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="TabiyaQueueGrowing", namespace="a", role="arena"}', value: 1}

  - name: one run that fills a queue is no growth, whoever reports it, nor is a second run
    interval: 1m
    input_series:
      - {series: 'tabiya_queue_depth{role="arena", instance="0"}', values: 0+1x64 64x25}
      - {series: 'tabiya_queue_depth{role="arena", instance="1"}', values: 0+1x64 64x25}
      - {series: 'tabiya_jobs_running{role="arena"}', values: 1x90}
      - {series: 'tabiya_queue_depth{role="evaluator"}', values: 64x29 128x60}
      - {series: 'tabiya_jobs_running{role="evaluator"}', values: 1x90}
    promql_expr_test: [{expr: *fired, eval_time: 90m}]

  - name: one failed job is told at once, even a new worker's first, and later forgotten
    interval: 1m
    input_series:
      - {series: 'tabiya_jobs_total{namespace="old", role="arena", task="play", outcome="failed"}', values: 0x19 1x20}
      - {series: 'tabiya_jobs_total{namespace="new", role="arena", task="play", outcome="failed"}', values: _x20 1x20}
      - {series: 'tabiya_jobs_total{namespace="well", role="arena", task="play", outcome="failed"}', values: 0x40}
      - {series: 'tabiya_jobs_total{namespace="well", role="arena", task="play", outcome="done"}', values: 5+5x40}
    promql_expr_test:
      - {expr: *fired, eval_time: 19m}
      - expr: *fired
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TabiyaJobsFailing", namespace="old", role="arena", task="play"}', value: 1}
          - {labels: '{alertname="TabiyaJobsFailing", namespace="new", role="arena", task="play"}', value: 1}
      - {expr: ALERTS, eval_time: 36m}

  - name: retries are told if they go on, but not after a short outage
    interval: 1m
    input_series:
      - {series: 'tabiya_jobs_total{namespace="a", role="arena", task="play", outcome="retried"}', values: 0+1x30}
      - {series: 'tabiya_jobs_total{namespace="b", role="arena", task="play", outcome="retried"}', values: 0 20 40x28}
    promql_expr_test:
      - expr: *fired
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TabiyaJobsRetrying", namespace="a", role="arena", task="play"}', value: 1}
