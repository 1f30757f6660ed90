# PIPELINE DEFINITION
# Name: shards
components:
  comp-for-loop-1:
    dag:
      tasks:
        process:
          cachingOptions:
            enableCache: true
          componentRef:
            name: comp-process
          dependentTasks:
          - sizes-for-process
          inputs:
            parameters:
              resources--cpu_limit:
                taskOutputParameter:
                  outputParameterKey: cpu_limit
                  producerTask: sizes-for-process
              resources--cpu_request:
                taskOutputParameter:
                  outputParameterKey: cpu_request
                  producerTask: sizes-for-process
              resources--memory_limit:
                taskOutputParameter:
                  outputParameterKey: memory_limit
                  producerTask: sizes-for-process
              resources--memory_request:
                taskOutputParameter:
                  outputParameterKey: memory_request
                  producerTask: sizes-for-process
              shard:
                componentInputParameter: pipelinechannel--list-shards-Output-loop-item
                parameterExpressionSelector: parseJson(string_value)["id"]
          taskInfo:
            name: process
        sizes-for-process:
          cachingOptions:
            enableCache: true
          componentRef:
            name: comp-sizes-for-process
          inputs:
            parameters:
              cpu:
                componentInputParameter: pipelinechannel--list-shards-Output-loop-item
                parameterExpressionSelector: parseJson(string_value)["cpu"]
              mebibytes:
                componentInputParameter: pipelinechannel--list-shards-Output-loop-item
                parameterExpressionSelector: parseJson(string_value)["mebibytes"]
              order:
                runtimeValue:
                  constant: '{"step": "process", "sizes": {"cpu_request": ["value",
                    [["cpu"]], ""], "cpu_limit": ["value", [["cpu"]], ""], "memory_request":
                    ["value", [["mebibytes"], "Mi"], ""], "memory_limit": ["value",
                    [["mebibytes"], "Mi"], ""]}}'
          taskInfo:
            name: sizes-for-process
    inputDefinitions:
      parameters:
        pipelinechannel--list-shards-Output:
          parameterType: LIST
        pipelinechannel--list-shards-Output-loop-item:
          parameterType: STRING
  comp-list-shards:
    executorLabel: exec-list-shards
    outputDefinitions:
      parameters:
        Output:
          parameterType: LIST
  comp-process:
    executorLabel: exec-process
    inputDefinitions:
      parameters:
        shard:
          parameterType: STRING
  comp-sizes-for-process:
    executorLabel: exec-sizes-for-process
    inputDefinitions:
      parameters:
        cpu:
          parameterType: STRING
        mebibytes:
          parameterType: STRING
        order:
          parameterType: STRING
    outputDefinitions:
      parameters:
        cpu_limit:
          parameterType: STRING
        cpu_request:
          parameterType: STRING
        memory_limit:
          parameterType: STRING
        memory_request:
          parameterType: STRING
deploymentSpec:
  executors:
    exec-list-shards:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - list_shards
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
          \ *\n\ndef list_shards() -> list:\n    return [\n        {\"id\": \"small\"\
          , \"cpu\": \"250m\", \"mebibytes\": 128},\n        {\"id\": \"large\", \"\
          cpu\": 1, \"mebibytes\": 1024},\n    ]\n\n"
        image: python:3.12-slim
    exec-process:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - process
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
          \ *\n\ndef process(shard: str):\n    print(f\"processing {shard}\")\n\n"
        image: python:3.12-slim
        resources:
          resourceCpuLimit: '{{$.inputs.parameters[''resources--cpu_limit'']}}'
          resourceCpuRequest: '{{$.inputs.parameters[''resources--cpu_request'']}}'
          resourceMemoryLimit: '{{$.inputs.parameters[''resources--memory_limit'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''resources--memory_request'']}}'
    exec-sizes-for-process:
      container:
        args:
        - '{{$}}'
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
        resources:
          cpuLimit: 0.5
          cpuRequest: 0.05
          memoryLimit: 0.268435456
          memoryRequest: 0.134217728
          resourceCpuLimit: 500m
          resourceCpuRequest: 50m
          resourceMemoryLimit: 256Mi
          resourceMemoryRequest: 128Mi
pipelineInfo:
  name: shards
root:
  dag:
    tasks:
      for-loop-1:
        componentRef:
          name: comp-for-loop-1
        dependentTasks:
        - list-shards
        inputs:
          parameters:
            pipelinechannel--list-shards-Output:
              taskOutputParameter:
                outputParameterKey: Output
                producerTask: list-shards
        parameterIterator:
          itemInput: pipelinechannel--list-shards-Output-loop-item
          items:
            inputParameter: pipelinechannel--list-shards-Output
        taskInfo:
          name: for-loop-1
      list-shards:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-list-shards
        taskInfo:
          name: list-shards
schemaVersion: 2.1.0
sdkVersion: kfp-KFP_VERSION
