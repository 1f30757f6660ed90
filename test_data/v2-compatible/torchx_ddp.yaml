apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: torchx-ddp-
  annotations:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/pipeline_compilation_time: '1970-01-01T00:00:00'
    pipelines.kubeflow.org/pipeline_spec: '{"inputs": [{"default": "8", "name": "shards", "optional": true, "type": "Integer"}, {"default": "trial", "name": "title", "optional": true, "type": "String"}, {"default": "default", "name": "queue", "optional": true, "type": "String"}, {"default": "", "name": "pipeline-root"}, {"default": "pipeline/torchx-ddp", "name": "pipeline-name"}], "name": "torchx-ddp"}'
    pipelines.kubeflow.org/v2_pipeline: 'true'
  labels:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/v2_pipeline: 'true'
spec:
  entrypoint: torchx-ddp
  templates:
  - name: all-reduce
    resource:
      action: create
      successCondition: status.state.phase = Completed
      failureCondition: status.state.phase in (Failed,Terminated,Aborted)
      setOwnerReference: true
      manifest: |
        apiVersion: batch.volcano.sh/v1alpha1
        kind: Job
        metadata:
          annotations: {}
          generateName: all-reduce-
          labels:
            app.kubernetes.io/managed-by: torchx.pytorch.org
            app.kubernetes.io/name: all-reduce
            kfp-resources/name: all-reduce
            torchx.pytorch.org/app-name: all-reduce
        spec:
          maxRetry: 1
          minAvailable: {{inputs.parameters._1}}
          plugins:
            env: []
            svc:
            - --publish-not-ready-addresses
          policies:
          - action: TerminateJob
            event: PodFailed
          - action: TerminateJob
            event: PodEvicted
          queue: "{{=sprig.regexReplaceAll('^.|.$', toJson(inputs.parameters['queue']), '')}}"
          schedulerName: volcano
          tasks:
          - maxRetry: 1
            minAvailable: {{inputs.parameters._2}}
            name: worker
            replicas: {{inputs.parameters._3}}
            template:
              metadata:
                annotations:
                  sidecar.istio.io/inject: 'false'
                labels:
                  app.kubernetes.io/managed-by: torchx.pytorch.org
                  app.kubernetes.io/name: all-reduce
                  kfp-resources/role: worker
                  torchx.pytorch.org/app-name: all-reduce
                  torchx.pytorch.org/role-index: '0'
                  torchx.pytorch.org/role-name: worker
              spec:
                containers:
                - command:
                  - bash
                  - -c
                  - 'kfp_value_1=${1}; shift 1; torchrun --rdzv_backend c10d --rdzv_endpoint
                    ${TORCHX_RANK0_HOST:=localhost}:29500 --rdzv_id ''$(JOB_NAME)'' --nnodes
                    $(TORCHX_MAX_NODES) --nproc_per_node 1 --tee 3 --role '''' --no-python
                    python -c ''

                    import sys, torch, torch.distributed as dist

                    dist.init_process_group("gloo")

                    total = torch.tensor(dist.get_rank() + 1)

                    dist.all_reduce(total)

                    print(f"{sys.argv[1]}: rank {dist.get_rank()} of {dist.get_world_size()}
                    has {total.item()}")

                    dist.destroy_process_group()

                    '' ''''"${kfp_value_1}"'''''
                  - bash
                  - "{{=sprig.regexReplaceAll('^.|.$', toJson(inputs.parameters['title']), '')}}"
                  env:
                  - name: VOLCANO_JOB_NAME
                    valueFrom:
                      fieldRef:
                        fieldPath: metadata.annotations['volcano.sh/job-name']
                  - name: JOB_NAME
                    value: $(VOLCANO_JOB_NAME)
                  - name: ROLE_NAME
                    value: worker
                  - name: REPLICA_INDEX
                    valueFrom:
                      fieldRef:
                        fieldPath: metadata.annotations['volcano.sh/task-index']
                  - name: RANK
                    valueFrom:
                      fieldRef:
                        fieldPath: metadata.annotations['volcano.sh/task-index']
                  - name: WORLD_SIZE
                    value: "{{inputs.parameters._4}}"
                  - name: MASTER_ADDR
                    value: $(VOLCANO_JOB_NAME)-worker-0.$(VOLCANO_JOB_NAME)
                  - name: MASTER_PORT
                    value: '29500'
                  - name: PYTHONUNBUFFERED
                    value: '1'
                  - name: PET_NNODES
                    value: "{{inputs.parameters._4}}"
                  - name: PET_NODE_RANK
                    valueFrom:
                      fieldRef:
                        fieldPath: metadata.annotations['volcano.sh/task-index']
                  - name: PET_MASTER_ADDR
                    value: $(VOLCANO_JOB_NAME)-worker-0.$(VOLCANO_JOB_NAME)
                  - name: PET_MASTER_PORT
                    value: '29500'
                  - name: TORCHX_MAX_NODES
                    value: "{{inputs.parameters._5}}"
                  - name: TORCHX_RANK0_HOST
                    value: $(MASTER_ADDR)
                  - name: TORCHX_TRACKING_RUN_NAME
                    value: all-reduce
                  - name: LOGLEVEL
                    value: WARNING
                  - name: TORCHX_TRACKING_EXPERIMENT_NAME
                    value: default-experiment
                  - name: PET_RDZV_CONF
                    value: is_host=1
                  image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
                  name: main
                  ports:
                  - containerPort: 29500
                    name: c10d
                  resources:
                    limits:
                      cpu: '1'
                      memory: "{{inputs.parameters._6}}"
                    requests:
                      cpu: '1'
                      memory: "{{inputs.parameters._7}}"
                  terminationMessagePolicy: FallbackToLogsOnError
                  volumeMounts:
                  - mountPath: /dev/shm
                    name: shm
                restartPolicy: Never
                volumes:
                - emptyDir:
                    medium: Memory
                  name: shm
          ttlSecondsAfterFinished: 86400
    inputs:
      parameters:
      - name: queue
      - name: title
      - name: '_1'
      - name: '_2'
      - name: '_3'
      - name: '_4'
      - name: '_5'
      - name: '_6'
      - name: '_7'
    outputs:
      parameters:
      - name: all-reduce-manifest
        valueFrom:
          jsonPath: '{}'
      - name: all-reduce-name
        valueFrom:
          jsonPath: '{.metadata.name}'
    metadata:
      annotations:
        pipelines.kubeflow.org/max_cache_staleness: P0D
        kfp-resources/marks: '{"tags":{"_4":"\u007b{formulas.0}}","_5":"\u007b{formulas.1}}","_6":"\u007b{formulas.2}}","_7":"\u007b{formulas.2}}"},"formulas":{"\u007b{formulas.0}}":["measure-nodes"],"\u007b{formulas.1}}":["round_up",["value",[["measure-nodes"]],""],["value",["1"],""]],"\u007b{formulas.2}}":["value",[["measure-megabytes"]],"Mi"]},"counts":{"\u007b{formulas.0}}":"role ''worker'', replicas","\u007b{formulas.1}}":"role ''worker'', env TORCHX_MAX_NODES"},"data":true}'
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/enable_caching: 'true'
    timeout: '{{=sprig.regexFind(''invalid [^"]*[.] '',inputs.parameters._1+inputs.parameters._2+inputs.parameters._3+inputs.parameters._4+inputs.parameters._5+inputs.parameters._6+inputs.parameters._7)}}'
  - name: echo-echo
    container:
      args:
      - echo
      - '{{$.inputs.parameters[''in_all_reduce_name'']}} has finished'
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
      - echo-echo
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
      - in_all_reduce_name={{inputs.parameters.all-reduce-name}}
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
        value: busybox:1.36
      - name: KFP_V2_RUNTIME_INFO
        value: '{"inputParameters": {"in_all_reduce_name": {"type": "STRING"}}, "inputArtifacts": {}, "outputParameters": {}, "outputArtifacts": {}}'
      envFrom:
      - configMapRef:
          name: metadata-grpc-configmap
          optional: true
      image: busybox:1.36
      resources:
        limits:
          cpu: '1'
          memory: 1Gi
        requests:
          cpu: '1'
          memory: 1Gi
      volumeMounts:
      - mountPath: /kfp-launcher
        name: kfp-launcher
    inputs:
      parameters:
      - name: all-reduce-name
      - name: pipeline-name
      - name: pipeline-root
      - name: title
      artifacts:
      - name: ui-metadata
        path: /kfp-resources/ui-metadata.json
        raw:
          data: '{"outputs": [{"type": "markdown", "storage": "inline", "source": "# {{=sprig.regexReplaceAll(''^.|.$'', toJson(inputs.parameters[''title'']), '''')}}\nIt has finished."}]}'
    outputs:
      artifacts:
      - name: mlpipeline-ui-metadata
        path: /kfp-resources/ui-metadata.json
    metadata:
      annotations:
        pipelines.kubeflow.org/v2_component: 'true'
        pipelines.kubeflow.org/component_ref: '{"digest": "4f0355aa45cbb579386cd454fa4f06b644c13ac0ccd517903f101f16c63811e8"}'
        pipelines.kubeflow.org/arguments.parameters: '{"in_all_reduce_name": "{{inputs.parameters.all-reduce-name}}"}'
      labels:
        torchx.pytorch.org/app-name: echo
        app.kubernetes.io/name: echo
        app.kubernetes.io/managed-by: torchx.pytorch.org
        torchx.pytorch.org/role-name: echo
        torchx.pytorch.org/role-index: '0'
        torchx.pytorch.org/replica-id: '0'
        app.kubernetes.io/instance: echo-echo-c4e0a90e-{{workflow.uid}}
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
            return (shards + 3) // 4, 1024 + 16 * shards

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
      - '{{$.outputs.parameters[''nodes''].output_file}}'
      - '{{$.outputs.parameters[''megabytes''].output_file}}'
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
        value: '{"inputParameters": {"shards": {"type": "INT"}}, "inputArtifacts": {}, "outputParameters": {"megabytes": {"type": "INT", "path": "/tmp/outputs/megabytes/data"}, "nodes": {"type": "INT", "path": "/tmp/outputs/nodes/data"}}, "outputArtifacts": {}}'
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
      - name: measure-megabytes
        valueFrom:
          path: /tmp/outputs/megabytes/data
      - name: measure-nodes
        valueFrom:
          path: /tmp/outputs/nodes/data
      artifacts:
      - name: measure-megabytes
        path: /tmp/outputs/megabytes/data
      - name: measure-nodes
        path: /tmp/outputs/nodes/data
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
  - name: torchx-ddp
    inputs:
      parameters:
      - name: pipeline-name
      - name: pipeline-root
      - name: queue
      - name: shards
      - name: title
    dag:
      tasks:
      - name: all-reduce
        template: all-reduce
        dependencies:
        - measure
        arguments:
          parameters:
          - name: queue
            value: '{{inputs.parameters.queue}}'
          - name: title
            value: '{{inputs.parameters.title}}'
          - name: '_1'
            value: '{{=map(map([sprig.trim(tasks[''measure''].outputs.parameters[''measure-nodes''])],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?)$'',#)&&sprig.ceil(asFloat(#))==asFloat(#)?asFloat(#):-1]}),{#[1]>=0&&#[1]<=2147483647?toJson(asInt(#[1])):''-1 # invalid spec.minAvailable (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a whole number such as 2. ''})[0]}}'
          - name: '_2'
            value: '{{=map(map([sprig.trim(tasks[''measure''].outputs.parameters[''measure-nodes''])],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?)$'',#)&&sprig.ceil(asFloat(#))==asFloat(#)?asFloat(#):-1]}),{#[1]>=0&&#[1]<=2147483647?toJson(asInt(#[1])):''-1 # invalid spec.tasks.0.minAvailable (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a whole number such as 2. ''})[0]}}'
          - name: '_3'
            value: '{{=map(map([sprig.trim(tasks[''measure''].outputs.parameters[''measure-nodes''])],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?)$'',#)&&sprig.ceil(asFloat(#))==asFloat(#)?asFloat(#):-1]}),{#[1]>=0&&#[1]<=2147483647?toJson(asInt(#[1])):''-1 # invalid spec.tasks.0.replicas (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a whole number such as 2. ''})[0]}}'
          - name: '_4'
            value: '{{=map(map([sprig.trim(tasks[''measure''].outputs.parameters[''measure-nodes''])],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?)$'',#)&&sprig.ceil(asFloat(#))==asFloat(#)?asFloat(#):-1]}),{#[1]>0&&#[1]<=2147483647?toJson(asInt(#[1])):''-1 # invalid role worker, replicas (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a whole number such as 2. ''})[0]}}'
          - name: '_5'
            value: '{{=map(map(map(map(map(map(map([sprig.trim(tasks[''measure''].outputs.parameters[''measure-nodes''])],{sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*(|m))$'',#)?sprig.mulf(sprig.regexFind(''.*[0-9]'',#),# endsWith ''m''?0.001:1.0):-1.0}),{[#,10.0**len(sprig.regexReplaceAll(''^[^.]*[.]?'',toJson(#),''''))]}),{#[0]>=0.0&&#[0]<9.223372036854776e+18?[sprig.mulf(#[0],#[1]),#[1],false]:[0.0,0.0,false]}),{[map([[#[0],#[1]]],{sprig.ceil(#[0]/#[1]-(#[0]<9007199254740992.0?0.0:sprig.minf(#[0]/#[1]*2e-15,0.4)))})[0],1.0,#[2]]}),{#[0]/#[1]>=0.0?map([[#[0],#[1]]],{sprig.ceil(#[0]/#[1]-(#[0]<9007199254740992.0?0.0:sprig.minf(#[0]/#[1]*2e-15,0.4)))})[0]:-1.0}),{#>=1.0&&#<=2147483647.0?#:-1.0}),{#>=0?toJson(asInt(#)):''-1 # invalid role worker, env TORCHX_MAX_NODES: its formula has a bad operand, divides by zero or is out of range. ''})[0]}}'
          - name: '_6'
            value: '{{=map(map([sprig.trim(tasks[''measure''].outputs.parameters[''measure-megabytes''])],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'',#)?sprig.ceil(sprig.mulf(sprig.regexFind(''.*[0-9]'',#),# matches ''[A-z]$''?(# matches ''[iI]''?1024:1e3)**asInt(sprig.trunc(1,sprig.regexFind(''(?i).[_''+sprig.regexFind(''[A-z]*$'',#)+'']'',''1k2m3g4t5p6e0_''))):1048576.0)):-1]}),{#[1]>0&&#[1]<2**63?(asInt(#[1])%1048576==0?toJson(#[1]/1048576)+''Mi'':toJson(asInt(#[1]))):''-1 # invalid spec.tasks.0.template.spec.containers.0.resources.limits.memory (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a size such as 512Mi or 4Gi. ''})[0]}}'
          - name: '_7'
            value: '{{=map(map([sprig.trim(tasks[''measure''].outputs.parameters[''measure-megabytes''])],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'',#)?sprig.ceil(sprig.mulf(sprig.regexFind(''.*[0-9]'',#),# matches ''[A-z]$''?(# matches ''[iI]''?1024:1e3)**asInt(sprig.trunc(1,sprig.regexFind(''(?i).[_''+sprig.regexFind(''[A-z]*$'',#)+'']'',''1k2m3g4t5p6e0_''))):1048576.0)):-1]}),{#[1]>=0&&#[1]<2**63?(asInt(#[1])%1048576==0?toJson(#[1]/1048576)+''Mi'':toJson(asInt(#[1]))):''-1 # invalid spec.tasks.0.template.spec.containers.0.resources.requests.memory (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a size such as 512Mi or 4Gi. ''})[0]}}'
      - name: echo-echo
        template: echo-echo
        dependencies:
        - all-reduce
        arguments:
          parameters:
          - name: all-reduce-name
            value: '{{tasks.all-reduce.outputs.parameters.all-reduce-name}}'
          - name: pipeline-name
            value: '{{inputs.parameters.pipeline-name}}'
          - name: pipeline-root
            value: '{{inputs.parameters.pipeline-root}}'
          - name: title
            value: '{{inputs.parameters.title}}'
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
    retryStrategy:
      limit: 0
      retryPolicy: OnTransientError
  arguments:
    parameters:
    - name: shards
      value: '8'
    - name: title
      value: trial
    - name: queue
      value: default
    - name: pipeline-root
      value: ''
    - name: pipeline-name
      value: pipeline/torchx-ddp
  serviceAccountName: pipeline-runner
