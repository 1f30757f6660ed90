# kfp-resources job submit samples/job.yaml --wait
name: hello
retries: 1
env:
  GREETING: hello
roles:
  - name: worker
    image: busybox:1.36
    command: [sh, -c, 'echo "$GREETING from rank $RANK of $WORLD_SIZE"']
    replicas: 2
    cpu: [100m, 0.5]
    memory: 64Mi
