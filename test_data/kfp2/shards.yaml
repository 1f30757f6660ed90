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
          inputs:
            parameters:
              resources--cpu_limit:
                componentInputParameter: pipelinechannel--list-shards-Output-loop-item
                parameterExpressionSelector: '// mark:cpu_limit

                  [''step \''process\'', cpu limit: item[\''cpu\''] with item=\''''
                  + string_value + ''\''''].map(why, [({}[why + '' has no value for
                  item[\''cpu\'']''] || size([string(dyn(parseJson(string_value)[''cpu'']))])
                  > 0 ? string(dyn(parseJson(string_value)[''cpu''])) : string(0))].map(v1,
                  [(v1.matches(''m[^!-~]*$'') ? 0.001 : 1.0) * 1000.0].map(v2, [v1.matches(''^[\\s\\v\\x85\\pZ]*[+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*(|m)[\\s\\v\\x85\\pZ]*$'')
                  ? double([[0,9,18,27,36,45,54,63].map(r, [0,1,2,3,4,5,6,7,8].map(i,
                  r + i < size(v1) ? ([''0'',''1'',''2'',''3'',''4'',''5'',''6'',''7'',''8'',''9'',''.'',''-'',''e'',''E''].filter(c,
                  v1.contains(c) && v1.matches(''^[^!-~]*[!-~]{'' + string(r + i)
                  + ''}['' + c + (c > ''9'' ? ''].*[0-9]'' : '']''))) + [''''])[0]
                  : '''')).map(c, c[0]+c[1]+c[2]+c[3]+c[4]+c[5]+c[6]+c[7]+c[8])].map(c,
                  c[0]+c[1]+c[2]+c[3]+c[4]+c[5]+c[6]+c[7])[0]) : {}[why + '' is not
                  a number such as 2, 0.5 or 250m'']].map(x, [x > 9.223372036854775e+18
                  / v2 ? {}[why + '' is too large''] : x <= 0.0 ? {}[why + '' is zero'']
                  : int(x * v2) + (double(int(x * v2)) / v2 < x ? 1 : 0)].map(n, double(n)
                  / v2 == x && v1.matches(''^[0-9.]+m?$'') ? v1 : n % 1000 == 0 ?
                  string(n / 1000) : string(n) + ''m'')[0])[0])[0])[0])[0]'
              resources--memory_limit:
                componentInputParameter: pipelinechannel--list-shards-Output-loop-item
                parameterExpressionSelector: '// mark:memory_limit

                  [''step \''process\'', memory limit: {item[\''mebibytes\'']}Mi with
                  item=\'''' + string_value + ''\''''].map(why, [({}[why + '' has
                  no value for item[\''mebibytes\'']''] || size([string(dyn(parseJson(string_value)[''mebibytes'']))])
                  > 0 ? string(dyn(parseJson(string_value)[''mebibytes''])) : string(0))].map(v1,
                  [v1.matches(''^[\\s\\v\\x85\\pZ]*[+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\v\\x85\\pZ]*$'')
                  ? double([[0,9,18,27,36,45,54,63].map(r, [0,1,2,3,4,5,6,7,8].map(i,
                  r + i < size(v1) ? ([''0'',''1'',''2'',''3'',''4'',''5'',''6'',''7'',''8'',''9'',''.'',''-'',''e'',''E''].filter(c,
                  v1.contains(c) && v1.matches(''^[^!-~]*[!-~]{'' + string(r + i)
                  + ''}['' + c + (c > ''9'' ? ''].*[0-9]'' : '']''))) + [''''])[0]
                  : '''')).map(c, c[0]+c[1]+c[2]+c[3]+c[4]+c[5]+c[6]+c[7]+c[8])].map(c,
                  c[0]+c[1]+c[2]+c[3]+c[4]+c[5]+c[6]+c[7])[0]) : {}[why + '' is not
                  a size such as 512Mi or 4Gi'']].map(x, x < 0.0 ? {}[why + '' is
                  negative''] : x > 9.223372036854775e+18 / 1048576.0 ? {}[why + ''
                  is too large''] : x <= 0.0 ? {}[why + '' is zero''] : int(x * 1048576.0)
                  + (double(int(x * 1048576.0)) / 1048576.0 < x ? 1 : 0)).map(n, ([[1099511627776,
                  ''Ti''], [1073741824, ''Gi''], [1048576, ''Mi''], [1000000000, ''G''],
                  [1000000, ''M''], [1024, ''Ki''], [1000, ''k'']].map(u, n > 0 &&
                  n % u[0] == 0, string(n / u[0]) + u[1]) + [string(n)])[0])[0])[0])[0]'
              shard:
                componentInputParameter: pipelinechannel--list-shards-Output-loop-item
                parameterExpressionSelector: parseJson(string_value)["id"]
          taskInfo:
            name: process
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
          *\n\ndef list_shards() -> list:\n    return [\n        {\"id\": \"small\",
          \"cpu\": \"250m\", \"mebibytes\": 128},\n        {\"id\": \"large\", \"cpu\":
          1, \"mebibytes\": 1024},\n    ]\n\n"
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
          *\n\ndef process(shard: str):\n    print(f\"processing {shard}\")\n\n"
        env:
        - name: KFP_RESOURCES_MARK
          value: '{"operands":{"cpu":{"componentInputParameter":"pipelinechannel--list-shards-Output-loop-item","parameterExpressionSelector":"parseJson(string_value)[\"cpu\"]"},"mebibytes":{"componentInputParameter":"pipelinechannel--list-shards-Output-loop-item","parameterExpressionSelector":"parseJson(string_value)[\"mebibytes\"]"}},"sizes":{"cpu":["cpu"],"memory":["value",[["mebibytes"],"Mi"],""]}}'
        image: python:3.12-slim
        resources:
          resourceCpuLimit: '{{$.inputs.parameters[''resources--cpu_limit'']}}'
          resourceCpuRequest: '{{$.inputs.parameters[''resources--cpu_limit'']}}'
          resourceMemoryLimit: '{{$.inputs.parameters[''resources--memory_limit'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''resources--memory_limit'']}}'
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
