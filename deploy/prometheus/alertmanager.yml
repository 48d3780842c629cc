route:
  receiver: tickets
  group_by: [alertname, monitor]
  routes:
    - matchers: ['severity="page"']
      receiver: pager
      group_wait: 10s

# These notify nobody. Add a webhook_configs, pagerduty_configs or the like to each.
receivers:
  - name: pager
  - name: tickets
