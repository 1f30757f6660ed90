# A site's policy. Give it to the compiler with --policy or Compiler(policy=...).

# For a container that sets neither a request nor a limit.
defaults: {cpu: 250m, memory: 256Mi}

# The most that one container gets. CPU and memory are lowered to it, and more GPUs are refused.
ceiling: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}

# What gpu_type= may name, and what brings a pod to such a node.
gpu_types:
  l4:
    node_selector: {example.com/card: l4}
    tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  h100:
    node_selector: {example.com/card: h100}
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      - {key: example.com/reserved, operator: Equal, value: training, effect: NoSchedule}

# An hour of a core, of a Gi and of a GPU.
prices: {cpu: 0.03, memory: 0.004, nvidia.com/gpu: 2.5}
