apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: runtime-resource-request-
  annotations:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/pipeline_compilation_time: '1970-01-01T00:00:00'
    pipelines.kubeflow.org/pipeline_spec: '{"inputs": [{"default": "131072", "name": "rows", "optional": true, "type": "Integer"}], "name": "runtime-resource-request"}'
  labels:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
spec:
  entrypoint: runtime-resource-request
  templates:
  - name: measure
    container:
      args:
      - --rows
      - '{{inputs.parameters.rows}}'
      - '----output-paths'
      - /tmp/outputs/cpu/data
      - /tmp/outputs/memory/data
      command:
      - sh
      - -ec
      - |
        program_path=$(mktemp)
        printf "%s" "$0" > "$program_path"
        python3 -u "$program_path" "$@"
      - |
        def measure(rows):
            mebibytes = 256 + rows * 2048 // 2**20  # Two KiB a row, and room for Python itself.
            return ("2" if rows > 1_000_000 else "500m"), f"{mebibytes}Mi"

        def _serialize_str(str_value: str) -> str:
            if not isinstance(str_value, str):
                raise TypeError('Value "{}" has type "{}" instead of str.'.format(
                    str(str_value), str(type(str_value))))
            return str_value

        import argparse
        _parser = argparse.ArgumentParser(prog='Measure', description='')
        _parser.add_argument("--rows", dest="rows", type=int, required=True, default=argparse.SUPPRESS)
        _parser.add_argument("----output-paths", dest="_output_paths", type=str, nargs=2)
        _parsed_args = vars(_parser.parse_args())
        _output_files = _parsed_args.pop("_output_paths", [])

        _outputs = measure(**_parsed_args)

        _output_serializers = [
            _serialize_str,
            _serialize_str,

        ]

        import os
        for idx, output_file in enumerate(_output_files):
            try:
                os.makedirs(os.path.dirname(output_file))
            except OSError:
                pass
            with open(output_file, 'w') as f:
                f.write(_output_serializers[idx](_outputs[idx]))
      image: python:3.12-slim
    inputs:
      parameters:
      - name: rows
    outputs:
      parameters:
      - name: measure-cpu
        valueFrom:
          path: /tmp/outputs/cpu/data
      - name: measure-memory
        valueFrom:
          path: /tmp/outputs/memory/data
      artifacts:
      - name: measure-cpu
        path: /tmp/outputs/cpu/data
      - name: measure-memory
        path: /tmp/outputs/memory/data
    metadata:
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/enable_caching: 'true'
      annotations:
        pipelines.kubeflow.org/component_spec: '{"implementation": {"container": {"args": ["--rows", {"inputValue": "rows"}, "----output-paths", {"outputPath": "cpu"}, {"outputPath": "memory"}], "command": ["sh", "-ec", "program_path=$(mktemp)\nprintf \"%s\" \"$0\" > \"$program_path\"\npython3 -u \"$program_path\" \"$@\"\n", "def measure(rows):\n    mebibytes = 256 + rows * 2048 // 2**20  # Two KiB a row, and room for Python itself.\n    return (\"2\" if rows > 1_000_000 else \"500m\"), f\"{mebibytes}Mi\"\n\ndef _serialize_str(str_value: str) -> str:\n    if not isinstance(str_value, str):\n        raise TypeError(''Value \"{}\" has type \"{}\" instead of str.''.format(\n            str(str_value), str(type(str_value))))\n    return str_value\n\nimport argparse\n_parser = argparse.ArgumentParser(prog=''Measure'', description='''')\n_parser.add_argument(\"--rows\", dest=\"rows\", type=int, required=True, default=argparse.SUPPRESS)\n_parser.add_argument(\"----output-paths\", dest=\"_output_paths\", type=str, nargs=2)\n_parsed_args = vars(_parser.parse_args())\n_output_files = _parsed_args.pop(\"_output_paths\", [])\n\n_outputs = measure(**_parsed_args)\n\n_output_serializers = [\n    _serialize_str,\n    _serialize_str,\n\n]\n\nimport os\nfor idx, output_file in enumerate(_output_files):\n    try:\n        os.makedirs(os.path.dirname(output_file))\n    except OSError:\n        pass\n    with open(output_file, ''w'') as f:\n        f.write(_output_serializers[idx](_outputs[idx]))\n"], "image": "python:3.12-slim"}}, "inputs": [{"name": "rows", "type": "Integer"}], "name": "Measure", "outputs": [{"name": "cpu", "type": "String"}, {"name": "memory", "type": "String"}]}'
        pipelines.kubeflow.org/component_ref: '{}'
        pipelines.kubeflow.org/arguments.parameters: '{"rows": "{{inputs.parameters.rows}}"}'
  - name: runtime-resource-request
    inputs:
      parameters:
      - name: rows
    dag:
      tasks:
      - name: measure
        template: measure
        arguments:
          parameters:
          - name: rows
            value: '{{inputs.parameters.rows}}'
      - name: train
        template: train
        dependencies:
        - measure
        arguments:
          parameters:
          - name: rows
            value: '{{inputs.parameters.rows}}'
          - name: '_1'
            value: '{{=map(map([sprig.trim(tasks[''measure''].outputs.parameters[''measure-cpu''])],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*(|m))$'',#)?sprig.ceil(sprig.mulf(sprig.mulf(sprig.regexFind(''.*[0-9]'',#),# endsWith ''m''?0.001:1.0),1000)):-1]}),{#[1]>0&&#[1]<2**63?toJson(asInt(#[1]))+''m'':''-1","invalid cpu limit (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a number such as 2, 0.5 or 250m. ":"-1''})[0]}}'
          - name: '_2'
            value: '{{=map(map([sprig.trim(tasks[''measure''].outputs.parameters[''measure-memory''])],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'',#)&&(# matches ''[A-z]$''||asFloat(#)>=1048576)?sprig.ceil(sprig.mulf(sprig.regexFind(''.*[0-9]'',#),(# matches ''[iI]''?1024:1e3)**asInt(sprig.trunc(1,sprig.regexFind(''(?i).[_''+sprig.regexFind(''[A-z]*$'',#)+'']'',''1k2m3g4t5p6e0_''))))):-1]}),{#[1]>0&&#[1]<2**63?(asInt(#[1])%1048576==0?toJson(#[1]/1048576)+''Mi'':toJson(asInt(#[1]))):''-1","invalid memory limit (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a size such as 512Mi or 4Gi. ":"-1''})[0]}}'
    retryStrategy:
      limit: 0
      retryPolicy: OnTransientError
  - name: train
    container:
      args:
      - --rows
      - '{{inputs.parameters.rows}}'
      command:
      - sh
      - -ec
      - |
        program_path=$(mktemp)
        printf "%s" "$0" > "$program_path"
        python3 -u "$program_path" "$@"
      - |
        def train(rows):
            print(f"training on {rows} rows")

        import argparse
        _parser = argparse.ArgumentParser(prog='Train', description='')
        _parser.add_argument("--rows", dest="rows", type=int, required=True, default=argparse.SUPPRESS)
        _parsed_args = vars(_parser.parse_args())

        _outputs = train(**_parsed_args)
      image: python:3.12-slim
    inputs:
      parameters:
      - name: rows
      - name: '_1'
      - name: '_2'
    metadata:
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/enable_caching: 'true'
      annotations:
        pipelines.kubeflow.org/component_spec: '{"implementation": {"container": {"args": ["--rows", {"inputValue": "rows"}], "command": ["sh", "-ec", "program_path=$(mktemp)\nprintf \"%s\" \"$0\" > \"$program_path\"\npython3 -u \"$program_path\" \"$@\"\n", "def train(rows):\n    print(f\"training on {rows} rows\")\n\nimport argparse\n_parser = argparse.ArgumentParser(prog=''Train'', description='''')\n_parser.add_argument(\"--rows\", dest=\"rows\", type=int, required=True, default=argparse.SUPPRESS)\n_parsed_args = vars(_parser.parse_args())\n\n_outputs = train(**_parsed_args)\n"], "image": "python:3.12-slim"}}, "inputs": [{"name": "rows", "type": "Integer"}], "name": "Train"}'
        pipelines.kubeflow.org/component_ref: '{}'
        pipelines.kubeflow.org/arguments.parameters: '{"rows": "{{inputs.parameters.rows}}"}'
    podSpecPatch: '{"containers":[{"name":"main","resources":{"limits":{"cpu":"{{inputs.parameters._1}}","memory":"{{inputs.parameters._2}}"}}}]}'
    timeout: '{{=sprig.regexFind(''invalid [^"]*[.] '',inputs.parameters._1+inputs.parameters._2)}}'
  arguments:
    parameters:
    - name: rows
      value: '131072'
  serviceAccountName: pipeline-runner
