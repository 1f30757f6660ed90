"""A loop in which each shard gets the size that it needs."""

from kfp import components, dsl

from kfp_resources import set_resources

IMAGE = "python:3.12-slim"


def list_shards() -> list:
    return [
        {"name": "small", "cpu": "250m", "mebibytes": 128},
        {"name": "large", "cpu": 1, "mebibytes": 1024},
    ]


def process(shard: str):
    print(f"processing {shard}")


list_shards_op = components.create_component_from_func(list_shards, base_image=IMAGE)
process_op = components.create_component_from_func(process, base_image=IMAGE)


@dsl.pipeline(name="shards")
def pipeline():
    with dsl.ParallelFor(list_shards_op().output) as shard:
        set_resources(process_op(shard.name), cpu=shard.cpu, memory=f"{shard.mebibytes}Mi")
