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
