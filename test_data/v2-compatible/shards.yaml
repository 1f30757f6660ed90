apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: shards-
  annotations:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/pipeline_compilation_time: '1970-01-01T00:00:00'
    pipelines.kubeflow.org/pipeline_spec: '{"inputs": [{"default": "", "name": "pipeline-root"}, {"default": "pipeline/shards", "name": "pipeline-name"}], "name": "shards"}'
    pipelines.kubeflow.org/v2_pipeline: 'true'
  labels:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/v2_pipeline: 'true'
spec:
  entrypoint: shards
  templates:
  - name: for-loop-1
    parallelism: 0
    inputs:
      parameters:
      - name: list-shards-Output-loop-item-subvar-cpu
      - name: list-shards-Output-loop-item-subvar-mebibytes
      - name: list-shards-Output-loop-item-subvar-name
      - name: pipeline-name
      - name: pipeline-root
    dag:
      tasks:
      - name: process
        template: process
        arguments:
          parameters:
          - name: list-shards-Output-loop-item-subvar-name
            value: '{{inputs.parameters.list-shards-Output-loop-item-subvar-name}}'
          - name: pipeline-name
            value: '{{inputs.parameters.pipeline-name}}'
          - name: pipeline-root
            value: '{{inputs.parameters.pipeline-root}}'
          - name: '_1'
            value: '{{=map(map([sprig.trim(inputs.parameters[''list-shards-Output-loop-item-subvar-cpu''])],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*(|m))$'',#)?sprig.ceil(sprig.mulf(sprig.mulf(sprig.regexFind(''.*[0-9]'',#),# endsWith ''m''?0.001:1.0),1000)):-1]}),{#[1]>0&&#[1]<2**63?toJson(asInt(#[1]))+''m'':''-1","invalid cpu limit (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a number such as 2, 0.5 or 250m. ":"-1''})[0]}}'
          - name: '_2'
            value: '{{=map(map([sprig.trim(sprig.trim(inputs.parameters[''list-shards-Output-loop-item-subvar-mebibytes''])+''Mi'')],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'',#)&&(# matches ''[A-z]$''||asFloat(#)>=1048576)?sprig.ceil(sprig.mulf(sprig.regexFind(''.*[0-9]'',#),(# matches ''[iI]''?1024:1e3)**asInt(sprig.trunc(1,sprig.regexFind(''(?i).[_''+sprig.regexFind(''[A-z]*$'',#)+'']'',''1k2m3g4t5p6e0_''))))):-1]}),{#[1]>0&&#[1]<2**63?(asInt(#[1])%1048576==0?toJson(#[1]/1048576)+''Mi'':toJson(asInt(#[1]))):''-1","invalid memory limit (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a size such as 512Mi or 4Gi. ":"-1''})[0]}}'
    retryStrategy:
      limit: 0
      retryPolicy: OnTransientError
  - name: list-shards
    container:
      args:
      - sh
      - -ec
      - |
        program_path=$(mktemp)
        printf "%s" "$0" > "$program_path"
        python3 -u "$program_path" "$@"
      - |
        def list_shards():
            return [
                {"name": "small", "cpu": "250m", "mebibytes": 128},
                {"name": "large", "cpu": 1, "mebibytes": 1024},
            ]

        def _serialize_json(obj) -> str:
            if isinstance(obj, str):
                return obj
            import json

            def default_serializer(obj):
                if hasattr(obj, 'to_struct'):
                    return obj.to_struct()
                else:
                    raise TypeError(
                        "Object of type '%s' is not JSON serializable and does not have .to_struct() method."
                        % obj.__class__.__name__)

            return json.dumps(obj, default=default_serializer, sort_keys=True)

        import argparse
        _parser = argparse.ArgumentParser(prog='List shards', description='')
        _parser.add_argument("----output-paths", dest="_output_paths", type=str, nargs=1)
        _parsed_args = vars(_parser.parse_args())
        _output_files = _parsed_args.pop("_output_paths", [])

        _outputs = list_shards(**_parsed_args)

        _outputs = [_outputs]

        _output_serializers = [
            _serialize_json,

        ]

        import os
        for idx, output_file in enumerate(_output_files):
            try:
                os.makedirs(os.path.dirname(output_file))
            except OSError:
                pass
            with open(output_file, 'w') as f:
                f.write(_output_serializers[idx](_outputs[idx]))
      - '----output-paths'
      - '{{$.outputs.parameters[''Output''].output_file}}'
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
      - list-shards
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
        value: '{"inputParameters": {}, "inputArtifacts": {}, "outputParameters": {"Output": {"type": "STRING", "path": "/tmp/outputs/Output/data"}}, "outputArtifacts": {}}'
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
    outputs:
      parameters:
      - name: list-shards-Output
        valueFrom:
          path: /tmp/outputs/Output/data
      artifacts:
      - name: list-shards-Output
        path: /tmp/outputs/Output/data
    metadata:
      annotations:
        pipelines.kubeflow.org/v2_component: 'true'
        pipelines.kubeflow.org/component_ref: '{}'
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
  - name: process
    container:
      args:
      - sh
      - -ec
      - |
        program_path=$(mktemp)
        printf "%s" "$0" > "$program_path"
        python3 -u "$program_path" "$@"
      - |
        def process(shard):
            print(f"processing {shard}")

        import argparse
        _parser = argparse.ArgumentParser(prog='Process', description='')
        _parser.add_argument("--shard", dest="shard", type=str, required=True, default=argparse.SUPPRESS)
        _parsed_args = vars(_parser.parse_args())

        _outputs = process(**_parsed_args)
      - --shard
      - '{{$.inputs.parameters[''shard'']}}'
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
      - process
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
      - shard={{inputs.parameters.list-shards-Output-loop-item-subvar-name}}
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
        value: '{"inputParameters": {"shard": {"type": "STRING"}}, "inputArtifacts": {}, "outputParameters": {}, "outputArtifacts": {}}'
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
      - name: list-shards-Output-loop-item-subvar-name
      - name: pipeline-name
      - name: pipeline-root
      - name: '_1'
      - name: '_2'
    metadata:
      annotations:
        pipelines.kubeflow.org/v2_component: 'true'
        pipelines.kubeflow.org/component_ref: '{}'
        pipelines.kubeflow.org/arguments.parameters: '{"shard": "{{inputs.parameters.list-shards-Output-loop-item-subvar-name}}"}'
        kfp-resources/marks: '{"sizes":{"cpu":["list-shards-Output-loop-item-subvar-cpu"],"memory":["value",[["list-shards-Output-loop-item-subvar-mebibytes"],"Mi"],""]}}'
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
    podSpecPatch: '{"containers":[{"name":"main","resources":{"limits":{"cpu":"{{inputs.parameters._1}}","memory":"{{inputs.parameters._2}}"},"requests":{"cpu":"{{inputs.parameters._1}}","memory":"{{inputs.parameters._2}}"}}}]}'
    timeout: '{{=sprig.regexFind(''invalid [^"]*[.] '',inputs.parameters._1+inputs.parameters._2)}}'
  - name: shards
    inputs:
      parameters:
      - name: pipeline-name
      - name: pipeline-root
    dag:
      tasks:
      - name: for-loop-1
        template: for-loop-1
        dependencies:
        - list-shards
        withParam: '{{tasks.list-shards.outputs.parameters.list-shards-Output}}'
        arguments:
          parameters:
          - name: list-shards-Output-loop-item-subvar-cpu
            value: '{{item.cpu}}'
          - name: list-shards-Output-loop-item-subvar-mebibytes
            value: '{{item.mebibytes}}'
          - name: list-shards-Output-loop-item-subvar-name
            value: '{{item.name}}'
          - name: pipeline-name
            value: '{{inputs.parameters.pipeline-name}}'
          - name: pipeline-root
            value: '{{inputs.parameters.pipeline-root}}'
      - name: list-shards
        template: list-shards
        arguments:
          parameters:
          - name: pipeline-name
            value: '{{inputs.parameters.pipeline-name}}'
          - name: pipeline-root
            value: '{{inputs.parameters.pipeline-root}}'
    retryStrategy:
      limit: 0
      retryPolicy: OnTransientError
  arguments:
    parameters:
    - name: pipeline-root
      value: ''
    - name: pipeline-name
      value: pipeline/shards
  serviceAccountName: pipeline-runner
