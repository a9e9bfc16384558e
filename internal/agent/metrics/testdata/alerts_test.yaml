# For promtool test rules. Each series has one sample a minute.
rule_files: [../../../../docs/reference/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: held too long
    interval: 1m
    input_series:
      - {series: 'nodeinit_phase{instance="stuck", phase="Holding"}', values: 1x5 0 1x20}
      - {series: 'nodeinit_phase{instance="stuck", phase="Uncapping"}', values: 0x5 1 0x20}
      - {series: 'nodeinit_wait_start_timestamp_seconds{instance="stuck", wait="Node"}', values: 0x27}
      - {series: 'nodeinit_phase{instance="slow", phase="Holding"}', values: 1x8 0x18}
      - {series: 'nodeinit_phase{instance="slow", phase="Released"}', values: 0x8 1x18}
      - {series: 'nodeinit_phase{instance="on-hold", phase="Holding"}', values: 1x27}
      - {series: 'nodeinit_wait_start_timestamp_seconds{instance="on-hold", wait="override"}', values: 0x27}
    alert_rule_test:
      - {alertname: NodeinitNodeHeldTooLong, eval_time: 9m}
      - alertname: NodeinitNodeHeldTooLong
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: stuck, severity: warning}
            exp_annotations:
              summary: nodeinit has not released stuck after 10 minutes.
              description: The Node's condition NodeinitReady says what is awaited and what to do.

  - name: never started
    interval: 1m
    input_series:
      - {series: 'kube_node_spec_taint{node="bare", key="startup-taint.cluster-autoscaler.kubernetes.io/nodeinit"}', values: 1x5}
      - {series: 'kube_node_spec_taint{node="held", key="startup-taint.cluster-autoscaler.kubernetes.io/nodeinit"}', values: 1x5}
      - {series: 'kube_node_status_condition{node="held", condition="NodeinitReady", status="true"}', values: 0x5}
      - {series: 'kube_node_spec_taint{node="other", key="dedicated"}', values: 1x5}
    alert_rule_test:
      - alertname: NodeinitNeverStarted
        eval_time: 3m
        exp_alerts:
          - exp_labels: {node: bare, severity: warning}
            exp_annotations:
              summary: Node bare has nodeinit's startup taint, but nodeinit has never run there.
              description: Its download may have failed. See the machine's console log, and then release or delete the Node.

  - name: failing check
    interval: 1m
    input_series:
      - {series: 'nodeinit_check_healthy{instance="broken", check="haproxy"}', values: 1 0x9 1x5}
      - {series: 'nodeinit_check_healthy{instance="broken", check="data"}', values: 1x16}
      - {series: 'nodeinit_phase{instance="broken", phase="Released"}', values: 1 0x9 1x5}
      - {series: 'nodeinit_phase{instance="broken", phase="Degraded"}', values: 0 1x9 0x5}
      - {series: 'nodeinit_check_healthy{instance="booting", check="haproxy"}', values: 0x16}
      - {series: 'nodeinit_phase{instance="booting", phase="Holding"}', values: 1x16}
      - {series: 'nodeinit_phase{instance="booting", phase="Released"}', values: 0x16}
    alert_rule_test:
      - {alertname: NodeinitCheckFailing, eval_time: 5m}
      - alertname: NodeinitCheckFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: broken, check: haproxy, severity: warning}
            exp_annotations:
              summary: The check haproxy is failing on broken.
              description: Run nodeinit status on the node for the reason.
      - {alertname: NodeinitCheckFailing, eval_time: 11m}

  - name: stale heartbeat
    interval: 1m
    input_series:
      - {series: 'nodeinit_heartbeat_timestamp_seconds{job="node", instance="alive"}', values: 0+60x20}
      - {series: 'up{job="node", instance="alive"}', values: 1x20}
      - {series: 'nodeinit_heartbeat_timestamp_seconds{job="node", instance="textfile"}', values: 0 60 120x18}
      - {series: 'up{job="node", instance="textfile"}', values: 1x20}
      - {series: 'nodeinit_heartbeat_timestamp_seconds{job="nodeinit", instance="listener"}', values: 0 60 120 stale}
      - {series: 'up{job="nodeinit", instance="listener"}', values: 1 1 1 0x17}
      - {series: 'nodeinit_heartbeat_timestamp_seconds{job="node", instance="deleted"}', values: 0 60 120 stale}
      - {series: 'up{job="node", instance="deleted"}', values: 1 1 1 stale}
      - {series: 'nodeinit_heartbeat_timestamp_seconds{job="node", instance="relabelled", v="1"}', values: 0 60 120 stale}
      - {series: 'nodeinit_heartbeat_timestamp_seconds{job="node", instance="relabelled", v="2"}', values: _ _ _ 180+60x17}
      - {series: 'up{job="node", instance="relabelled"}', values: 1x20}
    alert_rule_test:
      - {alertname: NodeinitHeartbeatStale, eval_time: 7m}
      - alertname: NodeinitHeartbeatStale
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: node, instance: textfile, severity: warning}
            exp_annotations:
              summary: nodeinit on textfile has shown no sign of life for 5 minutes.
              description: See systemctl status nodeinit on the node, and check its clock and that it is being scraped.
          - exp_labels: {job: nodeinit, instance: listener, severity: warning}
            exp_annotations:
              summary: nodeinit on listener has shown no sign of life for 5 minutes.
              description: See systemctl status nodeinit on the node, and check its clock and that it is being scraped.
