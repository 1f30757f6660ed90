apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: grow-on-oom-
  annotations:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/pipeline_compilation_time: '1970-01-01T00:00:00'
    pipelines.kubeflow.org/pipeline_spec: '{"inputs": [{"default": "300", "name": "mebibytes", "optional": true, "type": "Integer"}, {"default": "128Mi", "name": "memory", "optional": true, "type": "String"}], "name": "grow-on-oom"}'
  labels:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
spec:
  entrypoint: grow-on-oom
  templates:
  - name: grow-on-oom
    inputs:
      parameters:
      - name: mebibytes
      - name: '_1'
        value: '{{=map([[map(map([sprig.trim(workflow.parameters[''memory''])],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'',#)&&(# matches ''[A-z]$''||asFloat(#)>=1048576)?sprig.ceil(sprig.mulf(sprig.regexFind(''.*[0-9]'',#),(# matches ''[iI]''?1024:1e3)**asInt(sprig.trunc(1,sprig.regexFind(''(?i).[_''+sprig.regexFind(''[A-z]*$'',#)+'']'',''1k2m3g4t5p6e0_''))))):-1]}),{[#[1],#[1]>0&&#[1]<2**63?'''':''invalid memory limit (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a size such as 512Mi or 4Gi. '']})[0],[805306368.0,'''']]],{toJson(#[0][1]+#[1][1]==''''?map([sprig.minf(#[1][0],sprig.ceil(sprig.mulf(#[0][0],1.0))),sprig.minf(#[1][0],sprig.ceil(sprig.mulf(#[0][0],2.0))),sprig.minf(#[1][0],sprig.ceil(sprig.mulf(#[0][0],4.0))),sprig.minf(#[1][0],sprig.ceil(sprig.mulf(#[0][0],8.0)))],{(asInt(#)%1048576==0?toJson(#/1048576)+''Mi'':toJson(asInt(#)))}):[''-1","''+#[0][1]+#[1][1]+''":"-1''])})[0]}}'
    dag:
      tasks:
      - name: load
        template: load-retries
        arguments:
          parameters:
          - name: mebibytes
            value: '{{inputs.parameters.mebibytes}}'
          - name: '_1'
            value: '{{inputs.parameters._1}}'
    retryStrategy:
      limit: 0
      retryPolicy: OnTransientError
  - name: load
    container:
      args:
      - --mebibytes
      - '{{inputs.parameters.mebibytes}}'
      command:
      - sh
      - -ec
      - |
        program_path=$(mktemp)
        printf "%s" "$0" > "$program_path"
        python3 -u "$program_path" "$@"
      - |
        def load(mebibytes):
            data = b"x" * (mebibytes * 2**20)
            print(f"loaded {len(data)} bytes")

        import argparse
        _parser = argparse.ArgumentParser(prog='Load', description='')
        _parser.add_argument("--mebibytes", dest="mebibytes", type=int, required=True, default=argparse.SUPPRESS)
        _parsed_args = vars(_parser.parse_args())

        _outputs = load(**_parsed_args)
      image: python:3.12-slim
    inputs:
      parameters:
      - name: mebibytes
      - name: '_1'
    metadata:
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/enable_caching: 'true'
      annotations:
        pipelines.kubeflow.org/component_spec: '{"implementation": {"container": {"args": ["--mebibytes", {"inputValue": "mebibytes"}], "command": ["sh", "-ec", "program_path=$(mktemp)\nprintf \"%s\" \"$0\" > \"$program_path\"\npython3 -u \"$program_path\" \"$@\"\n", "def load(mebibytes):\n    data = b\"x\" * (mebibytes * 2**20)\n    print(f\"loaded {len(data)} bytes\")\n\nimport argparse\n_parser = argparse.ArgumentParser(prog=''Load'', description='''')\n_parser.add_argument(\"--mebibytes\", dest=\"mebibytes\", type=int, required=True, default=argparse.SUPPRESS)\n_parsed_args = vars(_parser.parse_args())\n\n_outputs = load(**_parsed_args)\n"], "image": "python:3.12-slim"}}, "inputs": [{"name": "mebibytes", "type": "Integer"}], "name": "Load"}'
        pipelines.kubeflow.org/component_ref: '{}'
        pipelines.kubeflow.org/arguments.parameters: '{"mebibytes": "{{inputs.parameters.mebibytes}}"}'
        kfp-resources/marks: '{"sizes":{"memory":["memory"]},"on_oom":[2,3,"768Mi"]}'
    retryStrategy:
      limit: 3
      retryPolicy: OnFailure
      expression: lastRetry.exitCode == '137' || toJson(lastRetry) contains 'OOMKilled'
    podSpecPatch: '{"containers":[{"name":"main","resources":{"limits":{"memory":"{{=''{'' + ''{='' + inputs.parameters[''_1''] + ''[sprig.min(asInt(retries), 3)]'' + ''}'' + ''}''}}"},"requests":{"memory":"{{=''{'' + ''{='' + inputs.parameters[''_1''] + ''[sprig.min(asInt(retries), 3)]'' + ''}'' + ''}''}}"}}}]}'
    timeout: '{{=sprig.regexFind(''invalid [^"]*[.] '',inputs.parameters._1)}}'
  - name: load-retries
    inputs:
      parameters:
      - name: mebibytes
      - name: '_1'
    dag:
      tasks:
      - name: load
        template: load
        arguments:
          parameters:
          - name: mebibytes
            value: '{{inputs.parameters.mebibytes}}'
          - name: '_1'
            value: '{{inputs.parameters._1}}'
    metadata:
      annotations:
        kfp-resources/retries: load
  arguments:
    parameters:
    - name: mebibytes
      value: '300'
    - name: memory
      value: 128Mi
  serviceAccountName: pipeline-runner
