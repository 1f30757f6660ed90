# PIPELINE DEFINITION
# Name: fine-tune
# Inputs:
#    model: str [Default: '8b']
components:
  comp-around-fine-tune:
    dag:
      outputs:
        parameters:
          Output:
            valueFromParameter:
              outputParameterKey: Output
              producerSubtask: fine-tune
      tasks:
        fine-tune:
          cachingOptions:
            enableCache: true
          componentRef:
            name: comp-fine-tune
          inputs:
            parameters:
              model:
                componentInputParameter: pipelinechannel--model
              processes:
                componentInputParameter: pipelinechannel--model
                parameterExpressionSelector: '// mark:argument_processes

                  double(((string_value.matches(''^[\\s\\v\\x85\\pZ]*\\Q'' + ''70b''
                  + ''\\E[\\s\\v\\x85\\pZ]*$'') ? (''8'') : ''1'')))'
              resources--accelerator_count:
                componentInputParameter: pipelinechannel--model
                parameterExpressionSelector: '// mark:accelerator_count

                  ((string_value.matches(''^[\\s\\v\\x85\\pZ]*\\Q'' + ''70b'' + ''\\E[\\s\\v\\x85\\pZ]*$'')
                  ? (''8'') : ''1''))'
              resources--memory_limit:
                componentInputParameter: pipelinechannel--model
                parameterExpressionSelector: '// mark:memory_limit

                  [''step \''fine-tune\'', memory limit: when(model == 70b, 8, 1)
                  * 32Gi with model=\'''' + string_value + ''\''''].map(why, [34359738368.0
                  * (string_value.matches(''^[\\s\\v\\x85\\pZ]*\\Q'' + ''70b'' + ''\\E[\\s\\v\\x85\\pZ]*$'')
                  ? (8.0) : 1.0)].map(x, x > 9007199254740991.0 ? {}[why + '' is too
                  large''] : x <= 1048575.0 ? {}[why + '' is below 1Mi''] : int(x)
                  + (double(int(x)) < x ? 1 : 0)).map(n, ([[1099511627776, ''Ti''],
                  [1073741824, ''Gi''], [1048576, ''Mi''], [1000000000, ''G''], [1000000,
                  ''M''], [1024, ''Ki''], [1000, ''k'']].map(u, n > 0 && n % u[0]
                  == 0, string(n / u[0]) + u[1]) + [string(n)])[0])[0])[0]'
              resources--node_selector:
                componentInputParameter: resources--node_selector
          taskInfo:
            name: fine-tune
    inputDefinitions:
      parameters:
        pipelinechannel--model:
          parameterType: STRING
        resources--node_selector:
          parameterType: STRUCT
    outputDefinitions:
      parameters:
        Output:
          parameterType: STRING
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
pipelineInfo:
  name: fine-tune
root:
  dag:
    tasks:
      fine-tune:
        componentRef:
          name: comp-around-fine-tune
        inputs:
          parameters:
            pipelinechannel--model:
              componentInputParameter: model
            resources--node_selector:
              componentInputParameter: model
              parameterExpressionSelector: '// mark:node_selector

                parseJson(''{'' + {'''': '''', ''l4'': ''"nvidia.com/gpu.product":
                "l4"'', ''h100'': ''"nvidia.com/gpu.product": "h100"''}[[''step \''fine-tune\'',
                gpu_type: lookup(model, {8b: l4, 70b: h100}) with model=\'''' + string_value
                + ''\''''].map(why, [[''8b'', ''70b''].filter(k, string_value.matches(''^[\\s\\v\\x85\\pZ]*\\Q''
                + k + ''\\E[\\s\\v\\x85\\pZ]*$''))].map(k, size(k) == 0 ? ({}[why
                + '' is not in the table. Use one of 8b, 70b'']) : {''8b'': ''l4'',
                ''70b'': ''h100''}[k[0]])[0]).map(text, text in ['''', ''l4'', ''h100'']
                ? text : {}[''step \''fine-tune\'', gpu_type: \'''' + text + ''\''
                is not one of the policy\''s GPU types. Use one of l4, h100.''])[0]]
                + ''}'')'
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
              componentInputParameter: resources--node_selector
