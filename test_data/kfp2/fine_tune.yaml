# PIPELINE DEFINITION
# Name: fine-tune
# Inputs:
#    model: str [Default: '8b']
components:
  comp-fine-tune:
    executorLabel: exec-fine-tune
    inputDefinitions:
      parameters:
        model:
          parameterType: STRING
        processes:
          parameterType: NUMBER_INTEGER
    outputDefinitions:
      parameters:
        Output:
          parameterType: STRING
  comp-publish:
    executorLabel: exec-publish
    inputDefinitions:
      parameters:
        name:
          parameterType: STRING
  comp-sizes-for-fine-tune:
    executorLabel: exec-sizes-for-fine-tune
    inputDefinitions:
      parameters:
        mark:
          parameterType: STRING
        model:
          parameterType: STRING
    outputDefinitions:
      parameters:
        node_selector:
          parameterType: STRUCT
deploymentSpec:
  executors:
    exec-fine-tune:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - fine_tune
        command:
        - sh
        - -c
        - "\nif ! [ -x \"$(command -v pip)\" ]; then\n    python3 -m ensurepip ||
          python3 -m ensurepip --user || apt-get install python3-pip\nfi\n\nPIP_DISABLE_PIP_VERSION_CHECK=1
          python3 -m pip install --quiet --no-warn-script-location 'kfp==KFP_VERSION' '--no-deps'
          'typing-extensions>=3.7.4,<5; python_version<\"3.9\"' && \"$0\" \"$@\"\n"
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import
          *\n\ndef fine_tune(model: str, processes: int) -> str:\n    print(f\"tuning
          the {model} model in {processes} processes\")\n    return f\"{model}-tuned\"\n\n"
        env:
        - name: KFP_RESOURCES_MARK
          value: '{"arguments":{"processes":[["when",["is",["value",[["model"]],""],["value",["70b"],""]],["value",["8"],""],["value",["1"],""]],"integer"]},"given":{"arguments":{"processes":[["when",["is",["value",[["model"]],""],["value",["70b"],""]],["value",["8"],""],["value",["1"],""]],"integer"]},"gpu_type":["lookup",["value",[["model"]],""],null,["value",["8b"],""],["value",["l4"],""],["value",["70b"],""],["value",["h100"],""]],"gpu_types":[["l4",[{"nvidia.com/gpu.product":"l4"},[]]],["h100",[{"nvidia.com/gpu.product":"h100"},[]]]],"limits":{"nvidia.com/gpu":["when",["is",["value",[["model"]],""],["value",["70b"],""]],["value",["8"],""],["value",["1"],""]]},"sizes":{"memory":["*",["when",["is",["value",[["model"]],""],["value",["70b"],""]],["value",["8"],""],["value",["1"],""]],["value",["32Gi"],""]]}},"gpu_type":["lookup",["value",[["model"]],""],null,["value",["8b"],""],["value",["l4"],""],["value",["70b"],""],["value",["h100"],""]],"limits":{"nvidia.com/gpu":["when",["is",["value",[["model"]],""],["value",["70b"],""]],["value",["8"],""],["value",["1"],""]]},"operands":{"model":{"componentInputParameter":"model"}},"sizes":{"memory":["*",["when",["is",["value",[["model"]],""],["value",["70b"],""]],["value",["8"],""],["value",["1"],""]],["value",["32Gi"],""]]}}'
        image: python:3.12-slim
        resources:
          accelerator:
            resourceCount: '{{$.inputs.parameters[''resources--accelerator_count'']}}'
            resourceType: nvidia.com/gpu
            type: nvidia.com/gpu
          resourceMemoryLimit: '{{$.inputs.parameters[''resources--memory_limit'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''resources--memory_limit'']}}'
    exec-publish:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - publish
        command:
        - sh
        - -c
        - "\nif ! [ -x \"$(command -v pip)\" ]; then\n    python3 -m ensurepip ||
          python3 -m ensurepip --user || apt-get install python3-pip\nfi\n\nPIP_DISABLE_PIP_VERSION_CHECK=1
          python3 -m pip install --quiet --no-warn-script-location 'kfp==KFP_VERSION' '--no-deps'
          'typing-extensions>=3.7.4,<5; python_version<\"3.9\"' && \"$0\" \"$@\"\n"
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import
          *\n\ndef publish(name: str):\n    print(f\"publishing {name}\")\n\n"
        image: python:3.12-slim
    exec-sizes-for-fine-tune:
      container:
        args:
        - '{{$}}'
        command:
        - python3
        - -c
        - "# Needs Python alone, so it can run wherever kfp.dsl.executor_main can.\nimport
          base64, bz2, sys, types\nif sys.version_info < (3, 10): sys.exit(\"The launcher
          needs Python 3.10 or later\")\nparts = bz2.decompress(base64.b64decode(sys.argv.pop(1))).decode().split(\"\\0\")\nfor
          name, source in zip(parts[::2], parts[1::2]):\n    module = sys.modules[name]
          = types.ModuleType(name)\n    exec(compile(\"from __future__ import annotations\"
          + source, name, \"exec\"), vars(module))\nsys.exit(module.main())\n"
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
  name: fine-tune
root:
  dag:
    tasks:
      fine-tune:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-fine-tune
        dependentTasks:
        - sizes-for-fine-tune
        inputs:
          parameters:
            model:
              componentInputParameter: model
            processes:
              componentInputParameter: model
              parameterExpressionSelector: '// mark:argument_processes

                double(((string_value.matches(''^[\\s\\v\\x85\\pZ]*\\Q'' + ''70b''
                + ''\\E[\\s\\v\\x85\\pZ]*$'') ? (''8'') : ''1'')))'
            resources--accelerator_count:
              componentInputParameter: model
              parameterExpressionSelector: '// mark:accelerator_count

                ((string_value.matches(''^[\\s\\v\\x85\\pZ]*\\Q'' + ''70b'' + ''\\E[\\s\\v\\x85\\pZ]*$'')
                ? (''8'') : ''1''))'
            resources--memory_limit:
              componentInputParameter: model
              parameterExpressionSelector: '// mark:memory_limit

                [''step \''fine-tune\'', memory limit: when(model == 70b, 8, 1) *
                32Gi with model=\'''' + string_value + ''\''''].map(why, [34359738368.0
                * (string_value.matches(''^[\\s\\v\\x85\\pZ]*\\Q'' + ''70b'' + ''\\E[\\s\\v\\x85\\pZ]*$'')
                ? (8.0) : 1.0)].map(x, x > 9007199254740991.0 ? {}[why + '' is too
                large''] : x <= 1048575.0 ? {}[why + '' is below 1Mi''] : int(x) +
                (double(int(x)) < x ? 1 : 0)).map(n, ([[1099511627776, ''Ti''], [1073741824,
                ''Gi''], [1048576, ''Mi''], [1000000000, ''G''], [1000000, ''M''],
                [1024, ''Ki''], [1000, ''k'']].map(u, n > 0 && n % u[0] == 0, string(n
                / u[0]) + u[1]) + [string(n)])[0])[0])[0]'
            resources--node_selector:
              taskOutputParameter:
                outputParameterKey: node_selector
                producerTask: sizes-for-fine-tune
        taskInfo:
          name: fine-tune
      publish:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-publish
        dependentTasks:
        - fine-tune
        inputs:
          parameters:
            name:
              taskOutputParameter:
                outputParameterKey: Output
                producerTask: fine-tune
        taskInfo:
          name: publish
      sizes-for-fine-tune:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-sizes-for-fine-tune
        inputs:
          parameters:
            mark:
              runtimeValue:
                constant: '{"arguments":{"processes":[["when",["is",["value",[["model"]],""],["value",["70b"],""]],["value",["8"],""],["value",["1"],""]],"integer"]},"gpu_type":["lookup",["value",[["model"]],""],null,["value",["8b"],""],["value",["l4"],""],["value",["70b"],""],["value",["h100"],""]],"gpu_types":[["l4",[{"nvidia.com/gpu.product":"l4"},[]]],["h100",[{"nvidia.com/gpu.product":"h100"},[]]]],"keys":["accelerator_type","gpu_type"],"limits":{"nvidia.com/gpu":["when",["is",["value",[["model"]],""],["value",["70b"],""]],["value",["8"],""],["value",["1"],""]]},"sizes":{"memory":["*",["when",["is",["value",[["model"]],""],["value",["70b"],""]],["value",["8"],""],["value",["1"],""]],["value",["32Gi"],""]]},"step":"fine-tune"}'
            model:
              componentInputParameter: model
        taskInfo:
          name: sizes-for-fine-tune
  inputDefinitions:
    parameters:
      model:
        defaultValue: 8b
        isOptional: true
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-KFP_VERSION
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-fine-tune:
          nodeSelector:
            nodeSelectorJson:
              taskOutputParameter:
                outputParameterKey: node_selector
                producerTask: sizes-for-fine-tune
