listen: 0.0.0.0:9853
state_dir: /var/lib/evald/state
http:
  hosts: [evald] # with any name listed, a web page cannot reach evald under a name of its own
kafka:
  bootstrap_servers: kafka:19092
monitors:
  shuttle:
    classes: [normal, fault]
    positive: fault
    predictions: {topic: evald-demo-predictions}
    outcomes: {topic: evald-demo-outcomes}
    wait: 1h
    cost:
      - {actual: normal, predicted: fault, fixed: 5} # a needless inspection
      - {actual: fault, predicted: normal, fixed: 15, per_amount: 1} # a call-out, and the damage
    slices: [station]
    alerts: {budget: 2, long_window: 1h, short_window: 5m}
