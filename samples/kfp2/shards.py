"""A loop in which each shard gets the size that it needs."""

from kfp import dsl

from kfp_resources import set_resources

IMAGE = "python:3.12-slim"


@dsl.component(base_image=IMAGE)
def list_shards() -> list:
    return [
        {"id": "small", "cpu": "250m", "mebibytes": 128},
        {"id": "large", "cpu": 1, "mebibytes": 1024},
    ]


@dsl.component(base_image=IMAGE)
def process(shard: str):
    print(f"processing {shard}")


@dsl.pipeline(name="shards")
def pipeline():
    with dsl.ParallelFor(list_shards().output) as shard:
        set_resources(process(shard=shard.id), cpu=shard.cpu, memory=f"{shard.mebibytes}Mi")
