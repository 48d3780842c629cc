# An example for /etc/evald/evald.yaml. The service can write nowhere but in /var/lib/evald.
state_dir: /var/lib/evald/state
kafka:
  bootstrap_servers: localhost:9092
monitors:
  fraud:
    classes: [legit, fraud]
    positive: fraud
    predictions: {topic: scores}
    outcomes: {topic: labels}
    wait: 30d
