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
      - name: memory
    dag:
      tasks:
      - name: load
        template: load
        arguments:
          parameters:
          - name: mebibytes
            value: '{{inputs.parameters.mebibytes}}'
          - name: memory
            value: '{{inputs.parameters.memory}}'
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
      resources: {}
    metadata:
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/enable_caching: 'true'
      annotations:
        pipelines.kubeflow.org/component_spec: '{"implementation": {"container": {"args": ["--mebibytes", {"inputValue": "mebibytes"}], "command": ["sh", "-ec", "program_path=$(mktemp)\nprintf \"%s\" \"$0\" > \"$program_path\"\npython3 -u \"$program_path\" \"$@\"\n", "def load(mebibytes):\n    data = b\"x\" * (mebibytes * 2**20)\n    print(f\"loaded {len(data)} bytes\")\n\nimport argparse\n_parser = argparse.ArgumentParser(prog=''Load'', description='''')\n_parser.add_argument(\"--mebibytes\", dest=\"mebibytes\", type=int, required=True, default=argparse.SUPPRESS)\n_parsed_args = vars(_parser.parse_args())\n\n_outputs = load(**_parsed_args)\n"], "image": "python:3.12-slim"}}, "inputs": [{"name": "mebibytes", "type": "Integer"}], "name": "Load"}'
        pipelines.kubeflow.org/component_ref: '{}'
        pipelines.kubeflow.org/arguments.parameters: '{"mebibytes": "{{inputs.parameters.mebibytes}}"}'
    inputs:
      parameters:
      - name: mebibytes
      - name: memory
    podSpecPatch: '{"containers": [{"name": "main", "resources": {"limits": {"memory": "{{=''{'' + ''{='' + toJson(map(map([[map(map([sprig.trim(inputs.parameters[''memory''])], {# matches ''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'' && (# matches ''[A-Za-z]$'' || asFloat(#) >= 1048576.0) ? sprig.mulf(sprig.regexFind(''.*[0-9]'', #), {'''': 1.0, ''k'': 1e3, ''m'': 1e6, ''g'': 1e9, ''t'': 1e12, ''p'': 1e15, ''e'': 1e18, ''ki'': 1024.0, ''mi'': 1048576.0, ''gi'': 1073741824.0, ''ti'': 1099511627776.0, ''pi'': 1125899906842624.0, ''ei'': 1.152921504606847e+18}[sprig.trimSuffix(''b'', sprig.lower(sprig.regexFind(''[A-Za-z]*$'', #)))]) : -1.0}), {sprig.ceil(#) >= 1.0 && # <= 9.223372036854775e+18 ? sprig.ceil(#) : -1.0})[0], 805306368.0]], {[sprig.minf(#[1], sprig.ceil(sprig.mulf(#[0], 1.0))), sprig.minf(#[1], sprig.ceil(sprig.mulf(#[0], 2.0))), sprig.minf(#[1], sprig.ceil(sprig.mulf(#[0], 4.0))), sprig.minf(#[1], sprig.ceil(sprig.mulf(#[0], 8.0)))]})[0], {(asInt(#) % 1048576 == 0 ? sprig.toString(asInt(# / 1048576.0)) + ''Mi'' : sprig.toString(asInt(#)))})) + ''[sprig.min(asInt(retries), 3)]}'' + ''}''}}"}, "requests": {"memory": "{{=''{'' + ''{='' + toJson(map(map([[map(map([sprig.trim(inputs.parameters[''memory''])], {# matches ''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'' && (# matches ''[A-Za-z]$'' || asFloat(#) >= 1048576.0 || asFloat(#) == 0.0) ? sprig.mulf(sprig.regexFind(''.*[0-9]'', #), {'''': 1.0, ''k'': 1e3, ''m'': 1e6, ''g'': 1e9, ''t'': 1e12, ''p'': 1e15, ''e'': 1e18, ''ki'': 1024.0, ''mi'': 1048576.0, ''gi'': 1073741824.0, ''ti'': 1099511627776.0, ''pi'': 1125899906842624.0, ''ei'': 1.152921504606847e+18}[sprig.trimSuffix(''b'', sprig.lower(sprig.regexFind(''[A-Za-z]*$'', #)))]) : -1.0}), {sprig.ceil(#) >= 0.0 && # <= 9.223372036854775e+18 ? sprig.ceil(#) : -1.0})[0], 805306368.0]], {[sprig.minf(#[1], sprig.ceil(sprig.mulf(#[0], 1.0))), sprig.minf(#[1], sprig.ceil(sprig.mulf(#[0], 2.0))), sprig.minf(#[1], sprig.ceil(sprig.mulf(#[0], 4.0))), sprig.minf(#[1], sprig.ceil(sprig.mulf(#[0], 8.0)))]})[0], {(asInt(#) % 1048576 == 0 ? sprig.toString(asInt(# / 1048576.0)) + ''Mi'' : sprig.toString(asInt(#)))})) + ''[sprig.min(asInt(retries), 3)]}'' + ''}''}}"}}}]}'
    timeout: '{{=map(map(map([sprig.trim(inputs.parameters[''memory''])], {# matches ''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'' && (# matches ''[A-Za-z]$'' || asFloat(#) >= 1048576.0) ? sprig.mulf(sprig.regexFind(''.*[0-9]'', #), {'''': 1.0, ''k'': 1e3, ''m'': 1e6, ''g'': 1e9, ''t'': 1e12, ''p'': 1e15, ''e'': 1e18, ''ki'': 1024.0, ''mi'': 1048576.0, ''gi'': 1073741824.0, ''ti'': 1099511627776.0, ''pi'': 1125899906842624.0, ''ei'': 1.152921504606847e+18}[sprig.trimSuffix(''b'', sprig.lower(sprig.regexFind(''[A-Za-z]*$'', #)))]) : -1.0}), {sprig.ceil(#) >= 1.0 && # <= 9.223372036854775e+18 ? sprig.ceil(#) : -1.0}), {# < 0.0 ? ''invalid memory limit ('' + sprig.regexFind(''[ !#-Z_a-z]{0,40}'', sprig.trim(inputs.parameters[''memory''])) + ''): write a size such as 512Mi or 4Gi. '' : ''''})[0]}}'
    retryStrategy:
      limit: 3
      retryPolicy: OnFailure
      expression: lastRetry.exitCode == '137'
  arguments:
    parameters:
    - name: mebibytes
      value: '300'
    - name: memory
      value: 128Mi
  serviceAccountName: pipeline-runner
