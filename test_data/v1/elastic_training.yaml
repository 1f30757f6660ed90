apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: elastic-training-2-
  annotations:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/pipeline_compilation_time: '1970-01-01T00:00:00'
    pipelines.kubeflow.org/pipeline_spec: '{"inputs": [{"default": "3", "name": "max_workers", "optional": true, "type": "Integer"}, {"default": "1500", "name": "steps", "optional": true, "type": "Integer"}, {"default": "checkpoints", "name": "claim", "optional": true, "type": "String"}], "name": "elastic-training"}'
  labels:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
spec:
  entrypoint: elastic-training-2
  templates:
  - name: elastic-training
    container:
      args:
      - --backend
      - job
      - --job-outline
      - '{"labels":{},"annotations":{},"name":"elastic-training","roles":[{"name":"worker","replicas":1,"template":{"metadata":{"labels":{},"annotations":{}},"spec":{"containers":[{"name":"main","image":"pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime","command":["torchrun","--no-python","python","-c","\nimport pathlib, sys, time\nimport torch, torch.distributed as dist\n\nfolder, steps = pathlib.Path(sys.argv[1]), int(sys.argv[2])\ncheckpoint = folder / \"checkpoint.pt\"\ndist.init_process_group(\"gloo\")\nfirst, workers = dist.get_rank() == 0, dist.get_world_size()\nweights, step = torch.zeros(8), 0\nif checkpoint.exists():\n    weights, step = torch.load(checkpoint)\nprint(f\"from step {step} with {workers} workers\")\nfolder.mkdir(exist_ok=True)\n\nwhile step < steps:\n    started = time.monotonic()\n    # This stands for reading from a store that slows down with more than two readers.\n    time.sleep(0.1 * max(1, workers / 2) ** 3)\n    x = torch.randn(32, 8)\n    gradient = x.T @ (x @ weights - x.sum(1)) / 32\n    shared = torch.cat([gradient, torch.tensor([float((folder / \"stop\").exists())])])\n    dist.all_reduce(shared)\n    if shared[-1]:\n        break\n    weights, step = weights - 0.05 * shared[:-1] / workers, step + 1\n    if first:\n        torch.save((weights, step), folder / \"next.pt\")\n        (folder / \"next.pt\").replace(checkpoint)\n        print(f\"Epoch: [0][{step}/{steps}]\\tTime {time.monotonic() - started:6.3f}\")\nprint(f\"done at step {step}, error {(weights - 1).norm():.4f}\")\ndist.destroy_process_group()\n",{"$slot":["argument","role ''worker'', command",["value",["/checkpoints/",["1"]],""]]},{"$slot":["argument","role ''worker'', command",["value",[["steps"]],""]]}],"env":[{"name":"OMP_NUM_THREADS","value":"1"}],"volumeMounts":[{"name":"mount-0","mountPath":"/checkpoints"}]}],"volumes":[{"name":"mount-0","persistentVolumeClaim":{"claimName":{"$slot":["name","role ''worker'', mount claim",["value",[["claim"]],""]]}}}]}},"sizes":{"$mark":{"sizes":{"memory":"2Gi"},"requests":{"cpu":"500m"}},"role":"worker"}}],"retries":0,"elastic":{"min_replicas":1,"max_replicas":{"$slot":["bound","elastic, max_replicas",["value",[["max_workers"]],""]]},"rdzv_backend":"c10d","max_restarts":20,"warmup":3,"window":20,"margin":0.05,"pending_grace":60.0,"retry_after":300.0,"nproc_per_node":null,"rdzv_endpoint":null,"rdzv_conf":{"last_call_timeout":"5"},"fixed_global_batch":false,"pattern":null}}'
      - --run
      - '{{workflow.uid}}'
      - --pod
      - '{{pod.name}}'
      - --input-claim
      - '{{inputs.parameters.claim}}'
      - --input-1
      - '{{workflow.uid}}'
      - --input-steps
      - '{{inputs.parameters.steps}}'
      - --input-max_workers
      - '{{inputs.parameters.max_workers}}'
      - --output-name
      - /tmp/outputs/name/data
      - --output-state
      - /tmp/outputs/state/data
      - --output-ui-metadata
      - /tmp/outputs/ui-metadata/data
      command:
      - python3
      - -c
      - |
        import base64, bz2, sys, types
        if sys.version_info < (3, 10): sys.exit("The launcher needs Python 3.10 or later")
        parts = bz2.decompress(base64.b64decode(sys.argv.pop(1))).decode().split("\0")
        for name, source in zip(parts[::2], parts[1::2]):
            module = sys.modules[name] = types.ModuleType(name)
            exec(compile("from __future__ import annotations" + source, name, "exec"), vars(module))
        sys.exit(module.main())
      - LAUNCHER_CODE
      env:
      - name: KFP_POD_NAME
        valueFrom:
          fieldRef:
            fieldPath: metadata.name
      image: python:3.12-slim
    inputs:
      parameters:
      - name: claim
      - name: max_workers
      - name: steps
    outputs:
      artifacts:
      - name: mlpipeline-ui-metadata
        path: /tmp/outputs/ui-metadata/data
      - name: elastic-training-name
        path: /tmp/outputs/name/data
      - name: elastic-training-state
        path: /tmp/outputs/state/data
    metadata:
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/enable_caching: 'false'
      annotations:
        pipelines.kubeflow.org/max_cache_staleness: P0D
  - name: elastic-training-2
    inputs:
      parameters:
      - name: claim
      - name: max_workers
      - name: steps
    dag:
      tasks:
      - name: elastic-training
        template: elastic-training
        arguments:
          parameters:
          - name: claim
            value: '{{inputs.parameters.claim}}'
          - name: max_workers
            value: '{{inputs.parameters.max_workers}}'
          - name: steps
            value: '{{inputs.parameters.steps}}'
  arguments:
    parameters:
    - name: max_workers
      value: '3'
    - name: steps
      value: '1500'
    - name: claim
      value: checkpoints
  serviceAccountName: pipeline-runner
