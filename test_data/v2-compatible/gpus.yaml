apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: gpus-
  annotations:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/pipeline_compilation_time: '1970-01-01T00:00:00'
    pipelines.kubeflow.org/pipeline_spec: '{"inputs": [{"default": "1", "name": "gpus", "optional": true, "type": "Integer"}, {"default": "nvidia", "name": "vendor", "optional": true, "type": "String"}, {"default": "linux", "name": "os", "optional": true, "type": "String"}, {"default": "gpu", "name": "pool", "optional": true, "type": "String"}, {"default": "", "name": "pipeline-root"}, {"default": "pipeline/gpus", "name": "pipeline-name"}], "name": "gpus"}'
    pipelines.kubeflow.org/v2_pipeline: 'true'
  labels:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/v2_pipeline: 'true'
spec:
  entrypoint: gpus
  templates:
  - name: gpus
    inputs:
      parameters:
      - name: pipeline-name
      - name: pipeline-root
      - name: pool
      - name: '_1'
        value: '{{=map([sprig.trim(workflow.parameters[''vendor''])],{sprig.lower(#) in [''nvidia'',''amd'']||sprig.regexMatch(''^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$'',#)?(sprig.lower(#) in [''nvidia'',''amd'']?sprig.lower(#)+''.com/gpu'':#):''invalid gpu vendor (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#)+''): write nvidia, amd or a full resource name. ''})[0]}}'
      - name: '_2'
        value: '{{=map(map([sprig.trim(workflow.parameters[''gpus''])],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?)$'',#)&&sprig.ceil(asFloat(#))==asFloat(#)?asFloat(#):-1]}),{#[1]>=0&&#[1]<2**63?toJson(asInt(#[1])):''-1","invalid gpu limit (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a whole number such as 2. ":"-1''})[0]}}'
      - name: '_3'
        value: '{{=map([sprig.trim(workflow.parameters[''os''])],{sprig.regexMatch(''^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$'',#)?#:''invalid node selector kubernetes.io/os (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#)+''): write up to 63 letters, digits, dots, dashes or underscores. ''})[0]}}'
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
          - name: pool
            value: '{{inputs.parameters.pool}}'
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
            print("training")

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
    inputs:
      parameters:
      - name: pipeline-name
      - name: pipeline-root
      - name: pool
      - name: '_1'
      - name: '_2'
      - name: '_3'
    tolerations:
    - effect: NoSchedule
      key: pool
      value: '{{inputs.parameters.pool}}'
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
    podSpecPatch: '{"containers":[{"name":"main","resources":{"limits":{"{{inputs.parameters._1}}":"{{inputs.parameters._2}}"}}}],"nodeSelector":{"kubernetes.io/os":"{{inputs.parameters._3}}"}}'
    timeout: '{{=sprig.regexFind(''invalid [^"]*[.] '',inputs.parameters._1+inputs.parameters._2+inputs.parameters._3)}}'
  arguments:
    parameters:
    - name: gpus
      value: '1'
    - name: vendor
      value: nvidia
    - name: os
      value: linux
    - name: pool
      value: gpu
    - name: pipeline-root
      value: ''
    - name: pipeline-name
      value: pipeline/gpus
  serviceAccountName: pipeline-runner
