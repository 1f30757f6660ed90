apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: grow-on-oom-
  annotations:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/pipeline_compilation_time: '1970-01-01T00:00:00'
    pipelines.kubeflow.org/pipeline_spec: '{"inputs": [{"default": "300", "name": "mebibytes", "optional": true, "type": "Integer"}, {"default": "128Mi", "name": "memory", "optional": true, "type": "String"}, {"default": "", "name": "pipeline-root"}, {"default": "pipeline/grow-on-oom", "name": "pipeline-name"}], "name": "grow-on-oom"}'
    pipelines.kubeflow.org/v2_pipeline: 'true'
  labels:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/v2_pipeline: 'true'
spec:
  entrypoint: grow-on-oom
  templates:
  - name: grow-on-oom
    inputs:
      parameters:
      - name: mebibytes
      - name: pipeline-name
      - name: pipeline-root
      - name: '_1'
        value: '{{=map([[map(map([sprig.trim(workflow.parameters[''memory''])],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'',#)&&(# matches ''[A-z]$''||asFloat(#)>=1048576)?sprig.ceil(sprig.mulf(sprig.regexFind(''.*[0-9]'',#),(# matches ''[iI]''?1024:1e3)**asInt(sprig.trunc(1,sprig.regexFind(''(?i).[_''+sprig.regexFind(''[A-z]*$'',#)+'']'',''1k2m3g4t5p6e0_''))))):-1]}),{[#[1],#[1]>0&&#[1]<2**63?'''':''invalid memory limit (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a size such as 512Mi or 4Gi. '']})[0],[805306368.0,'''']]],{toJson(#[0][1]+#[1][1]==''''?map([sprig.minf(#[1][0],sprig.ceil(sprig.mulf(#[0][0],1.0))),sprig.minf(#[1][0],sprig.ceil(sprig.mulf(#[0][0],2.0))),sprig.minf(#[1][0],sprig.ceil(sprig.mulf(#[0][0],4.0))),sprig.minf(#[1][0],sprig.ceil(sprig.mulf(#[0][0],8.0)))],{(asInt(#)%1048576==0?toJson(#/1048576)+''Mi'':toJson(asInt(#)))}):[''-1","''+#[0][1]+#[1][1]+''":"-1''])})[0]}}'
    dag:
      tasks:
      - name: load
        template: load-retries
        arguments:
          parameters:
          - name: mebibytes
            value: '{{inputs.parameters.mebibytes}}'
          - name: pipeline-name
            value: '{{inputs.parameters.pipeline-name}}'
          - name: pipeline-root
            value: '{{inputs.parameters.pipeline-root}}'
          - name: '_1'
            value: '{{inputs.parameters._1}}'
    retryStrategy:
      limit: 0
      retryPolicy: OnTransientError
  - name: load
    container:
      args:
      - sh
      - -ec
      - |
        program_path=$(mktemp)
        printf "%s" "$0" > "$program_path"
        python3 -u "$program_path" "$@"
      - |
        def load(mebibytes):
            data = b"x" * (mebibytes * 2**20)
            print(f"loaded {len(data)} bytes")

        import argparse
        _parser = argparse.ArgumentParser(prog='Load', description='')
        _parser.add_argument("--mebibytes", dest="mebibytes", type=int, required=True, default=argparse.SUPPRESS)
        _parsed_args = vars(_parser.parse_args())

        _outputs = load(**_parsed_args)
      - --mebibytes
      - '{{$.inputs.parameters[''mebibytes'']}}'
      command:
      - sh
      - -c
      - (set -f;if _a=$(exec 2>/dev/null;env tr '\0' '\377'</proc/${$}/environ);then LC_ALL=C IFS=$(printf '\377');for _b in $_a;do _c=${_b%%=*};case $_c in *[!_a-zA-Z0-9]*|[0-9]*);;*) eval "_d=\${$_c-.}";[ "$_c=$_d" = "$_b" ]&&continue;esac;set -- "$_b" "$@";done;case $1 in *=*) set -- env -- "$@";esac;fi;exec "$@") && exit; code=$?; [ -s /kfp-launcher/exit-code ] && read code </kfp-launcher/exit-code; for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do [ -r $file ] && while read line; do case $line in "oom_kill "[1-9]*) code=137; esac; done <$file; done; exit $code
      - kfp-resources-exit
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
      - load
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
        value: '{"inputParameters": {"mebibytes": {"type": "INT"}}, "inputArtifacts": {}, "outputParameters": {}, "outputArtifacts": {}}'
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
      - name: '_1'
    metadata:
      annotations:
        pipelines.kubeflow.org/v2_component: 'true'
        pipelines.kubeflow.org/component_ref: '{}'
        pipelines.kubeflow.org/arguments.parameters: '{"mebibytes": "{{inputs.parameters.mebibytes}}"}'
        kfp-resources/marks: '{"sizes":{"memory":["memory"]},"on_oom":[2,3,"768Mi"]}'
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/v2_component: 'true'
        pipelines.kubeflow.org/enable_caching: 'true'
    retryStrategy:
      limit: 3
      retryPolicy: OnFailure
      expression: lastRetry.exitCode == '137' || toJson(lastRetry) contains 'OOMKilled'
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
    podSpecPatch: '{"containers":[{"name":"main","resources":{"limits":{"memory":"{{=''{'' + ''{='' + inputs.parameters[''_1''] + ''[sprig.min(asInt(retries), 3)]'' + ''}'' + ''}''}}"},"requests":{"memory":"{{=''{'' + ''{='' + inputs.parameters[''_1''] + ''[sprig.min(asInt(retries), 3)]'' + ''}'' + ''}''}}"}}}]}'
    timeout: '{{=sprig.regexFind(''invalid [^"]*[.] '',inputs.parameters._1)}}'
  - name: load-retries
    inputs:
      parameters:
      - name: mebibytes
      - name: pipeline-name
      - name: pipeline-root
      - name: '_1'
    dag:
      tasks:
      - name: load
        template: load
        arguments:
          parameters:
          - name: mebibytes
            value: '{{inputs.parameters.mebibytes}}'
          - name: pipeline-name
            value: '{{inputs.parameters.pipeline-name}}'
          - name: pipeline-root
            value: '{{inputs.parameters.pipeline-root}}'
          - name: '_1'
            value: '{{inputs.parameters._1}}'
    metadata:
      annotations:
        kfp-resources/retries: load
  arguments:
    parameters:
    - name: mebibytes
      value: '300'
    - name: memory
      value: 128Mi
    - name: pipeline-root
      value: ''
    - name: pipeline-name
      value: pipeline/grow-on-oom
  serviceAccountName: pipeline-runner
