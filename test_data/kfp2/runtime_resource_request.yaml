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
          *\n\ndef measure(rows: int) -> NamedTuple(\"Sizes\", [(\"cpu\", str), (\"memory\",
          str)]):\n    mebibytes = 256 + rows * 2048 // 2**20  # Two KiB a row, and
          room for Python itself.\n    return (\"2\" if rows > 1_000_000 else \"500m\"),
          f\"{mebibytes}Mi\"\n\n"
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
          *\n\ndef train(rows: int):\n    print(f\"training on {rows} rows\")\n\n"
        env:
        - name: KFP_RESOURCES_MARK
          value: '{"operands":{"measure_cpu":{"taskOutputParameter":{"outputParameterKey":"cpu","producerTask":"measure"}},"measure_memory":{"taskOutputParameter":{"outputParameterKey":"memory","producerTask":"measure"}}},"sizes":{"cpu":["measure_cpu"],"memory":["measure_memory"]}}'
        image: python:3.12-slim
        resources:
          resourceCpuLimit: '{{$.inputs.parameters[''resources--cpu_limit'']}}'
          resourceCpuRequest: '{{$.inputs.parameters[''resources--cpu_limit'']}}'
          resourceMemoryLimit: '{{$.inputs.parameters[''resources--memory_limit'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''resources--memory_limit'']}}'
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
              parameterExpressionSelector: '// mark:cpu_limit

                [''step \''train\'', cpu limit: \'''' + string_value + ''\''''].map(why,
                [(string_value.matches(''m[^!-~]*$'') ? 0.001 : 1.0) * 1000.0].map(v1,
                [string_value.matches(''^[\\s\\v\\x85\\pZ]*[+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*(|m)[\\s\\v\\x85\\pZ]*$'')
                ? double([[0,9,18,27,36,45,54,63].map(r, [0,1,2,3,4,5,6,7,8].map(i,
                r + i < size(string_value) ? ([''0'',''1'',''2'',''3'',''4'',''5'',''6'',''7'',''8'',''9'',''.'',''-'',''e'',''E''].filter(c,
                string_value.contains(c) && string_value.matches(''^[^!-~]*[!-~]{''
                + string(r + i) + ''}['' + c + (c > ''9'' ? ''].*[0-9]'' : '']'')))
                + [''''])[0] : '''')).map(c, c[0]+c[1]+c[2]+c[3]+c[4]+c[5]+c[6]+c[7]+c[8])].map(c,
                c[0]+c[1]+c[2]+c[3]+c[4]+c[5]+c[6]+c[7])[0]) : {}[why + '' is not
                a number such as 2, 0.5 or 250m'']].map(x, [x > 9.223372036854775e+18
                / v1 ? {}[why + '' is too large''] : x <= 0.0 ? {}[why + '' is zero'']
                : int(x * v1) + (double(int(x * v1)) / v1 < x ? 1 : 0)].map(n, double(n)
                / v1 == x && string_value.matches(''^[0-9.]+m?$'') ? string_value
                : n % 1000 == 0 ? string(n / 1000) : string(n) + ''m'')[0])[0])[0])[0]'
              taskOutputParameter:
                outputParameterKey: cpu
                producerTask: measure
            resources--memory_limit:
              parameterExpressionSelector: '// mark:memory_limit

                [''step \''train\'', memory limit: \'''' + string_value + ''\''''].map(why,
                [((string_value.matches(''[iI]'') ? [1.0, 1024.0, 1048576.0, 1073741824.0,
                1099511627776.0, 1125899906842624.0, 1.152921504606847e+18] : [1.0,
                1e3, 1e6, 1e9, 1e12, 1e15, 1e+18])[size([''kmgtpe'', ''mgtpe'', ''gtpe'',
                ''tpe'', ''pe'', ''e''].filter(u, string_value.matches(''(?i)['' +
                u + ''][^0-9]*$'')))])].map(v1, [string_value.matches(''^[\\s\\v\\x85\\pZ]*[+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB])[\\s\\v\\x85\\pZ]*$'')
                ? double([[0,9,18,27,36,45,54,63].map(r, [0,1,2,3,4,5,6,7,8].map(i,
                r + i < size(string_value) ? ([''0'',''1'',''2'',''3'',''4'',''5'',''6'',''7'',''8'',''9'',''.'',''-'',''e'',''E''].filter(c,
                string_value.contains(c) && string_value.matches(''^[^!-~]*[!-~]{''
                + string(r + i) + ''}['' + c + (c > ''9'' ? ''].*[0-9]'' : '']'')))
                + [''''])[0] : '''')).map(c, c[0]+c[1]+c[2]+c[3]+c[4]+c[5]+c[6]+c[7]+c[8])].map(c,
                c[0]+c[1]+c[2]+c[3]+c[4]+c[5]+c[6]+c[7])[0]) : {}[why + '' is not
                a size such as 512Mi or 4Gi'']].map(x, [x > 0.0 && x < 1048576.0 &&
                string_value.matches(''[0-9.][^!-~]*$'') ? {}[why + '' has no unit,
                so it means bytes''] : x > 9.223372036854775e+18 / v1 ? {}[why + ''
                is too large''] : x <= 0.0 ? {}[why + '' is zero''] : int(x * v1)
                + (double(int(x * v1)) / v1 < x ? 1 : 0)].map(n, double(n) / v1 ==
                x && string_value.matches(''^[0-9.]+([KMGTPE]i|[kMGTPE])?$'') ? string_value
                : ([[1099511627776, ''Ti''], [1073741824, ''Gi''], [1048576, ''Mi''],
                [1000000000, ''G''], [1000000, ''M''], [1024, ''Ki''], [1000, ''k'']].map(u,
                n > 0 && n % u[0] == 0, string(n / u[0]) + u[1]) + [string(n)])[0])[0])[0])[0])[0]'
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
sdkVersion: kfp-KFP_VERSION
