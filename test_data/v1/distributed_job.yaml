apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: distributed-job-
  annotations:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/pipeline_compilation_time: '1970-01-01T00:00:00'
    pipelines.kubeflow.org/pipeline_spec: '{"inputs": [{"default": "8", "name": "shards", "optional": true, "type": "Integer"}, {"default": "", "name": "queue", "optional": true, "type": "String"}], "name": "distributed-job"}'
  labels:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
spec:
  entrypoint: distributed-job
  templates:
  - name: all-reduce
    container:
      args:
      - --backend
      - job
      - --job-outline
      - '{"labels":{},"annotations":{},"name":"all-reduce","roles":[{"name":"worker","replicas":{"$slot":["replicas","role ''worker'', replicas",["value",[["measure.workers"]],""]]},"template":{"metadata":{"labels":{},"annotations":{}},"spec":{"containers":[{"name":"main","image":"pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime","command":["torchrun","--no-python","python","-c","\nimport torch, torch.distributed as dist\n\ndist.init_process_group(\"gloo\")\ntotal = torch.tensor(dist.get_rank() + 1)\ndist.all_reduce(total)\nprint(f\"rank {dist.get_rank()} of {dist.get_world_size()}: the sum is {total.item()}\")\ndist.destroy_process_group()\n"],"volumeMounts":[{"name":"shm","mountPath":"/dev/shm"}]}],"volumes":[{"name":"shm","emptyDir":{"medium":"Memory"}}]}},"sizes":{"$mark":{"sizes":{"memory":["+",["*",["value",[["measure.bytes"]],""],["value",["3"],""]],["value",["1Gi"],""]]},"requests":{"cpu":"500m"},"limits":{"cpu":2},"shm":"256Mi"},"role":"worker"}}],"retries":0,"queue":{"$slot":["class","queue",["value",[["queue"]],""]]},"queue_timeout":3600.0}'
      - --run
      - '{{workflow.uid}}'
      - --pod
      - '{{pod.name}}'
      - --input-measure.workers
      - '{{inputs.parameters.measure-workers}}'
      - --input-measure.bytes
      - '{{inputs.parameters.measure-bytes}}'
      - --input-queue
      - '{{inputs.parameters.queue}}'
      - --output-name
      - /tmp/outputs/name/data
      - --output-state
      - /tmp/outputs/state/data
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
      - name: measure-bytes
      - name: measure-workers
      - name: queue
    outputs:
      parameters:
      - name: all-reduce-name
        valueFrom:
          path: /tmp/outputs/name/data
      - name: all-reduce-state
        valueFrom:
          path: /tmp/outputs/state/data
      artifacts:
      - name: all-reduce-name
        path: /tmp/outputs/name/data
      - name: all-reduce-state
        path: /tmp/outputs/state/data
    metadata:
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/enable_caching: 'false'
      annotations:
        pipelines.kubeflow.org/max_cache_staleness: P0D
  - name: distributed-job
    inputs:
      parameters:
      - name: queue
      - name: shards
    dag:
      tasks:
      - name: all-reduce
        template: all-reduce
        dependencies:
        - measure
        arguments:
          parameters:
          - name: measure-bytes
            value: '{{tasks.measure.outputs.parameters.measure-bytes}}'
          - name: measure-workers
            value: '{{tasks.measure.outputs.parameters.measure-workers}}'
          - name: queue
            value: '{{inputs.parameters.queue}}'
      - name: measure
        template: measure
        arguments:
          parameters:
          - name: shards
            value: '{{inputs.parameters.shards}}'
      - name: report
        template: report
        dependencies:
        - all-reduce
        arguments:
          parameters:
          - name: all-reduce-name
            value: '{{tasks.all-reduce.outputs.parameters.all-reduce-name}}'
          - name: all-reduce-state
            value: '{{tasks.all-reduce.outputs.parameters.all-reduce-state}}'
  - name: measure
    container:
      args:
      - --shards
      - '{{inputs.parameters.shards}}'
      - '----output-paths'
      - /tmp/outputs/workers/data
      - /tmp/outputs/bytes/data
      command:
      - sh
      - -ec
      - |
        program_path=$(mktemp)
        printf "%s" "$0" > "$program_path"
        python3 -u "$program_path" "$@"
      - |
        def measure(shards):
            return (shards + 3) // 4, 100 * 2**20

        def _serialize_int(int_value: int) -> str:
            if isinstance(int_value, str):
                return int_value
            if not isinstance(int_value, int):
                raise TypeError('Value "{}" has type "{}" instead of int.'.format(
                    str(int_value), str(type(int_value))))
            return str(int_value)

        import argparse
        _parser = argparse.ArgumentParser(prog='Measure', description='')
        _parser.add_argument("--shards", dest="shards", type=int, required=True, default=argparse.SUPPRESS)
        _parser.add_argument("----output-paths", dest="_output_paths", type=str, nargs=2)
        _parsed_args = vars(_parser.parse_args())
        _output_files = _parsed_args.pop("_output_paths", [])

        _outputs = measure(**_parsed_args)

        _output_serializers = [
            _serialize_int,
            _serialize_int,

        ]

        import os
        for idx, output_file in enumerate(_output_files):
            try:
                os.makedirs(os.path.dirname(output_file))
            except OSError:
                pass
            with open(output_file, 'w') as f:
                f.write(_output_serializers[idx](_outputs[idx]))
      image: python:3.12-slim
    inputs:
      parameters:
      - name: shards
    outputs:
      parameters:
      - name: measure-bytes
        valueFrom:
          path: /tmp/outputs/bytes/data
      - name: measure-workers
        valueFrom:
          path: /tmp/outputs/workers/data
      artifacts:
      - name: measure-bytes
        path: /tmp/outputs/bytes/data
      - name: measure-workers
        path: /tmp/outputs/workers/data
    metadata:
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/enable_caching: 'true'
      annotations:
        pipelines.kubeflow.org/component_spec: '{"implementation": {"container": {"args": ["--shards", {"inputValue": "shards"}, "----output-paths", {"outputPath": "workers"}, {"outputPath": "bytes"}], "command": ["sh", "-ec", "program_path=$(mktemp)\nprintf \"%s\" \"$0\" > \"$program_path\"\npython3 -u \"$program_path\" \"$@\"\n", "def measure(shards):\n    return (shards + 3) // 4, 100 * 2**20\n\ndef _serialize_int(int_value: int) -> str:\n    if isinstance(int_value, str):\n        return int_value\n    if not isinstance(int_value, int):\n        raise TypeError(''Value \"{}\" has type \"{}\" instead of int.''.format(\n            str(int_value), str(type(int_value))))\n    return str(int_value)\n\nimport argparse\n_parser = argparse.ArgumentParser(prog=''Measure'', description='''')\n_parser.add_argument(\"--shards\", dest=\"shards\", type=int, required=True, default=argparse.SUPPRESS)\n_parser.add_argument(\"----output-paths\", dest=\"_output_paths\", type=str, nargs=2)\n_parsed_args = vars(_parser.parse_args())\n_output_files = _parsed_args.pop(\"_output_paths\", [])\n\n_outputs = measure(**_parsed_args)\n\n_output_serializers = [\n    _serialize_int,\n    _serialize_int,\n\n]\n\nimport os\nfor idx, output_file in enumerate(_output_files):\n    try:\n        os.makedirs(os.path.dirname(output_file))\n    except OSError:\n        pass\n    with open(output_file, ''w'') as f:\n        f.write(_output_serializers[idx](_outputs[idx]))\n"], "image": "python:3.12-slim"}}, "inputs": [{"name": "shards", "type": "Integer"}], "name": "Measure", "outputs": [{"name": "workers", "type": "Integer"}, {"name": "bytes", "type": "Integer"}]}'
        pipelines.kubeflow.org/component_ref: '{}'
        pipelines.kubeflow.org/arguments.parameters: '{"shards": "{{inputs.parameters.shards}}"}'
  - name: report
    container:
      args:
      - --name
      - '{{inputs.parameters.all-reduce-name}}'
      - --state
      - '{{inputs.parameters.all-reduce-state}}'
      command:
      - sh
      - -ec
      - |
        program_path=$(mktemp)
        printf "%s" "$0" > "$program_path"
        python3 -u "$program_path" "$@"
      - |
        def report(name, state):
            print(f"{name} ended as {state}")

        import argparse
        _parser = argparse.ArgumentParser(prog='Report', description='')
        _parser.add_argument("--name", dest="name", type=str, required=True, default=argparse.SUPPRESS)
        _parser.add_argument("--state", dest="state", type=str, required=True, default=argparse.SUPPRESS)
        _parsed_args = vars(_parser.parse_args())

        _outputs = report(**_parsed_args)
      image: python:3.12-slim
    inputs:
      parameters:
      - name: all-reduce-name
      - name: all-reduce-state
    metadata:
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/enable_caching: 'true'
      annotations:
        pipelines.kubeflow.org/component_spec: '{"implementation": {"container": {"args": ["--name", {"inputValue": "name"}, "--state", {"inputValue": "state"}], "command": ["sh", "-ec", "program_path=$(mktemp)\nprintf \"%s\" \"$0\" > \"$program_path\"\npython3 -u \"$program_path\" \"$@\"\n", "def report(name, state):\n    print(f\"{name} ended as {state}\")\n\nimport argparse\n_parser = argparse.ArgumentParser(prog=''Report'', description='''')\n_parser.add_argument(\"--name\", dest=\"name\", type=str, required=True, default=argparse.SUPPRESS)\n_parser.add_argument(\"--state\", dest=\"state\", type=str, required=True, default=argparse.SUPPRESS)\n_parsed_args = vars(_parser.parse_args())\n\n_outputs = report(**_parsed_args)\n"], "image": "python:3.12-slim"}}, "inputs": [{"name": "name", "type": "String"}, {"name": "state", "type": "String"}], "name": "Report"}'
        pipelines.kubeflow.org/component_ref: '{}'
        pipelines.kubeflow.org/arguments.parameters: '{"name": "{{inputs.parameters.all-reduce-name}}", "state": "{{inputs.parameters.all-reduce-state}}"}'
  arguments:
    parameters:
    - name: shards
      value: '8'
    - name: queue
      value: ''
  serviceAccountName: pipeline-runner
