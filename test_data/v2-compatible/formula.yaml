apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: formula-
  annotations:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/pipeline_compilation_time: '1970-01-01T00:00:00'
    pipelines.kubeflow.org/pipeline_spec: '{"inputs": [{"default": "20", "name": "mebibytes", "optional": true, "type": "Integer"}, {"default": "", "name": "pipeline-root"}, {"default": "pipeline/formula", "name": "pipeline-name"}], "name": "formula"}'
    pipelines.kubeflow.org/v2_pipeline: 'true'
  labels:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/v2_pipeline: 'true'
spec:
  entrypoint: formula
  templates:
  - name: download
    container:
      args:
      - sh
      - -ec
      - |
        program_path=$(mktemp)
        printf "%s" "$0" > "$program_path"
        python3 -u "$program_path" "$@"
      - |
        def _make_parent_dirs_and_return_path(file_path: str):
            import os
            os.makedirs(os.path.dirname(file_path), exist_ok=True)
            return file_path

        def download(mebibytes, data_path):
            with open(data_path, "wb") as file:
                file.truncate(mebibytes * 2**20)

        import argparse
        _parser = argparse.ArgumentParser(prog='Download', description='')
        _parser.add_argument("--mebibytes", dest="mebibytes", type=int, required=True, default=argparse.SUPPRESS)
        _parser.add_argument("--data", dest="data_path", type=_make_parent_dirs_and_return_path, required=True, default=argparse.SUPPRESS)
        _parsed_args = vars(_parser.parse_args())

        _outputs = download(**_parsed_args)
      - --mebibytes
      - '{{$.inputs.parameters[''mebibytes'']}}'
      - --data
      - '{{$.outputs.artifacts[''data''].path}}'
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
      - download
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
      - mebibytes={{inputs.parameters.mebibytes}}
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
        value: '{"inputParameters": {"mebibytes": {"type": "INT"}}, "inputArtifacts": {}, "outputParameters": {}, "outputArtifacts": {"data": {"schemaTitle": "system.Dataset", "instanceSchema": "", "schemaVersion": "0.0.1", "metadataPath": "/tmp/outputs/data/data"}}}'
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
      - name: mebibytes
      - name: pipeline-name
      - name: pipeline-root
    outputs:
      artifacts:
      - name: download-data
        path: /tmp/outputs/data/data
    metadata:
      annotations:
        pipelines.kubeflow.org/v2_component: 'true'
        pipelines.kubeflow.org/component_ref: '{}'
        pipelines.kubeflow.org/arguments.parameters: '{"mebibytes": "{{inputs.parameters.mebibytes}}"}'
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
  - name: formula
    inputs:
      parameters:
      - name: mebibytes
      - name: pipeline-name
      - name: pipeline-root
    dag:
      tasks:
      - name: download
        template: download
        arguments:
          parameters:
          - name: mebibytes
            value: '{{inputs.parameters.mebibytes}}'
          - name: pipeline-name
            value: '{{inputs.parameters.pipeline-name}}'
          - name: pipeline-root
            value: '{{inputs.parameters.pipeline-root}}'
      - name: index
        template: index
        dependencies:
        - download
        - size-of
        arguments:
          parameters:
          - name: pipeline-name
            value: '{{inputs.parameters.pipeline-name}}'
          - name: pipeline-root
            value: '{{inputs.parameters.pipeline-root}}'
          - name: '_1'
            value: '{{=map(map(map(map(map(map(map(map([sprig.trim(tasks[''size-of''].outputs.parameters[''size-of-bytes''])],{sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'',#)?sprig.mulf(sprig.regexFind(''.*[0-9]'',#),(# matches ''[iI]''?1024:1e3)**asInt(sprig.trunc(1,sprig.regexFind(''(?i).[_''+sprig.regexFind(''[A-z]*$'',#)+'']'',''1k2m3g4t5p6e0_'')))):-1.0}),{[#,10.0**len(sprig.regexReplaceAll(''^[^.]*[.]?'',toJson(#),''''))]}),{#[0]>=0.0&&#[0]<9.223372036854776e+18?[sprig.mulf(#[0],#[1]),#[1],sprig.trim(tasks[''size-of''].outputs.parameters[''size-of-bytes'']) matches ''[A-Za-ln-z]$'']:[0.0,0.0,false]}),{[#[0],#[1]*104857600.0,#[2]&&!true]}),{#[0]/#[1]<1.0/10.0?[1.0,10.0,#[2]]:(#[0]/#[1]>8.0?[8.0,1.0,#[2]]:[#[0],#[1],#[2]])}),{#[0]/#[1]>=0.0?map([[#[0]*1e3,#[1]]],{sprig.ceil(#[0]/#[1]-(#[0]<9007199254740992.0?0.0:sprig.minf(#[0]/#[1]*2e-15,0.4)))})[0]:-1.0}),{#>=1.0&&#<=9007199254740991.0?#:-1.0}),{#>=0?toJson(asInt(#))+''m'':''-1","invalid cpu limit: its formula has a bad operand, divides by zero or is out of range. ":"-1''})[0]}}'
          - name: '_2'
            value: '{{=map(map(map(map(map(map(map(map(map(map([sprig.trim(tasks[''size-of''].outputs.parameters[''size-of-bytes''])],{sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'',#)?sprig.mulf(sprig.regexFind(''.*[0-9]'',#),(# matches ''[iI]''?1024:1e3)**asInt(sprig.trunc(1,sprig.regexFind(''(?i).[_''+sprig.regexFind(''[A-z]*$'',#)+'']'',''1k2m3g4t5p6e0_'')))):-1.0}),{[#,10.0**len(sprig.regexReplaceAll(''^[^.]*[.]?'',toJson(#),''''))]}),{#[0]>=0.0&&#[0]<9.223372036854776e+18?[sprig.mulf(#[0],#[1]),#[1],sprig.trim(tasks[''size-of''].outputs.parameters[''size-of-bytes'']) matches ''[A-Za-ln-z]$'']:[0.0,0.0,false]}),{[#[0]*3.0,#[1],#[2]]}),{[#[0]+104857600.0*#[1],#[1],true]}),{[map([[#[0],#[1]*67108864.0]],{sprig.ceil(#[0]/#[1]-(#[0]<9007199254740992.0?0.0:sprig.minf(#[0]/#[1]*2e-15,0.4)))})[0]*67108864.0,1.0,true]}),{#[0]/#[1]<134217728.0?[134217728.0,1.0,true]:(#[0]/#[1]>68719476736.0?[68719476736.0,1.0,true]:[#[0],#[1],true])}),{#[0]/#[1]>=0.0?map([[#[0],#[1]]],{sprig.ceil(#[0]/#[1]-(#[0]<9007199254740992.0?0.0:sprig.minf(#[0]/#[1]*2e-15,0.4)))})[0]:-1.0}),{#>=1048576.0&&#<=9007199254740991.0?#:-1.0}),{#>=0?(asInt(#)%1048576==0?toJson(#/1048576)+''Mi'':toJson(asInt(#))):''-1","invalid memory limit: its formula has a bad operand, divides by zero or is out of range. ":"-1''})[0]}}'
          artifacts:
          - name: download-data
            from: '{{tasks.download.outputs.artifacts.download-data}}'
      - name: size-of
        template: size-of
        dependencies:
        - download
        arguments:
          parameters:
          - name: pipeline-name
            value: '{{inputs.parameters.pipeline-name}}'
          - name: pipeline-root
            value: '{{inputs.parameters.pipeline-root}}'
          artifacts:
          - name: download-data
            from: '{{tasks.download.outputs.artifacts.download-data}}'
    retryStrategy:
      limit: 0
      retryPolicy: OnTransientError
  - name: index
    container:
      args:
      - sh
      - -ec
      - |
        program_path=$(mktemp)
        printf "%s" "$0" > "$program_path"
        python3 -u "$program_path" "$@"
      - |
        def index(data_path):
            import os

            print(f"{os.environ['OMP_NUM_THREADS']} threads, {os.environ['KFP_RESOURCES_MEMORY']} bytes")

        import argparse
        _parser = argparse.ArgumentParser(prog='Index', description='')
        _parser.add_argument("--data", dest="data_path", type=str, required=True, default=argparse.SUPPRESS)
        _parsed_args = vars(_parser.parse_args())

        _outputs = index(**_parsed_args)
      - --data
      - '{{$.inputs.artifacts[''data''].path}}'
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
      - index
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
      - kfp-resources-size=$(KFP_RESOURCES_SIZE)
      - --
      env:
      - name: KFP_RESOURCES_CPU
        valueFrom:
          resourceFieldRef:
            resource: limits.cpu
            divisor: '1'
      - name: KFP_RESOURCES_MILLICPU
        valueFrom:
          resourceFieldRef:
            resource: limits.cpu
            divisor: 1m
      - name: KFP_RESOURCES_MEMORY
        valueFrom:
          resourceFieldRef:
            resource: limits.memory
            divisor: '1'
      - name: OMP_NUM_THREADS
        valueFrom:
          resourceFieldRef:
            resource: limits.cpu
            divisor: '1'
      - name: MKL_NUM_THREADS
        valueFrom:
          resourceFieldRef:
            resource: limits.cpu
            divisor: '1'
      - name: OPENBLAS_NUM_THREADS
        valueFrom:
          resourceFieldRef:
            resource: limits.cpu
            divisor: '1'
      - name: NUMEXPR_NUM_THREADS
        valueFrom:
          resourceFieldRef:
            resource: limits.cpu
            divisor: '1'
      - name: RAYON_NUM_THREADS
        valueFrom:
          resourceFieldRef:
            resource: limits.cpu
            divisor: '1'
      - name: KFP_RESOURCES_SIZE
        value: cpu={{inputs.parameters._1}},memory={{inputs.parameters._2}}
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
        value: '{"inputParameters": {"kfp-resources-size": {"type": "STRING"}}, "inputArtifacts": {"data": {"metadataPath": "/tmp/inputs/data/data", "schemaTitle": "system.Dataset", "instanceSchema": "", "schemaVersion": "0.0.1"}}, "outputParameters": {}, "outputArtifacts": {}}'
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
      - name: '_1'
      - name: '_2'
      artifacts:
      - name: download-data
        path: /tmp/inputs/data/data
    metadata:
      annotations:
        pipelines.kubeflow.org/v2_component: 'true'
        pipelines.kubeflow.org/component_ref: '{}'
        kfp-resources/marks: '{"sizes":{"cpu":["clamp",["/",["value",[["size-of-bytes"]],""],["value",["100Mi"],""]],["value",["100m"],""],["value",["8"],""]],"memory":["clamp",["round_up",["+",["*",["value",[["size-of-bytes"]],""],["value",["3"],""]],["value",["100Mi"],""]],["value",["64Mi"],""]],["value",["128Mi"],""],["value",["64Gi"],""]]},"expose":true,"own":{"variables":[]}}'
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
  - name: size-of
    container:
      args:
      - python3
      - -c
      - |
        import json, os, re, sys

        def size_of(artifact):
            if not os.path.lexists(artifact):  # KFP's launchers store nothing for an empty folder.
                print("Nothing was stored for", artifact, "so it counts as empty.")
                return 0
            if not os.path.isdir(artifact):
                return os.path.getsize(artifact)
            paths = (os.path.join(top, name) for top, _, names in os.walk(artifact) for name in names)
            return sum(os.path.getsize(path) for path in paths if os.path.isfile(path))

        def path_of(artifact):
            path = artifact.get("customPath") or artifact["uri"]
            path = re.sub("^(minio|s3)://", r"/\1/", re.sub("^gs://", "/gcs/", path))
            if "://" in path:
                sys.exit("size_of can measure only files in gs, minio or s3, and not " + path)
            in_workspace = artifact.get("metadata", {}).get("_kfp_workspace")
            return "/kfp-workspace/.artifacts" + path if in_workspace else path

        given, output, *measure = sys.argv[1:]
        if measure:
            items = json.loads(given)["inputs"]["artifacts"]["artifact"].get("artifacts", [])
            result = len(items) if measure == ["length"] else sum(size_of(path_of(x)) for x in items)
        else:
            result = size_of(given)
        os.makedirs(os.path.dirname(output), exist_ok=True)
        with open(output, "w") as file:
            file.write(str(result))
      - '{{$.inputs.artifacts[''artifact''].path}}'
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
      - size-of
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
        value: '{"inputParameters": {}, "inputArtifacts": {"artifact": {"metadataPath": "/tmp/inputs/artifact/data", "schemaTitle": "system.Artifact", "instanceSchema": "", "schemaVersion": "0.0.1"}}, "outputParameters": {"bytes": {"type": "INT", "path": "/tmp/outputs/bytes/data"}}, "outputArtifacts": {}}'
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
      artifacts:
      - name: download-data
        path: /tmp/inputs/artifact/data
    outputs:
      parameters:
      - name: size-of-bytes
        valueFrom:
          path: /tmp/outputs/bytes/data
      artifacts:
      - name: size-of-bytes
        path: /tmp/outputs/bytes/data
    metadata:
      annotations:
        pipelines.kubeflow.org/v2_component: 'true'
        pipelines.kubeflow.org/component_ref: '{"digest": "b9f17181d7e3ad48acd25792d702910d3e3807fb74e552edf432afd3c5ae4e1c"}'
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
    - name: mebibytes
      value: '20'
    - name: pipeline-root
      value: ''
    - name: pipeline-name
      value: pipeline/formula
  serviceAccountName: pipeline-runner
