# PIPELINE DEFINITION
# Name: runtime-resource-request
# Inputs:
#    rows: int [Default: 131072.0]
components:
  comp-measure:
    executorLabel: exec-measure
    inputDefinitions:
      parameters:
        rows:
          parameterType: NUMBER_INTEGER
    outputDefinitions:
      parameters:
        cpu:
          parameterType: STRING
        memory:
          parameterType: STRING
  comp-train:
    executorLabel: exec-train
    inputDefinitions:
      parameters:
        rows:
          parameterType: NUMBER_INTEGER
deploymentSpec:
  executors:
    exec-measure:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - measure
        command:
        - sh
        - -c
        - "\nif ! [ -x \"$(command -v pip)\" ]; then\n    python3 -m ensurepip ||\
          \ python3 -m ensurepip --user || apt-get install python3-pip\nfi\n\nPIP_DISABLE_PIP_VERSION_CHECK=1\
          \ python3 -m pip install --quiet --no-warn-script-location 'kfp==2.18.2'\
          \ '--no-deps' 'typing-extensions>=3.7.4,<5; python_version<\"3.9\"' && \"\
          $0\" \"$@\"\n"
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef measure(rows: int) -> NamedTuple(\"Sizes\", [(\"cpu\", str),\
          \ (\"memory\", str)]):\n    mebibytes = 256 + rows * 2048 // 2**20  # Two\
          \ KiB a row, and room for Python itself.\n    return (\"2\" if rows > 1_000_000\
          \ else \"500m\"), f\"{mebibytes}Mi\"\n\n"
        image: python:3.12-slim
    exec-train:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - train
        command:
        - sh
        - -c
        - "\nif ! [ -x \"$(command -v pip)\" ]; then\n    python3 -m ensurepip ||\
          \ python3 -m ensurepip --user || apt-get install python3-pip\nfi\n\nPIP_DISABLE_PIP_VERSION_CHECK=1\
          \ python3 -m pip install --quiet --no-warn-script-location 'kfp==2.18.2'\
          \ '--no-deps' 'typing-extensions>=3.7.4,<5; python_version<\"3.9\"' && \"\
          $0\" \"$@\"\n"
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef train(rows: int):\n    print(f\"training on {rows} rows\")\n\n"
        image: python:3.12-slim
        resources:
          resourceCpuLimit: '{{$.inputs.parameters[''resources--cpu_limit'']}}'
          resourceCpuRequest: '{{$.inputs.parameters[''resources--cpu_request'']}}'
          resourceMemoryLimit: '{{$.inputs.parameters[''resources--memory_limit'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''resources--memory_request'']}}'
pipelineInfo:
  name: runtime-resource-request
root:
  dag:
    tasks:
      measure:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-measure
        inputs:
          parameters:
            rows:
              componentInputParameter: rows
        taskInfo:
          name: measure
      train:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-train
        dependentTasks:
        - measure
        inputs:
          parameters:
            resources--cpu_limit:
              taskOutputParameter:
                outputParameterKey: cpu
                producerTask: measure
            resources--cpu_request:
              taskOutputParameter:
                outputParameterKey: cpu
                producerTask: measure
            resources--memory_limit:
              taskOutputParameter:
                outputParameterKey: memory
                producerTask: measure
            resources--memory_request:
              taskOutputParameter:
                outputParameterKey: memory
                producerTask: measure
            rows:
              componentInputParameter: rows
        taskInfo:
          name: train
  inputDefinitions:
    parameters:
      rows:
        defaultValue: 131072.0
        isOptional: true
        parameterType: NUMBER_INTEGER
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
