- {op: replace, path: /kind, value: StatefulSet}
- {op: replace, path: /spec/replicas, value: 3}
- {op: remove, path: /spec/strategy}
- {op: add, path: /spec/serviceName, value: evald}
# No node is ready until every task is at work, so none may wait for another to be ready.
- {op: add, path: /spec/podManagementPolicy, value: Parallel}
- op: add
  path: /spec/template/spec/topologySpreadConstraints
  value:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {app.kubernetes.io/name: evald}
# A disk only spares a node the reading of its logs from their start.
- {op: test, path: /spec/template/spec/volumes/1/name, value: state}
- {op: remove, path: /spec/template/spec/volumes/1}
- op: add
  path: /spec/volumeClaimTemplates
  value:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
