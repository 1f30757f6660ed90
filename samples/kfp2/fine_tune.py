"""An LLM fine-tune whose GPUs, GPU type and memory follow the model.

kfp-resources plan samples/kfp2/fine_tune.py --policy samples/policy.yaml -p model=70b
"""

from kfp import dsl

from kfp_resources import lookup, set_resources, when

IMAGE = "python:3.12-slim"


@dsl.component(base_image=IMAGE)
def fine_tune(model: str, processes: int) -> str:
    print(f"tuning the {model} model in {processes} processes")
    return f"{model}-tuned"


@dsl.component(base_image=IMAGE)
def publish(name: str):
    print(f"publishing {name}")


@dsl.pipeline(name="fine-tune")
def pipeline(model: str = "8b"):
    gpus = when(model == "70b", 8, 1)
    tuned = set_resources(
        fine_tune(model=model, processes=gpus),
        gpu=gpus,
        gpu_type=lookup(model, {"8b": "l4", "70b": "h100"}),
        memory=gpus * "32Gi",
    )
    publish(name=tuned.output)  # This step gets the policy's defaults.
