# For the distributed_job packages.
shards: 12
queue: research
