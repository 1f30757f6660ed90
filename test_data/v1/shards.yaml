apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: shards-
  annotations:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/pipeline_compilation_time: '1970-01-01T00:00:00'
    pipelines.kubeflow.org/pipeline_spec: '{"name": "shards"}'
  labels:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
spec:
  entrypoint: shards
  templates:
  - name: for-loop-1
    parallelism: 0
    inputs:
      parameters:
      - name: list-shards-Output-loop-item-subvar-cpu
      - name: list-shards-Output-loop-item-subvar-mebibytes
      - name: list-shards-Output-loop-item-subvar-name
    dag:
      tasks:
      - name: process
        template: process
        arguments:
          parameters:
          - name: list-shards-Output-loop-item-subvar-name
            value: '{{inputs.parameters.list-shards-Output-loop-item-subvar-name}}'
          - name: '_1'
            value: '{{=map(map([sprig.trim(inputs.parameters[''list-shards-Output-loop-item-subvar-cpu''])],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*(|m))$'',#)?sprig.ceil(sprig.mulf(sprig.mulf(sprig.regexFind(''.*[0-9]'',#),# endsWith ''m''?0.001:1.0),1000)):-1]}),{#[1]>0&&#[1]<2**63?toJson(asInt(#[1]))+''m'':''-1","invalid cpu limit (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a number such as 2, 0.5 or 250m. ":"-1''})[0]}}'
          - name: '_2'
            value: '{{=map(map([sprig.trim(sprig.trim(inputs.parameters[''list-shards-Output-loop-item-subvar-mebibytes''])+''Mi'')],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'',#)&&(# matches ''[A-z]$''||asFloat(#)>=1048576)?sprig.ceil(sprig.mulf(sprig.regexFind(''.*[0-9]'',#),(# matches ''[iI]''?1024:1e3)**asInt(sprig.trunc(1,sprig.regexFind(''(?i).[_''+sprig.regexFind(''[A-z]*$'',#)+'']'',''1k2m3g4t5p6e0_''))))):-1]}),{#[1]>0&&#[1]<2**63?(asInt(#[1])%1048576==0?toJson(#[1]/1048576)+''Mi'':toJson(asInt(#[1]))):''-1","invalid memory limit (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a size such as 512Mi or 4Gi. ":"-1''})[0]}}'
    retryStrategy:
      limit: 0
      retryPolicy: OnTransientError
  - name: list-shards
    container:
      args:
      - '----output-paths'
      - /tmp/outputs/Output/data
      command:
      - sh
      - -ec
      - |
        program_path=$(mktemp)
        printf "%s" "$0" > "$program_path"
        python3 -u "$program_path" "$@"
      - |
        def list_shards():
            return [
                {"name": "small", "cpu": "250m", "mebibytes": 128},
                {"name": "large", "cpu": 1, "mebibytes": 1024},
            ]

        def _serialize_json(obj) -> str:
            if isinstance(obj, str):
                return obj
            import json

            def default_serializer(obj):
                if hasattr(obj, 'to_struct'):
                    return obj.to_struct()
                else:
                    raise TypeError(
                        "Object of type '%s' is not JSON serializable and does not have .to_struct() method."
                        % obj.__class__.__name__)

            return json.dumps(obj, default=default_serializer, sort_keys=True)

        import argparse
        _parser = argparse.ArgumentParser(prog='List shards', description='')
        _parser.add_argument("----output-paths", dest="_output_paths", type=str, nargs=1)
        _parsed_args = vars(_parser.parse_args())
        _output_files = _parsed_args.pop("_output_paths", [])

        _outputs = list_shards(**_parsed_args)

        _outputs = [_outputs]

        _output_serializers = [
            _serialize_json,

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
    outputs:
      parameters:
      - name: list-shards-Output
        valueFrom:
          path: /tmp/outputs/Output/data
      artifacts:
      - name: list-shards-Output
        path: /tmp/outputs/Output/data
    metadata:
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/enable_caching: 'true'
      annotations:
        pipelines.kubeflow.org/component_spec: '{"implementation": {"container": {"args": ["----output-paths", {"outputPath": "Output"}], "command": ["sh", "-ec", "program_path=$(mktemp)\nprintf \"%s\" \"$0\" > \"$program_path\"\npython3 -u \"$program_path\" \"$@\"\n", "def list_shards():\n    return [\n        {\"name\": \"small\", \"cpu\": \"250m\", \"mebibytes\": 128},\n        {\"name\": \"large\", \"cpu\": 1, \"mebibytes\": 1024},\n    ]\n\ndef _serialize_json(obj) -> str:\n    if isinstance(obj, str):\n        return obj\n    import json\n\n    def default_serializer(obj):\n        if hasattr(obj, ''to_struct''):\n            return obj.to_struct()\n        else:\n            raise TypeError(\n                \"Object of type ''%s'' is not JSON serializable and does not have .to_struct() method.\"\n                % obj.__class__.__name__)\n\n    return json.dumps(obj, default=default_serializer, sort_keys=True)\n\nimport argparse\n_parser = argparse.ArgumentParser(prog=''List shards'', description='''')\n_parser.add_argument(\"----output-paths\", dest=\"_output_paths\", type=str, nargs=1)\n_parsed_args = vars(_parser.parse_args())\n_output_files = _parsed_args.pop(\"_output_paths\", [])\n\n_outputs = list_shards(**_parsed_args)\n\n_outputs = [_outputs]\n\n_output_serializers = [\n    _serialize_json,\n\n]\n\nimport os\nfor idx, output_file in enumerate(_output_files):\n    try:\n        os.makedirs(os.path.dirname(output_file))\n    except OSError:\n        pass\n    with open(output_file, ''w'') as f:\n        f.write(_output_serializers[idx](_outputs[idx]))\n"], "image": "python:3.12-slim"}}, "name": "List shards", "outputs": [{"name": "Output", "type": "JsonArray"}]}'
        pipelines.kubeflow.org/component_ref: '{}'
  - name: process
    container:
      args:
      - --shard
      - '{{inputs.parameters.list-shards-Output-loop-item-subvar-name}}'
      command:
      - sh
      - -ec
      - |
        program_path=$(mktemp)
        printf "%s" "$0" > "$program_path"
        python3 -u "$program_path" "$@"
      - |
        def process(shard):
            print(f"processing {shard}")

        import argparse
        _parser = argparse.ArgumentParser(prog='Process', description='')
        _parser.add_argument("--shard", dest="shard", type=str, required=True, default=argparse.SUPPRESS)
        _parsed_args = vars(_parser.parse_args())

        _outputs = process(**_parsed_args)
      image: python:3.12-slim
    inputs:
      parameters:
      - name: list-shards-Output-loop-item-subvar-name
      - name: '_1'
      - name: '_2'
    metadata:
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/enable_caching: 'true'
      annotations:
        pipelines.kubeflow.org/component_spec: '{"implementation": {"container": {"args": ["--shard", {"inputValue": "shard"}], "command": ["sh", "-ec", "program_path=$(mktemp)\nprintf \"%s\" \"$0\" > \"$program_path\"\npython3 -u \"$program_path\" \"$@\"\n", "def process(shard):\n    print(f\"processing {shard}\")\n\nimport argparse\n_parser = argparse.ArgumentParser(prog=''Process'', description='''')\n_parser.add_argument(\"--shard\", dest=\"shard\", type=str, required=True, default=argparse.SUPPRESS)\n_parsed_args = vars(_parser.parse_args())\n\n_outputs = process(**_parsed_args)\n"], "image": "python:3.12-slim"}}, "inputs": [{"name": "shard", "type": "String"}], "name": "Process"}'
        pipelines.kubeflow.org/component_ref: '{}'
        pipelines.kubeflow.org/arguments.parameters: '{"shard": "{{inputs.parameters.list-shards-Output-loop-item-subvar-name}}"}'
        kfp-resources/marks: '{"sizes":{"cpu":["list-shards-Output-loop-item-subvar-cpu"],"memory":["value",[["list-shards-Output-loop-item-subvar-mebibytes"],"Mi"],""]}}'
    podSpecPatch: '{"containers":[{"name":"main","resources":{"limits":{"cpu":"{{inputs.parameters._1}}","memory":"{{inputs.parameters._2}}"},"requests":{"cpu":"{{inputs.parameters._1}}","memory":"{{inputs.parameters._2}}"}}}]}'
    timeout: '{{=sprig.regexFind(''invalid [^"]*[.] '',inputs.parameters._1+inputs.parameters._2)}}'
  - name: shards
    dag:
      tasks:
      - name: for-loop-1
        template: for-loop-1
        dependencies:
        - list-shards
        withParam: '{{tasks.list-shards.outputs.parameters.list-shards-Output}}'
        arguments:
          parameters:
          - name: list-shards-Output-loop-item-subvar-cpu
            value: '{{item.cpu}}'
          - name: list-shards-Output-loop-item-subvar-mebibytes
            value: '{{item.mebibytes}}'
          - name: list-shards-Output-loop-item-subvar-name
            value: '{{item.name}}'
      - name: list-shards
        template: list-shards
    retryStrategy:
      limit: 0
      retryPolicy: OnTransientError
  arguments:
    parameters: []
  serviceAccountName: pipeline-runner
