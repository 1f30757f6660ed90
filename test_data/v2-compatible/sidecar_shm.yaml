apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: sidecar-shm-
  annotations:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/pipeline_compilation_time: '1970-01-01T00:00:00'
    pipelines.kubeflow.org/pipeline_spec: '{"inputs": [{"default": "1Gi", "name": "memory", "optional": true, "type": "String"}, {"default": "256Mi", "name": "shm", "optional": true, "type": "String"}, {"default": "64Mi", "name": "cache", "optional": true, "type": "String"}, {"default": "", "name": "pipeline-root"}, {"default": "pipeline/sidecar-shm", "name": "pipeline-name"}], "name": "sidecar-shm"}'
    pipelines.kubeflow.org/v2_pipeline: 'true'
  labels:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/v2_pipeline: 'true'
spec:
  entrypoint: sidecar-shm
  templates:
  - name: sidecar-shm
    inputs:
      parameters:
      - name: pipeline-name
      - name: pipeline-root
      - name: '_1'
        value: '{{=map(map([sprig.trim(workflow.parameters[''memory''])],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'',#)&&(# matches ''[A-z]$''||asFloat(#)>=1048576)?sprig.ceil(sprig.mulf(sprig.regexFind(''.*[0-9]'',#),(# matches ''[iI]''?1024:1e3)**asInt(sprig.trunc(1,sprig.regexFind(''(?i).[_''+sprig.regexFind(''[A-z]*$'',#)+'']'',''1k2m3g4t5p6e0_''))))):-1]}),{#[1]>0&&#[1]<2**63?(asInt(#[1])%1048576==0?toJson(#[1]/1048576)+''Mi'':toJson(asInt(#[1]))):''-1","invalid memory limit (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a size such as 512Mi or 4Gi. ":"-1''})[0]}}'
      - name: '_2'
        value: '{{=map(map([sprig.trim(workflow.parameters[''cache''])],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'',#)&&(# matches ''[A-z]$''||asFloat(#)>=1048576)?sprig.ceil(sprig.mulf(sprig.regexFind(''.*[0-9]'',#),(# matches ''[iI]''?1024:1e3)**asInt(sprig.trunc(1,sprig.regexFind(''(?i).[_''+sprig.regexFind(''[A-z]*$'',#)+'']'',''1k2m3g4t5p6e0_''))))):-1]}),{#[1]>0&&#[1]<2**63?(asInt(#[1])%1048576==0?toJson(#[1]/1048576)+''Mi'':toJson(asInt(#[1]))):''-1","invalid memory limit of cache (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a size such as 512Mi or 4Gi. ":"-1''})[0]}}'
      - name: '_3'
        value: '{{=map(map([sprig.trim(workflow.parameters[''shm''])],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'',#)&&(# matches ''[A-z]$''||asFloat(#)>=1048576)?sprig.ceil(sprig.mulf(sprig.regexFind(''.*[0-9]'',#),(# matches ''[iI]''?1024:1e3)**asInt(sprig.trunc(1,sprig.regexFind(''(?i).[_''+sprig.regexFind(''[A-z]*$'',#)+'']'',''1k2m3g4t5p6e0_''))))):-1]}),{#[1]>0&&#[1]<2**63?(asInt(#[1])%1048576==0?toJson(#[1]/1048576)+''Mi'':toJson(asInt(#[1]))):''-1","invalid size limit of volume shm (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a size such as 512Mi or 4Gi. ":"-1''})[0]}}'
    dag:
      tasks:
      - name: train
        template: train
        arguments:
          parameters:
          - name: pipeline-name
            value: '{{inputs.parameters.pipeline-name}}'
          - name: pipeline-root
            value: '{{inputs.parameters.pipeline-root}}'
          - name: '_1'
            value: '{{inputs.parameters._1}}'
          - name: '_2'
            value: '{{inputs.parameters._2}}'
          - name: '_3'
            value: '{{inputs.parameters._3}}'
    retryStrategy:
      limit: 0
      retryPolicy: OnTransientError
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
      volumeMounts:
      - mountPath: /kfp-launcher
        name: kfp-launcher
      - mountPath: /dev/shm
        name: shm
    inputs:
      parameters:
      - name: pipeline-name
      - name: pipeline-root
      - name: '_1'
      - name: '_2'
      - name: '_3'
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
    sidecars:
    - command:
      - sleep
      - '3600'
      image: busybox:1.36
      name: cache
    volumes:
    - name: kfp-launcher
    - emptyDir:
        medium: Memory
      name: shm
    podSpecPatch: '{"containers":[{"name":"main","resources":{"limits":{"memory":"{{inputs.parameters._1}}"},"requests":{"memory":"{{inputs.parameters._1}}"}}},{"name":"cache","resources":{"limits":{"memory":"{{inputs.parameters._2}}"}}}],"volumes":[{"emptyDir":{"medium":"Memory","sizeLimit":"{{inputs.parameters._3}}"},"name":"shm"}]}'
    timeout: '{{=sprig.regexFind(''invalid [^"]*[.] '',inputs.parameters._1+inputs.parameters._2+inputs.parameters._3)}}'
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
