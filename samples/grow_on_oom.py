"""A step that is killed for lack of memory runs again with twice as much."""

from kfp import components, dsl

from kfp_resources import Grow, set_resources


def load(mebibytes: int):
    data = b"x" * (mebibytes * 2**20)
    print(f"loaded {len(data)} bytes")


load_op = components.create_component_from_func(load, base_image="python:3.12-slim")


@dsl.pipeline(name="grow-on-oom")
def pipeline(mebibytes: int = 300, memory: str = "128Mi"):
    set_resources(
        load_op(mebibytes), memory=memory, on_oom=Grow(factor=2, retries=3, up_to="768Mi")
    )
