"""Training that gains workers while they make it faster, and keeps its progress in checkpoints.

It needs a PersistentVolumeClaim that every worker can mount. To end training early, create the
file `stop` beside the checkpoint.
"""

from kfp import dsl

from kfp_resources import Elastic, Job, Mount, Role, job_op

IMAGE = "pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime"

TRAIN = """
import pathlib, sys, time
import torch, torch.distributed as dist

folder, steps = pathlib.Path(sys.argv[1]), int(sys.argv[2])
checkpoint = folder / "checkpoint.pt"
dist.init_process_group("gloo")
first, workers = dist.get_rank() == 0, dist.get_world_size()
weights, step = torch.zeros(8), 0
if checkpoint.exists():
    weights, step = torch.load(checkpoint)
print(f"from step {step} with {workers} workers")
folder.mkdir(exist_ok=True)

while step < steps:
    started = time.monotonic()
    # This stands for reading from a store that slows down with more than two readers.
    time.sleep(0.1 * max(1, workers / 2) ** 3)
    x = torch.randn(32, 8)
    gradient = x.T @ (x @ weights - x.sum(1)) / 32
    shared = torch.cat([gradient, torch.tensor([float((folder / "stop").exists())])])
    dist.all_reduce(shared)
    if shared[-1]:
        break
    weights, step = weights - 0.05 * shared[:-1] / workers, step + 1
    if first:
        torch.save((weights, step), folder / "next.pt")
        (folder / "next.pt").replace(checkpoint)
        print(f"Epoch: [0][{step}/{steps}]\\tTime {time.monotonic() - started:6.3f}")
print(f"done at step {step}, error {(weights - 1).norm():.4f}")
dist.destroy_process_group()
"""


def training_job(max_workers, steps, claim, run):
    worker = Role(
        "worker",
        IMAGE,
        ["torchrun", "--no-python", "python", "-c", TRAIN, f"/checkpoints/{run}", steps],
        cpu=("500m", None),
        memory="2Gi",
        env={"OMP_NUM_THREADS": 1},
        mounts=[Mount("/checkpoints", claim=claim)],
    )
    elastic = Elastic(1, max_workers, rdzv_conf={"last_call_timeout": 5})
    return Job("elastic-training", [worker], elastic=elastic)


@dsl.pipeline(name="elastic-training")
def pipeline(max_workers: int = 3, steps: int = 1500, claim: str = "checkpoints"):
    job_op(training_job(max_workers, steps, claim, dsl.RUN_ID_PLACEHOLDER))
