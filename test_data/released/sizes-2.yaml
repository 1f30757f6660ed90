# Written by `kfp-resources learn`, for Compiler(sizes=...) or --sizes.
# A step's memory is base + per_input * input, kept between least and most.
version: 2
limits: false
steps:
  merge:
    pipeline: index-documents
    samples: 1
    memory:
      base: 496Mi
    cpu: 0.45
    peak: 188152Ki
    sampled_at:
      memory_request: 2560Mi
      memory_limit: 2560Mi
      cpu_request: 1
    image: python
    stamp: '5242:37ae:37ae:0c11:37ae:cb63:11a4'
  tokenize:
    pipeline: index-documents
    samples: 5
    memory:
      base: 163Mi
      per_input: 3734
      least: 198Mi
    cpu: 0.3
    input: rows
    largest_input: 120000
    peak: 393048Ki
    sampled_at:
      memory_request: 2Gi
      memory_limit: 2Gi
      cpu_request: 2
    image: python
    stamp: d1e3:1c0b:37ae:a8b5:c6c6:fbb4:11a4
