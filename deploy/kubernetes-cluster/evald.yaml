# An example. An overlay replaces it, and keeps `listen` and `state_dir`.
listen: 0.0.0.0:9853
state_dir: /var/lib/evald/state
kafka:
  bootstrap_servers: kafka:9092
cluster:
  shards: 1
monitors:
  fraud:
    classes: [legit, fraud]
    positive: fraud
    predictions: {topic: scores}
    outcomes: {topic: labels}
    wait: 30d
