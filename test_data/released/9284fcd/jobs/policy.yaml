defaults: {cpu: 250m}
ceiling: {memory: 8Gi}
gpu_types:
  l4: {node_selector: {example.com/card: l4}}
  h100:
    node_selector: {example.com/card: h100}
    tolerations: [{key: gpu, operator: Exists}]
