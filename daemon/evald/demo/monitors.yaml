monitors:
  shuttle:
    classes: [normal, fault]
    positive: fault
    predictions: {topic: evald-demo-predictions}
    outcomes: {topic: evald-demo-outcomes}
    wait: 1h
    windows: [24h, 1h, 5m]
    cost:
      - {actual: normal, predicted: fault, fixed: 5} # a needless inspection
      - {actual: fault, predicted: normal, fixed: 15, per_amount: 1} # a call-out, and the damage
    slices: [station]
    show_ids: true
    alerts: {budget: 3, max_cost_gap: 10} # these models rank well, but are not calibrated
  test-stand:
    classes: [normal, fault]
    positive: fault
    predictions: {topic: evald-demo-stand-predictions}
    outcomes: {topic: evald-demo-stand-outcomes}
    wait: 1h
    windows: [24h, 6h]
    cost:
      - {actual: normal, predicted: fault, fixed: 5}
      - {actual: fault, predicted: normal, fixed: 40}
    alerts: {max_silence: {predictions: 1h}, max_cost_gap: 10}
