# PIPELINE DEFINITION
# Name: distributed-job
# Inputs:
#    gpus: int [Default: 1.0]
#    image: str [Default: 'example.com/trainer:1']
#    queue: str [Default: '']
#    shards: int [Default: 8.0]
components:
  comp-count-workers:
    executorLabel: exec-count-workers
    inputDefinitions:
      parameters:
        shards:
          parameterType: NUMBER_INTEGER
    outputDefinitions:
      parameters:
        Output:
          parameterType: NUMBER_INTEGER
  comp-report:
    executorLabel: exec-report
    inputDefinitions:
      parameters:
        name:
          parameterType: STRING
        state:
          parameterType: STRING
  comp-train:
    executorLabel: exec-train
    inputDefinitions:
      parameters:
        run:
          parameterType: STRING
        value_0:
          parameterType: STRING
        value_1:
          parameterType: NUMBER_INTEGER
        value_2:
          parameterType: STRING
        value_3:
          parameterType: NUMBER_INTEGER
    outputDefinitions:
      artifacts:
        mlpipeline_ui_metadata:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        name:
          parameterType: STRING
        state:
          parameterType: STRING
deploymentSpec:
  executors:
    exec-count-workers:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - count_workers
        command:
        - sh
        - -c
        - "\nif ! [ -x \"$(command -v pip)\" ]; then\n    python3 -m ensurepip ||\
          \ python3 -m ensurepip --user || apt-get install python3-pip\nfi\n\nPIP_DISABLE_PIP_VERSION_CHECK=1\
          \ python3 -m pip install --quiet --no-warn-script-location 'kfp==KFP_VERSION'\
          \ '--no-deps' 'typing-extensions>=3.7.4,<5; python_version<\"3.9\"' && \"\
          $0\" \"$@\"\n"
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef count_workers(shards: int) -> int:\n    return (shards + 3) //\
          \ 4\n\n"
        image: python:3.12-slim
    exec-report:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - report
        command:
        - sh
        - -c
        - "\nif ! [ -x \"$(command -v pip)\" ]; then\n    python3 -m ensurepip ||\
          \ python3 -m ensurepip --user || apt-get install python3-pip\nfi\n\nPIP_DISABLE_PIP_VERSION_CHECK=1\
          \ python3 -m pip install --quiet --no-warn-script-location 'kfp==KFP_VERSION'\
          \ '--no-deps' 'typing-extensions>=3.7.4,<5; python_version<\"3.9\"' && \"\
          $0\" \"$@\"\n"
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef report(name: str, state: str):\n    print(f\"{name} ended as\
          \ {state}\")\n\n"
        image: python:3.12-slim
    exec-train:
      container:
        args:
        - --backend
        - job
        - --job-outline
        - '{"labels":{},"annotations":{},"name":"train","roles":[{"name":"worker","replicas":1,"template":{"metadata":{"labels":{},"annotations":{}},"spec":{"containers":[{"name":"main","image":{"$slot":["image","role
          ''worker'', image",["value",[["image"]],""]]},"command":["torchrun","train.py"]}]}},"sizes":{"$mark":{"sizes":{"memory":["*",["value",[["gpus"]],""],["value",["16Gi"],""]],"nvidia.com/gpu":["gpus"]}},"role":"worker"}}],"retries":0,"queue":{"$slot":["class","queue",["value",[["queue"]],""]]},"elastic":{"min_replicas":1,"max_replicas":{"$slot":["bound","elastic,
          max_replicas",["value",[["count-workers.Output"]],""]]},"rdzv_backend":"c10d","max_restarts":20,"warmup":3,"window":20,"margin":0.05,"pending_grace":60.0,"retry_after":300.0,"nproc_per_node":null,"rdzv_endpoint":null,"rdzv_conf":{},"fixed_global_batch":false,"pattern":null}}'
        - --run
        - '{{$.inputs.parameters[''run'']}}'
        - --input-image
        - '{{$.inputs.parameters[''value_0'']}}'
        - --input-gpus
        - '{{$.inputs.parameters[''value_1'']}}'
        - --input-queue
        - '{{$.inputs.parameters[''value_2'']}}'
        - --input-count-workers.Output
        - '{{$.inputs.parameters[''value_3'']}}'
        - --output-name
        - '{{$.outputs.parameters[''name''].output_file}}'
        - --output-state
        - '{{$.outputs.parameters[''state''].output_file}}'
        - --output-ui-metadata
        - '{{$.outputs.artifacts[''mlpipeline_ui_metadata''].path}}'
        command:
        - python3
        - -c
        - "# Needs Python alone, so it can run wherever kfp.dsl.executor_main can.\n\
          import base64, bz2, sys, types\nif sys.version_info < (3, 10): sys.exit(\"\
          The launcher needs Python 3.10 or later\")\nparts = bz2.decompress(base64.b64decode(sys.argv.pop(1))).decode().split(\"\
          \\0\")\nfor name, source in zip(parts[::2], parts[1::2]):\n    module =\
          \ sys.modules[name] = types.ModuleType(name)\n    exec(compile(\"from __future__\
          \ import annotations\" + source, name, \"exec\"), vars(module))\nsys.exit(module.main())\n"
        - PACKED_CODE
        image: python:3.12-slim
pipelineInfo:
  name: distributed-job
root:
  dag:
    tasks:
      count-workers:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-count-workers
        inputs:
          parameters:
            shards:
              componentInputParameter: shards
        taskInfo:
          name: count-workers
      report:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-report
        dependentTasks:
        - train
        inputs:
          parameters:
            name:
              taskOutputParameter:
                outputParameterKey: name
                producerTask: train
            state:
              taskOutputParameter:
                outputParameterKey: state
                producerTask: train
        taskInfo:
          name: report
      train:
        cachingOptions: {}
        componentRef:
          name: comp-train
        dependentTasks:
        - count-workers
        inputs:
          parameters:
            run:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
            value_0:
              componentInputParameter: image
            value_1:
              componentInputParameter: gpus
            value_2:
              componentInputParameter: queue
            value_3:
              taskOutputParameter:
                outputParameterKey: Output
                producerTask: count-workers
        taskInfo:
          name: train
  inputDefinitions:
    parameters:
      gpus:
        defaultValue: 1.0
        isOptional: true
        parameterType: NUMBER_INTEGER
      image:
        defaultValue: example.com/trainer:1
        isOptional: true
        parameterType: STRING
      queue:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      shards:
        defaultValue: 8.0
        isOptional: true
        parameterType: NUMBER_INTEGER
schemaVersion: 2.1.0
sdkVersion: kfp-KFP_VERSION
