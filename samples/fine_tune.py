"""An LLM fine-tune whose GPUs, their type and its memory follow the model.

kfp-resources plan samples/fine_tune.py --policy samples/policy.yaml -p model=70b
"""

from kfp import components, dsl

from kfp_resources import lookup, set_resources, when


def fine_tune(model: str, processes: int) -> None:
    import os

    print(f"tuning {model} in {processes} processes on {os.environ['KFP_RESOURCES_GPUS']} GPUs")


fine_tune_op = components.create_component_from_func(fine_tune, base_image="python:3.12-slim")


@dsl.pipeline(name="fine-tune")
def pipeline(model: str = "8b") -> None:
    gpus = when(model == "70b", 8, 1)
    set_resources(
        fine_tune_op(model, processes=gpus),
        gpu=gpus,
        gpu_type=lookup(model, {"8b": "l4", "70b": "h100"}),
        memory=gpus * "32Gi",
        expose=True,
    )
