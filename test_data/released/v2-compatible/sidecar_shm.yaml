apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: sidecar-shm-
  annotations:
    pipelines.kubeflow.org/kfp_sdk_version: '1.8.24'
    pipelines.kubeflow.org/pipeline_compilation_time: '2026-12-25T18:13:28.885237'
    pipelines.kubeflow.org/pipeline_spec: '{"inputs": [{"default": "1Gi", "name": "memory", "optional": true, "type": "String"}, {"default": "256Mi", "name": "shm", "optional": true, "type": "String"}, {"default": "64Mi", "name": "cache", "optional": true, "type": "String"}, {"default": "", "name": "pipeline-root"}, {"default": "pipeline/sidecar-shm", "name": "pipeline-name"}], "name": "sidecar-shm"}'
    pipelines.kubeflow.org/v2_pipeline: 'true'
  labels:
    pipelines.kubeflow.org/kfp_sdk_version: '1.8.24'
    pipelines.kubeflow.org/v2_pipeline: 'true'
spec:
  entrypoint: sidecar-shm
  templates:
  - name: sidecar-shm
    inputs:
      parameters:
      - name: cache
      - name: memory
      - name: pipeline-name
      - name: pipeline-root
      - name: shm
    dag:
      tasks:
      - name: train
        template: train
        arguments:
          parameters:
          - name: cache
            value: '{{inputs.parameters.cache}}'
          - name: memory
            value: '{{inputs.parameters.memory}}'
          - name: pipeline-name
            value: '{{inputs.parameters.pipeline-name}}'
          - name: pipeline-root
            value: '{{inputs.parameters.pipeline-root}}'
          - name: shm
            value: '{{inputs.parameters.shm}}'
  - name: train
    container:
      args:
      - sh
      - -ec
      - |
        program_path=$(mktemp)
        printf "%s" "$0" > "$program_path"
        python3 -u "$program_path" "$@"
      - |
        def train():
            import shutil

            print(f"/dev/shm holds {shutil.disk_usage('/dev/shm').total} bytes")

        import argparse
        _parser = argparse.ArgumentParser(prog='Train', description='')
        _parsed_args = vars(_parser.parse_args())

        _outputs = train(**_parsed_args)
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
      - train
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
        value: '{"inputParameters": {}, "inputArtifacts": {}, "outputParameters": {}, "outputArtifacts": {}}'
      envFrom:
      - configMapRef:
          name: metadata-grpc-configmap
          optional: true
      image: python:3.12-slim
      resources: {}
      volumeMounts:
      - mountPath: /dev/shm
        name: shm
      - mountPath: /kfp-launcher
        name: kfp-launcher
    metadata:
      annotations:
        pipelines.kubeflow.org/v2_component: 'true'
        pipelines.kubeflow.org/component_ref: '{}'
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: '1.8.24'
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
    sidecars:
    - command:
      - sleep
      - '3600'
      image: busybox:1.36
      name: cache
      resources: {}
    volumes:
    - name: kfp-launcher
    - emptyDir:
        medium: Memory
      name: shm
    inputs:
      parameters:
      - name: cache
      - name: memory
      - name: pipeline-name
      - name: pipeline-root
      - name: shm
    podSpecPatch: '{"containers": [{"name": "main", "resources": {"limits": {"memory": "{{=map(map(map([sprig.trim(inputs.parameters[''memory''])], {# matches ''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'' && (# matches ''[A-Za-z]$'' || asFloat(#) >= 1048576.0) ? sprig.mulf(sprig.regexFind(''.*[0-9]'', #), {'''': 1.0, ''k'': 1e3, ''m'': 1e6, ''g'': 1e9, ''t'': 1e12, ''p'': 1e15, ''e'': 1e18, ''ki'': 1024.0, ''mi'': 1048576.0, ''gi'': 1073741824.0, ''ti'': 1099511627776.0, ''pi'': 1125899906842624.0, ''ei'': 1.152921504606847e+18}[sprig.trimSuffix(''b'', sprig.lower(sprig.regexFind(''[A-Za-z]*$'', #)))]) : -1.0}), {sprig.ceil(#) >= 1.0 && # <= 9.223372036854775e+18 ? sprig.ceil(#) : -1.0}), {(asInt(#) % 1048576 == 0 ? sprig.toString(asInt(# / 1048576.0)) + ''Mi'' : sprig.toString(asInt(#)))})[0]}}"}, "requests": {"memory": "{{=map(map(map([sprig.trim(inputs.parameters[''memory''])], {# matches ''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'' && (# matches ''[A-Za-z]$'' || asFloat(#) >= 1048576.0 || asFloat(#) == 0.0) ? sprig.mulf(sprig.regexFind(''.*[0-9]'', #), {'''': 1.0, ''k'': 1e3, ''m'': 1e6, ''g'': 1e9, ''t'': 1e12, ''p'': 1e15, ''e'': 1e18, ''ki'': 1024.0, ''mi'': 1048576.0, ''gi'': 1073741824.0, ''ti'': 1099511627776.0, ''pi'': 1125899906842624.0, ''ei'': 1.152921504606847e+18}[sprig.trimSuffix(''b'', sprig.lower(sprig.regexFind(''[A-Za-z]*$'', #)))]) : -1.0}), {sprig.ceil(#) >= 0.0 && # <= 9.223372036854775e+18 ? sprig.ceil(#) : -1.0}), {(asInt(#) % 1048576 == 0 ? sprig.toString(asInt(# / 1048576.0)) + ''Mi'' : sprig.toString(asInt(#)))})[0]}}"}}}, {"name": "cache", "resources": {"limits": {"memory": "{{=map(map(map([sprig.trim(inputs.parameters[''cache''])], {# matches ''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'' && (# matches ''[A-Za-z]$'' || asFloat(#) >= 1048576.0) ? sprig.mulf(sprig.regexFind(''.*[0-9]'', #), {'''': 1.0, ''k'': 1e3, ''m'': 1e6, ''g'': 1e9, ''t'': 1e12, ''p'': 1e15, ''e'': 1e18, ''ki'': 1024.0, ''mi'': 1048576.0, ''gi'': 1073741824.0, ''ti'': 1099511627776.0, ''pi'': 1125899906842624.0, ''ei'': 1.152921504606847e+18}[sprig.trimSuffix(''b'', sprig.lower(sprig.regexFind(''[A-Za-z]*$'', #)))]) : -1.0}), {sprig.ceil(#) >= 1.0 && # <= 9.223372036854775e+18 ? sprig.ceil(#) : -1.0}), {(asInt(#) % 1048576 == 0 ? sprig.toString(asInt(# / 1048576.0)) + ''Mi'' : sprig.toString(asInt(#)))})[0]}}"}}}], "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "{{=map(map(map([sprig.trim(inputs.parameters[''shm''])], {# matches ''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'' && (# matches ''[A-Za-z]$'' || asFloat(#) >= 1048576.0) ? sprig.mulf(sprig.regexFind(''.*[0-9]'', #), {'''': 1.0, ''k'': 1e3, ''m'': 1e6, ''g'': 1e9, ''t'': 1e12, ''p'': 1e15, ''e'': 1e18, ''ki'': 1024.0, ''mi'': 1048576.0, ''gi'': 1073741824.0, ''ti'': 1099511627776.0, ''pi'': 1125899906842624.0, ''ei'': 1.152921504606847e+18}[sprig.trimSuffix(''b'', sprig.lower(sprig.regexFind(''[A-Za-z]*$'', #)))]) : -1.0}), {sprig.ceil(#) >= 1.0 && # <= 9.223372036854775e+18 ? sprig.ceil(#) : -1.0}), {(asInt(#) % 1048576 == 0 ? sprig.toString(asInt(# / 1048576.0)) + ''Mi'' : sprig.toString(asInt(#)))})[0]}}"}}], "subdomain": "{{=map(map(map([sprig.trim(inputs.parameters[''memory''])], {# matches ''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'' && (# matches ''[A-Za-z]$'' || asFloat(#) >= 1048576.0) ? sprig.mulf(sprig.regexFind(''.*[0-9]'', #), {'''': 1.0, ''k'': 1e3, ''m'': 1e6, ''g'': 1e9, ''t'': 1e12, ''p'': 1e15, ''e'': 1e18, ''ki'': 1024.0, ''mi'': 1048576.0, ''gi'': 1073741824.0, ''ti'': 1099511627776.0, ''pi'': 1125899906842624.0, ''ei'': 1.152921504606847e+18}[sprig.trimSuffix(''b'', sprig.lower(sprig.regexFind(''[A-Za-z]*$'', #)))]) : -1.0}), {sprig.ceil(#) >= 1.0 && # <= 9.223372036854775e+18 ? sprig.ceil(#) : -1.0}), {# < 0.0 ? ''invalid memory limit ('' + sprig.regexFind(''[ #-Z_a-z]{0,40}'', sprig.trim(inputs.parameters[''memory''])) + ''): write a size such as 512Mi or 4Gi. '' : ''''})[0]}}{{=map(map(map([sprig.trim(inputs.parameters[''cache''])], {# matches ''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'' && (# matches ''[A-Za-z]$'' || asFloat(#) >= 1048576.0) ? sprig.mulf(sprig.regexFind(''.*[0-9]'', #), {'''': 1.0, ''k'': 1e3, ''m'': 1e6, ''g'': 1e9, ''t'': 1e12, ''p'': 1e15, ''e'': 1e18, ''ki'': 1024.0, ''mi'': 1048576.0, ''gi'': 1073741824.0, ''ti'': 1099511627776.0, ''pi'': 1125899906842624.0, ''ei'': 1.152921504606847e+18}[sprig.trimSuffix(''b'', sprig.lower(sprig.regexFind(''[A-Za-z]*$'', #)))]) : -1.0}), {sprig.ceil(#) >= 1.0 && # <= 9.223372036854775e+18 ? sprig.ceil(#) : -1.0}), {# < 0.0 ? ''invalid memory limit of cache ('' + sprig.regexFind(''[ #-Z_a-z]{0,40}'', sprig.trim(inputs.parameters[''cache''])) + ''): write a size such as 512Mi or 4Gi. '' : ''''})[0]}}{{=map(map(map([sprig.trim(inputs.parameters[''shm''])], {# matches ''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'' && (# matches ''[A-Za-z]$'' || asFloat(#) >= 1048576.0) ? sprig.mulf(sprig.regexFind(''.*[0-9]'', #), {'''': 1.0, ''k'': 1e3, ''m'': 1e6, ''g'': 1e9, ''t'': 1e12, ''p'': 1e15, ''e'': 1e18, ''ki'': 1024.0, ''mi'': 1048576.0, ''gi'': 1073741824.0, ''ti'': 1099511627776.0, ''pi'': 1125899906842624.0, ''ei'': 1.152921504606847e+18}[sprig.trimSuffix(''b'', sprig.lower(sprig.regexFind(''[A-Za-z]*$'', #)))]) : -1.0}), {sprig.ceil(#) >= 1.0 && # <= 9.223372036854775e+18 ? sprig.ceil(#) : -1.0}), {# < 0.0 ? ''invalid size limit of volume shm ('' + sprig.regexFind(''[ #-Z_a-z]{0,40}'', sprig.trim(inputs.parameters[''shm''])) + ''): write a size such as 512Mi or 4Gi. '' : ''''})[0]}}"}'
  arguments:
    parameters:
    - name: memory
      value: 1Gi
    - name: shm
      value: 256Mi
    - name: cache
      value: 64Mi
    - name: pipeline-root
      value: ''
    - name: pipeline-name
      value: pipeline/sidecar-shm
  serviceAccountName: pipeline-runner
