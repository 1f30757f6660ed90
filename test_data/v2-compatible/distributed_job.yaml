apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: distributed-job-
  annotations:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/pipeline_compilation_time: '1970-01-01T00:00:00'
    pipelines.kubeflow.org/pipeline_spec: '{"inputs": [{"default": "8", "name": "shards", "optional": true, "type": "Integer"}, {"default": "", "name": "queue", "optional": true, "type": "String"}, {"default": "", "name": "pipeline-root"}, {"default": "pipeline/distributed-job", "name": "pipeline-name"}], "name": "distributed-job"}'
    pipelines.kubeflow.org/v2_pipeline: 'true'
  labels:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/v2_pipeline: 'true'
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
      - name: pipeline-name
      - name: pipeline-root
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
          - name: pipeline-name
            value: '{{inputs.parameters.pipeline-name}}'
          - name: pipeline-root
            value: '{{inputs.parameters.pipeline-root}}'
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
          - name: pipeline-name
            value: '{{inputs.parameters.pipeline-name}}'
          - name: pipeline-root
            value: '{{inputs.parameters.pipeline-root}}'
  - name: measure
    container:
      args:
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
      - --shards
      - '{{$.inputs.parameters[''shards'']}}'
      - '----output-paths'
      - '{{$.outputs.parameters[''workers''].output_file}}'
      - '{{$.outputs.parameters[''bytes''].output_file}}'
      command:
      - /kfp-launcher/launch
      - --mlmd_server_address
      - $(METADATA_GRPC_SERVICE_HOST)
      - --mlmd_server_port
      - $(METADATA_GRPC_SERVICE_PORT)
      - --runtime_info_json
      - $(KFP_V2_RUNTIME_INFO)
      - --container_image
      - $(KFP_V2_IMAGE)
      - --task_name
      - measure
      - --pipeline_name
      - '{{inputs.parameters.pipeline-name}}'
      - --run_id
      - $(KFP_RUN_ID)
      - --run_resource
      - workflows.argoproj.io/$(WORKFLOW_ID)
      - --namespace
      - $(KFP_NAMESPACE)
      - --pod_name
      - $(KFP_POD_NAME)
      - --pod_uid
      - $(KFP_POD_UID)
      - --pipeline_root
      - '{{inputs.parameters.pipeline-root}}'
      - --enable_caching
      - $(ENABLE_CACHING)
      - --
      - shards={{inputs.parameters.shards}}
      - --
      env:
      - name: KFP_POD_NAME
        valueFrom:
          fieldRef:
            fieldPath: metadata.name
      - name: KFP_POD_UID
        valueFrom:
          fieldRef:
            fieldPath: metadata.uid
      - name: KFP_NAMESPACE
        valueFrom:
          fieldRef:
            fieldPath: metadata.namespace
      - name: WORKFLOW_ID
        valueFrom:
          fieldRef:
            fieldPath: metadata.labels['workflows.argoproj.io/workflow']
      - name: KFP_RUN_ID
        valueFrom:
          fieldRef:
            fieldPath: metadata.labels['pipeline/runid']
      - name: ENABLE_CACHING
        valueFrom:
          fieldRef:
            fieldPath: metadata.labels['pipelines.kubeflow.org/enable_caching']
      - name: KFP_V2_IMAGE
        value: python:3.12-slim
      - name: KFP_V2_RUNTIME_INFO
        value: '{"inputParameters": {"shards": {"type": "INT"}}, "inputArtifacts": {}, "outputParameters": {"bytes": {"type": "INT", "path": "/tmp/outputs/bytes/data"}, "workers": {"type": "INT", "path": "/tmp/outputs/workers/data"}}, "outputArtifacts": {}}'
      envFrom:
      - configMapRef:
          name: metadata-grpc-configmap
          optional: true
      image: python:3.12-slim
      volumeMounts:
      - mountPath: /kfp-launcher
        name: kfp-launcher
    inputs:
      parameters:
      - name: pipeline-name
      - name: pipeline-root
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
      annotations:
        pipelines.kubeflow.org/v2_component: 'true'
        pipelines.kubeflow.org/component_ref: '{}'
        pipelines.kubeflow.org/arguments.parameters: '{"shards": "{{inputs.parameters.shards}}"}'
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/v2_component: 'true'
        pipelines.kubeflow.org/enable_caching: 'true'
    initContainers:
    - name: kfp-launcher
      image: gcr.io/ml-pipeline/kfp-launcher:1.8.7
      command:
      - launcher
      - --copy
      - /kfp-launcher/launch
      mirrorVolumeMounts: true
    volumes:
    - name: kfp-launcher
  - name: report
    container:
      args:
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
      - --name
      - '{{$.inputs.parameters[''name'']}}'
      - --state
      - '{{$.inputs.parameters[''state'']}}'
      command:
      - /kfp-launcher/launch
      - --mlmd_server_address
      - $(METADATA_GRPC_SERVICE_HOST)
      - --mlmd_server_port
      - $(METADATA_GRPC_SERVICE_PORT)
      - --runtime_info_json
      - $(KFP_V2_RUNTIME_INFO)
      - --container_image
      - $(KFP_V2_IMAGE)
      - --task_name
      - report
      - --pipeline_name
      - '{{inputs.parameters.pipeline-name}}'
      - --run_id
      - $(KFP_RUN_ID)
      - --run_resource
      - workflows.argoproj.io/$(WORKFLOW_ID)
      - --namespace
      - $(KFP_NAMESPACE)
      - --pod_name
      - $(KFP_POD_NAME)
      - --pod_uid
      - $(KFP_POD_UID)
      - --pipeline_root
      - '{{inputs.parameters.pipeline-root}}'
      - --enable_caching
      - $(ENABLE_CACHING)
      - --
      - name={{inputs.parameters.all-reduce-name}}
      - state={{inputs.parameters.all-reduce-state}}
      - --
      env:
      - name: KFP_POD_NAME
        valueFrom:
          fieldRef:
            fieldPath: metadata.name
      - name: KFP_POD_UID
        valueFrom:
          fieldRef:
            fieldPath: metadata.uid
      - name: KFP_NAMESPACE
        valueFrom:
          fieldRef:
            fieldPath: metadata.namespace
      - name: WORKFLOW_ID
        valueFrom:
          fieldRef:
            fieldPath: metadata.labels['workflows.argoproj.io/workflow']
      - name: KFP_RUN_ID
        valueFrom:
          fieldRef:
            fieldPath: metadata.labels['pipeline/runid']
      - name: ENABLE_CACHING
        valueFrom:
          fieldRef:
            fieldPath: metadata.labels['pipelines.kubeflow.org/enable_caching']
      - name: KFP_V2_IMAGE
        value: python:3.12-slim
      - name: KFP_V2_RUNTIME_INFO
        value: '{"inputParameters": {"name": {"type": "STRING"}, "state": {"type": "STRING"}}, "inputArtifacts": {}, "outputParameters": {}, "outputArtifacts": {}}'
      envFrom:
      - configMapRef:
          name: metadata-grpc-configmap
          optional: true
      image: python:3.12-slim
      volumeMounts:
      - mountPath: /kfp-launcher
        name: kfp-launcher
    inputs:
      parameters:
      - name: all-reduce-name
      - name: all-reduce-state
      - name: pipeline-name
      - name: pipeline-root
    metadata:
      annotations:
        pipelines.kubeflow.org/v2_component: 'true'
        pipelines.kubeflow.org/component_ref: '{}'
        pipelines.kubeflow.org/arguments.parameters: '{"name": "{{inputs.parameters.all-reduce-name}}", "state": "{{inputs.parameters.all-reduce-state}}"}'
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/v2_component: 'true'
        pipelines.kubeflow.org/enable_caching: 'true'
    initContainers:
    - name: kfp-launcher
      image: gcr.io/ml-pipeline/kfp-launcher:1.8.7
      command:
      - launcher
      - --copy
      - /kfp-launcher/launch
      mirrorVolumeMounts: true
    volumes:
    - name: kfp-launcher
  arguments:
    parameters:
    - name: shards
      value: '8'
    - name: queue
      value: ''
    - name: pipeline-root
      value: ''
    - name: pipeline-name
      value: pipeline/distributed-job
  serviceAccountName: pipeline-runner
