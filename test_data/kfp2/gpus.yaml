# PIPELINE DEFINITION
# Name: gpus
# Inputs:
#    archive_gibibytes: float [Default: 1.5]
#    gpus: int [Default: 2.0]
#    vendor: str [Default: 'nvidia']
components:
  comp-archive:
    executorLabel: exec-archive
    inputDefinitions:
      parameters:
        status:
          isOptional: true
          parameterType: TASK_FINAL_STATUS
  comp-around-archive:
    dag:
      tasks:
        archive:
          componentRef:
            name: comp-archive
          dependentTasks:
          - sizes-for-archive
          inputs:
            parameters:
              resources--memory_limit:
                taskOutputParameter:
                  outputParameterKey: memory_limit
                  producerTask: sizes-for-archive
              resources--memory_request:
                taskOutputParameter:
                  outputParameterKey: memory_request
                  producerTask: sizes-for-archive
              status:
                componentInputParameter: status
          taskInfo:
            name: archive
        sizes-for-archive:
          cachingOptions: {}
          componentRef:
            name: comp-sizes-for-archive
          inputs:
            parameters:
              archive_gibibytes:
                componentInputParameter: pipelinechannel--archive_gibibytes
              order:
                runtimeValue:
                  constant: '{"step": "archive", "sizes": {"memory_request": ["value",
                    [["archive_gibibytes"], "Gi"], ""], "memory_limit": ["value",
                    [["archive_gibibytes"], "Gi"], ""]}}'
          taskInfo:
            name: sizes-for-archive
    inputDefinitions:
      parameters:
        pipelinechannel--archive_gibibytes:
          parameterType: NUMBER_DOUBLE
        status:
          isOptional: true
          parameterType: TASK_FINAL_STATUS
  comp-condition-3:
    dag:
      tasks:
        sizes-for-train:
          cachingOptions:
            enableCache: true
          componentRef:
            name: comp-sizes-for-train
          inputs:
            parameters:
              gpus:
                componentInputParameter: pipelinechannel--gpus
              order:
                runtimeValue:
                  constant: '{"step": "train", "sizes": {"memory_request": ["*", ["value",
                    [["gpus"]], ""], ["value", ["16Gi"], ""]], "memory_limit": ["*",
                    ["value", [["gpus"]], ""], ["value", ["16Gi"], ""]], "accelerator_count":
                    ["value", [["gpus"]], ""], "gpu_vendor": ["value", [["vendor"]],
                    ""]}}'
              vendor:
                componentInputParameter: pipelinechannel--vendor
          taskInfo:
            name: sizes-for-train
        train:
          cachingOptions:
            enableCache: true
          componentRef:
            name: comp-train
          dependentTasks:
          - sizes-for-train
          inputs:
            parameters:
              gpus:
                componentInputParameter: pipelinechannel--gpus
              resources--accelerator_count:
                taskOutputParameter:
                  outputParameterKey: accelerator_count
                  producerTask: sizes-for-train
              resources--gpu_vendor:
                taskOutputParameter:
                  outputParameterKey: gpu_vendor
                  producerTask: sizes-for-train
              resources--memory_limit:
                taskOutputParameter:
                  outputParameterKey: memory_limit
                  producerTask: sizes-for-train
              resources--memory_request:
                taskOutputParameter:
                  outputParameterKey: memory_request
                  producerTask: sizes-for-train
          taskInfo:
            name: train
    inputDefinitions:
      parameters:
        pipelinechannel--gpus:
          parameterType: NUMBER_INTEGER
        pipelinechannel--vendor:
          parameterType: STRING
  comp-condition-4:
    dag:
      tasks:
        train-2:
          cachingOptions:
            enableCache: true
          componentRef:
            name: comp-train-2
          inputs:
            parameters:
              gpus:
                runtimeValue:
                  constant: 0.0
          taskInfo:
            name: train-2
    inputDefinitions:
      parameters:
        pipelinechannel--gpus:
          parameterType: NUMBER_INTEGER
  comp-condition-branches-2:
    dag:
      tasks:
        condition-3:
          componentRef:
            name: comp-condition-3
          inputs:
            parameters:
              pipelinechannel--gpus:
                componentInputParameter: pipelinechannel--gpus
              pipelinechannel--vendor:
                componentInputParameter: pipelinechannel--vendor
          taskInfo:
            name: condition-3
          triggerPolicy:
            condition: int(inputs.parameter_values['pipelinechannel--gpus']) > 0
        condition-4:
          componentRef:
            name: comp-condition-4
          inputs:
            parameters:
              pipelinechannel--gpus:
                componentInputParameter: pipelinechannel--gpus
          taskInfo:
            name: condition-4
          triggerPolicy:
            condition: '!(int(inputs.parameter_values[''pipelinechannel--gpus''])
              > 0)'
    inputDefinitions:
      parameters:
        pipelinechannel--gpus:
          parameterType: NUMBER_INTEGER
        pipelinechannel--vendor:
          parameterType: STRING
  comp-exit-handler-1:
    dag:
      tasks:
        condition-branches-2:
          componentRef:
            name: comp-condition-branches-2
          inputs:
            parameters:
              pipelinechannel--gpus:
                componentInputParameter: pipelinechannel--gpus
              pipelinechannel--vendor:
                componentInputParameter: pipelinechannel--vendor
          taskInfo:
            name: condition-branches-2
    inputDefinitions:
      parameters:
        pipelinechannel--gpus:
          parameterType: NUMBER_INTEGER
        pipelinechannel--vendor:
          parameterType: STRING
  comp-sizes-for-archive:
    executorLabel: exec-sizes-for-archive
    inputDefinitions:
      parameters:
        archive_gibibytes:
          parameterType: NUMBER_DOUBLE
        order:
          parameterType: STRING
    outputDefinitions:
      parameters:
        memory_limit:
          parameterType: STRING
        memory_request:
          parameterType: STRING
  comp-sizes-for-train:
    executorLabel: exec-sizes-for-train
    inputDefinitions:
      parameters:
        gpus:
          parameterType: NUMBER_INTEGER
        order:
          parameterType: STRING
        vendor:
          parameterType: STRING
    outputDefinitions:
      parameters:
        accelerator_count:
          parameterType: STRING
        gpu_vendor:
          parameterType: STRING
        memory_limit:
          parameterType: STRING
        memory_request:
          parameterType: STRING
  comp-train:
    executorLabel: exec-train
    inputDefinitions:
      parameters:
        gpus:
          parameterType: NUMBER_INTEGER
  comp-train-2:
    executorLabel: exec-train-2
    inputDefinitions:
      parameters:
        gpus:
          parameterType: NUMBER_INTEGER
deploymentSpec:
  executors:
    exec-archive:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - archive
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
          \ *\n\ndef archive(status: dsl.PipelineTaskFinalStatus):\n    print(f\"\
          archiving a run that ended as {status.state}\")\n\n"
        image: python:3.12-slim
        resources:
          resourceMemoryLimit: '{{$.inputs.parameters[''resources--memory_limit'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''resources--memory_request'']}}'
    exec-sizes-for-archive:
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
        env:
        - name: KFP_RESOURCES_INTERFACE
          value: sha256-f287b7c8b2a442ae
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
    exec-sizes-for-train:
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
        env:
        - name: KFP_RESOURCES_INTERFACE
          value: sha256-f25e46bfda589836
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
          \ *\n\ndef train(gpus: int):\n    print(f\"training on {gpus} GPUs\")\n\n"
        image: python:3.12-slim
        resources:
          accelerator:
            resourceCount: '{{$.inputs.parameters[''resources--accelerator_count'']}}'
            resourceType: '{{$.inputs.parameters[''resources--gpu_vendor'']}}'
          resourceMemoryLimit: '{{$.inputs.parameters[''resources--memory_limit'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''resources--memory_request'']}}'
    exec-train-2:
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
          \ *\n\ndef train(gpus: int):\n    print(f\"training on {gpus} GPUs\")\n\n"
        image: python:3.12-slim
        resources:
          cpuLimit: 4.0
          cpuRequest: 4.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuLimit: '4'
          resourceCpuRequest: '4'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
pipelineInfo:
  name: gpus
root:
  dag:
    tasks:
      archive:
        componentRef:
          name: comp-around-archive
        dependentTasks:
        - exit-handler-1
        inputs:
          parameters:
            pipelinechannel--archive_gibibytes:
              componentInputParameter: archive_gibibytes
            status:
              taskFinalStatus:
                producerTask: exit-handler-1
        taskInfo:
          name: archive
        triggerPolicy:
          strategy: ALL_UPSTREAM_TASKS_COMPLETED
      exit-handler-1:
        componentRef:
          name: comp-exit-handler-1
        inputs:
          parameters:
            pipelinechannel--gpus:
              componentInputParameter: gpus
            pipelinechannel--vendor:
              componentInputParameter: vendor
        taskInfo:
          name: exit-handler-1
  inputDefinitions:
    parameters:
      archive_gibibytes:
        defaultValue: 1.5
        isOptional: true
        parameterType: NUMBER_DOUBLE
      gpus:
        defaultValue: 2.0
        isOptional: true
        parameterType: NUMBER_INTEGER
      vendor:
        defaultValue: nvidia
        isOptional: true
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-KFP_VERSION
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-train:
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 2Gi
            volumeName: shm
