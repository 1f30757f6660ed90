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
  comp-condition-3:
    dag:
      tasks:
        train:
          cachingOptions:
            enableCache: true
          componentRef:
            name: comp-train
          inputs:
            parameters:
              gpus:
                componentInputParameter: pipelinechannel--gpus
              resources--accelerator_count:
                componentInputParameter: pipelinechannel--gpus
                parameterExpressionSelector: '// mark:accelerator_count

                  [''step \''train\'', gpu limit: \'''' + string_value + ''\''''].map(why,
                  [double(string_value)].map(x, x < 0.0 ? {}[why + '' is negative'']
                  : x > 9.223372036854775e+18 ? {}[why + '' is too large''] : double(int(x
                  + 0.5)) != x ? {}[why + '' is not whole''] : int(x) + (double(int(x))
                  < x ? 1 : 0)).map(n, string(n))[0])[0]'
              resources--gpu_vendor:
                componentInputParameter: pipelinechannel--vendor
                parameterExpressionSelector: '// mark:gpu_vendor

                  [((string_value.matches(''[^!-~]'') && string_value.matches(''^[\\s\\v\\x85\\pZ]*[-\\w./]{0,72}[\\s\\v\\x85\\pZ]*$'')
                  ? [[0,9,18,27,36,45,54,63].map(r, [0,1,2,3,4,5,6,7,8].map(i, r +
                  i < size(string_value) ? ([''a'',''b'',''c'',''d'',''e'',''f'',''g'',''h'',''i'',''j'',''k'',''l'',''m'',''n'',''o'',''p'',''q'',''r'',''s'',''t'',''u'',''v'',''w'',''x'',''y'',''z'',''A'',''B'',''C'',''D'',''E'',''F'',''G'',''H'',''I'',''J'',''K'',''L'',''M'',''N'',''O'',''P'',''Q'',''R'',''S'',''T'',''U'',''V'',''W'',''X'',''Y'',''Z'',''0'',''1'',''2'',''3'',''4'',''5'',''6'',''7'',''8'',''9'',''-'',''_'',''.'',''/''].filter(c,
                  string_value.contains(c) && string_value.matches(''^[^!-~]*[!-~]{''
                  + string(r + i) + ''}['' + c + '']'')) + [''''])[0] : '''')).map(c,
                  c[0]+c[1]+c[2]+c[3]+c[4]+c[5]+c[6]+c[7]+c[8])].map(c, c[0]+c[1]+c[2]+c[3]+c[4]+c[5]+c[6]+c[7])[0]
                  : string_value))].map(text, text.matches(''^((?i:amd))$'') ? ''amd.com/gpu''
                  : text.matches(''^((?i:nvidia))$'') ? ''nvidia.com/gpu'' : text.matches(''^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$'')
                  ? text : {}[''step \''train\'', gpu vendor: \'''' + text + ''\''
                  is not a GPU vendor. Write nvidia, amd or a full resource name such
                  as gpu.intel.com/i915.''])[0]'
              resources--memory_limit:
                componentInputParameter: pipelinechannel--gpus
                parameterExpressionSelector: '// mark:memory_limit

                  [''step \''train\'', memory limit: gpus * 16Gi with gpus=\'''' +
                  string_value + ''\''''].map(why, [double(string_value)].map(x, x
                  < 0.0 || x >= 9.223372036854776e+18 ? {}[why + '' has a value that
                  is negative or too large''] : x).map(v1, [17179869184.0 * v1].map(x,
                  x > 9007199254740991.0 ? {}[why + '' is too large''] : x <= 1048575.0
                  ? {}[why + '' is below 1Mi''] : int(x) + (double(int(x)) < x ? 1
                  : 0)).map(n, ([[1099511627776, ''Ti''], [1073741824, ''Gi''], [1048576,
                  ''Mi''], [1000000000, ''G''], [1000000, ''M''], [1024, ''Ki''],
                  [1000, ''k'']].map(u, n > 0 && n % u[0] == 0, string(n / u[0]) +
                  u[1]) + [string(n)])[0])[0])[0])[0]'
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
          *\n\ndef archive(status: dsl.PipelineTaskFinalStatus):\n    print(f\"archiving
          a run that ended as {status.state}\")\n\n"
        env:
        - name: KFP_RESOURCES_MARK
          value: '{"operands":{"archive_gibibytes":{"componentInputParameter":"archive_gibibytes"}},"sizes":{"memory":["value",[["archive_gibibytes"],"Gi"],""]}}'
        image: python:3.12-slim
        resources:
          resourceMemoryLimit: '{{$.inputs.parameters[''resources--memory_limit'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''resources--memory_limit'']}}'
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
          *\n\ndef train(gpus: int):\n    print(f\"training on {gpus} GPUs\")\n\n"
        env:
        - name: KFP_RESOURCES_MARK
          value: '{"limits":{"[\"vendor\"]":["gpus"]},"operands":{"gpus":{"componentInputParameter":"pipelinechannel--gpus"},"vendor":{"componentInputParameter":"pipelinechannel--vendor"}},"sizes":{"memory":["*",["value",[["gpus"]],""],["value",["16Gi"],""]]}}'
        image: python:3.12-slim
        resources:
          accelerator:
            resourceCount: '{{$.inputs.parameters[''resources--accelerator_count'']}}'
            resourceType: '{{$.inputs.parameters[''resources--gpu_vendor'']}}'
          resourceMemoryLimit: '{{$.inputs.parameters[''resources--memory_limit'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''resources--memory_limit'']}}'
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
          *\n\ndef train(gpus: int):\n    print(f\"training on {gpus} GPUs\")\n\n"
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
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-archive
        dependentTasks:
        - exit-handler-1
        inputs:
          parameters:
            resources--memory_limit:
              componentInputParameter: archive_gibibytes
              parameterExpressionSelector: '// mark:memory_limit

                [''step \''archive\'', memory limit: {archive_gibibytes}Gi with archive_gibibytes=\''''
                + string_value + ''\''''].map(why, [double(string_value)].map(x, x
                < 0.0 ? {}[why + '' is negative''] : x > 9.223372036854775e+18 / 1073741824.0
                ? {}[why + '' is too large''] : x <= 0.0 ? {}[why + '' is zero'']
                : int(x * 1073741824.0) + (double(int(x * 1073741824.0)) / 1073741824.0
                < x ? 1 : 0)).map(n, ([[1099511627776, ''Ti''], [1073741824, ''Gi''],
                [1048576, ''Mi''], [1000000000, ''G''], [1000000, ''M''], [1024, ''Ki''],
                [1000, ''k'']].map(u, n > 0 && n % u[0] == 0, string(n / u[0]) + u[1])
                + [string(n)])[0])[0])[0]'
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
