apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: gpus-
  annotations:
    pipelines.kubeflow.org/kfp_sdk_version: '1.8.24'
    pipelines.kubeflow.org/pipeline_compilation_time: '2026-12-25T18:13:22.638831'
    pipelines.kubeflow.org/pipeline_spec: '{"inputs": [{"default": "1", "name": "gpus", "optional": true, "type": "Integer"}, {"default": "nvidia", "name": "vendor", "optional": true, "type": "String"}, {"default": "linux", "name": "os", "optional": true, "type": "String"}, {"default": "gpu", "name": "pool", "optional": true, "type": "String"}], "name": "gpus"}'
  labels:
    pipelines.kubeflow.org/kfp_sdk_version: '1.8.24'
spec:
  entrypoint: gpus
  templates:
  - name: gpus
    inputs:
      parameters:
      - name: gpus
      - name: os
      - name: pool
      - name: vendor
    dag:
      tasks:
      - name: train
        template: train
        arguments:
          parameters:
          - name: gpus
            value: '{{inputs.parameters.gpus}}'
          - name: os
            value: '{{inputs.parameters.os}}'
          - name: pool
            value: '{{inputs.parameters.pool}}'
          - name: vendor
            value: '{{inputs.parameters.vendor}}'
  - name: train
    container:
      args: []
      command:
      - sh
      - -ec
      - |
        program_path=$(mktemp)
        printf "%s" "$0" > "$program_path"
        python3 -u "$program_path" "$@"
      - |
        def train():
            print("training")

        import argparse
        _parser = argparse.ArgumentParser(prog='Train', description='')
        _parsed_args = vars(_parser.parse_args())

        _outputs = train(**_parsed_args)
      image: python:3.12-slim
      resources: {}
    tolerations:
    - effect: NoSchedule
      key: pool
      value: '{{inputs.parameters.pool}}'
    metadata:
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: '1.8.24'
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/enable_caching: 'true'
      annotations:
        pipelines.kubeflow.org/component_spec: '{"implementation": {"container": {"args": [], "command": ["sh", "-ec", "program_path=$(mktemp)\nprintf \"%s\" \"$0\" > \"$program_path\"\npython3 -u \"$program_path\" \"$@\"\n", "def train():\n    print(\"training\")\n\nimport argparse\n_parser = argparse.ArgumentParser(prog=''Train'', description='''')\n_parsed_args = vars(_parser.parse_args())\n\n_outputs = train(**_parsed_args)\n"], "image": "python:3.12-slim"}}, "name": "Train"}'
        pipelines.kubeflow.org/component_ref: '{}'
    inputs:
      parameters:
      - name: gpus
      - name: os
      - name: pool
      - name: vendor
    podSpecPatch: '{"containers": [{"name": "main", "resources": {"limits": {"{{=map([sprig.trim(inputs.parameters[''vendor''])], {sprig.lower(#) in [''nvidia'', ''amd''] ? sprig.lower(#) + ''.com/gpu'' : (# matches ''^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$'' ? # : ''invalid gpu vendor ('' + sprig.regexFind(''[ #-Z_a-z]{0,40}'', #) + ''): write nvidia, amd or a full resource name. '')})[0]}}": "{{=map(map(map([sprig.trim(inputs.parameters[''gpus''])], {# matches ''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?)$'' ? asFloat(#) : -1.0}), {sprig.ceil(#) >= 0.0 && # <= 9.223372036854775e+18 && sprig.ceil(#) == # ? sprig.ceil(#) : -1.0}), {sprig.toString(asInt(#))})[0]}}"}}}], "nodeSelector": {"kubernetes.io/os": "{{=map([sprig.trim(inputs.parameters[''os''])], {# matches ''^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$'' ? # : ''invalid node selector kubernetes.io/os ('' + sprig.regexFind(''[ #-Z_a-z]{0,40}'', #) + ''): write up to 63 letters, digits, dots, dashes or underscores. ''})[0]}}"}, "subdomain": "{{=map(map(map([sprig.trim(inputs.parameters[''gpus''])], {# matches ''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?)$'' ? asFloat(#) : -1.0}), {sprig.ceil(#) >= 0.0 && # <= 9.223372036854775e+18 && sprig.ceil(#) == # ? sprig.ceil(#) : -1.0}), {# < 0.0 ? ''invalid gpu limit ('' + sprig.regexFind(''[ #-Z_a-z]{0,40}'', sprig.trim(inputs.parameters[''gpus''])) + ''): write a whole number such as 2. '' : ''''})[0]}}"}'
  arguments:
    parameters:
    - name: gpus
      value: '1'
    - name: vendor
      value: nvidia
    - name: os
      value: linux
    - name: pool
      value: gpu
  serviceAccountName: pipeline-runner
