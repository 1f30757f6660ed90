apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: fine-tune-2-
  annotations:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/pipeline_compilation_time: '1970-01-01T00:00:00'
    pipelines.kubeflow.org/pipeline_spec: '{"inputs": [{"default": "8b", "name": "model", "optional": true, "type": "String"}], "name": "fine-tune"}'
  labels:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
spec:
  entrypoint: fine-tune-2
  templates:
  - name: fine-tune
    container:
      args:
      - --model
      - '{{inputs.parameters.model}}'
      - --processes
      - '{{inputs.parameters._1}}'
      command:
      - sh
      - -ec
      - |
        program_path=$(mktemp)
        printf "%s" "$0" > "$program_path"
        python3 -u "$program_path" "$@"
      - |
        def fine_tune(model, processes):
            import os

            print(f"tuning {model} in {processes} processes on {os.environ['KFP_RESOURCES_GPUS']} GPUs")

        import argparse
        _parser = argparse.ArgumentParser(prog='Fine tune', description='')
        _parser.add_argument("--model", dest="model", type=str, required=True, default=argparse.SUPPRESS)
        _parser.add_argument("--processes", dest="processes", type=int, required=True, default=argparse.SUPPRESS)
        _parsed_args = vars(_parser.parse_args())

        _outputs = fine_tune(**_parsed_args)
      env:
      - name: KFP_RESOURCES_CPU
        valueFrom:
          resourceFieldRef:
            resource: limits.cpu
            divisor: '1'
      - name: KFP_RESOURCES_MILLICPU
        valueFrom:
          resourceFieldRef:
            resource: limits.cpu
            divisor: 1m
      - name: KFP_RESOURCES_MEMORY
        valueFrom:
          resourceFieldRef:
            resource: limits.memory
            divisor: '1'
      - name: OMP_NUM_THREADS
        valueFrom:
          resourceFieldRef:
            resource: limits.cpu
            divisor: '1'
      - name: MKL_NUM_THREADS
        valueFrom:
          resourceFieldRef:
            resource: limits.cpu
            divisor: '1'
      - name: OPENBLAS_NUM_THREADS
        valueFrom:
          resourceFieldRef:
            resource: limits.cpu
            divisor: '1'
      - name: NUMEXPR_NUM_THREADS
        valueFrom:
          resourceFieldRef:
            resource: limits.cpu
            divisor: '1'
      - name: RAYON_NUM_THREADS
        valueFrom:
          resourceFieldRef:
            resource: limits.cpu
            divisor: '1'
      - name: KFP_RESOURCES_GPUS
        value: '{{inputs.parameters._3}}'
      - name: KFP_RESOURCES_SIZE
        value: memory={{inputs.parameters._2}},nvidia.com/gpu={{inputs.parameters._3}}
      image: python:3.12-slim
    inputs:
      parameters:
      - name: model
      - name: '_2'
      - name: '_3'
      - name: '_4'
      - name: '_1'
      - name: '_5'
    metadata:
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/enable_caching: 'true'
      annotations:
        pipelines.kubeflow.org/component_spec: '{"implementation": {"container": {"args": ["--model", {"inputValue": "model"}, "--processes", {"inputValue": "processes"}], "command": ["sh", "-ec", "program_path=$(mktemp)\nprintf \"%s\" \"$0\" > \"$program_path\"\npython3 -u \"$program_path\" \"$@\"\n", "def fine_tune(model, processes):\n    import os\n\n    print(f\"tuning {model} in {processes} processes on {os.environ[''KFP_RESOURCES_GPUS'']} GPUs\")\n\nimport argparse\n_parser = argparse.ArgumentParser(prog=''Fine tune'', description='''')\n_parser.add_argument(\"--model\", dest=\"model\", type=str, required=True, default=argparse.SUPPRESS)\n_parser.add_argument(\"--processes\", dest=\"processes\", type=int, required=True, default=argparse.SUPPRESS)\n_parsed_args = vars(_parser.parse_args())\n\n_outputs = fine_tune(**_parsed_args)\n"], "image": "python:3.12-slim"}}, "inputs": [{"name": "model", "type": "String"}, {"name": "processes", "type": "Integer"}], "name": "Fine tune"}'
        pipelines.kubeflow.org/component_ref: '{}'
        pipelines.kubeflow.org/arguments.parameters: '{"model": "{{inputs.parameters.model}}", "processes": "{{inputs.parameters._1}}"}'
        kfp-resources/marks: '{"sizes":{"memory":["*",["when",["is",["value",[["model"]],""],["value",["70b"],""]],["value",["8"],""],["value",["1"],""]],["value",["32Gi"],""]],"nvidia.com/gpu":["when",["is",["value",[["model"]],""],["value",["70b"],""]],["value",["8"],""],["value",["1"],""]]},"arguments":{"processes":[["when",["is",["value",[["model"]],""],["value",["70b"],""]],["value",["8"],""],["value",["1"],""]],"integer"]},"expose":true,"gpu_type":["lookup",["value",[["model"]],""],null,["value",["8b"],""],["value",["l4"],""],["value",["70b"],""],["value",["h100"],""]],"given":{"sizes":{"memory":["*",["when",["is",["value",[["model"]],""],["value",["70b"],""]],["value",["8"],""],["value",["1"],""]],["value",["32Gi"],""]],"nvidia.com/gpu":["when",["is",["value",[["model"]],""],["value",["70b"],""]],["value",["8"],""],["value",["1"],""]]},"arguments":{"processes":[["when",["is",["value",[["model"]],""],["value",["70b"],""]],["value",["8"],""],["value",["1"],""]],"integer"]},"gpu_types":[["l4",[{"nvidia.com/gpu.product":"l4"},[]]],["h100",[{"nvidia.com/gpu.product":"h100"},[]]]],"expose":true,"gpu_type":["lookup",["value",[["model"]],""],null,["value",["8b"],""],["value",["l4"],""],["value",["70b"],""],["value",["h100"],""]]},"own":{"variables":[]}}'
    podSpecPatch: '{"containers":[{"name":"main","resources":{"limits":{"memory":"{{inputs.parameters._2}}","nvidia.com/gpu":"{{inputs.parameters._3}}"},"requests":{"memory":"{{inputs.parameters._2}}","nvidia.com/gpu":"{{inputs.parameters._3}}"}}}],"nodeSelector":{ {{inputs.parameters._5}} }}'
    timeout: '{{=sprig.regexFind(''invalid [^"]*[.] '',inputs.parameters._2+inputs.parameters._3+inputs.parameters._4+inputs.parameters._1)}}'
  - name: fine-tune-2
    inputs:
      parameters:
      - name: model
      - name: '_1'
        value: '{{=map(map(map(map(map(map([[sprig.trim(workflow.parameters[''model'']),''70b'']],{#[0]==#[1]?1:0}),{#>0?[8.0,1.0,false]:#==0?[1.0,1.0,false]:[0.0,0.0,false]}),{#[2]&&true?[0.0,0.0,false]:[#[0]*34359738368.0,#[1],true]}),{#[0]/#[1]>=0.0?map([[#[0],#[1]]],{sprig.ceil(#[0]/#[1]-(#[0]<9007199254740992.0?0.0:sprig.minf(#[0]/#[1]*2e-15,0.4)))})[0]:-1.0}),{#>=1048576.0&&#<=9007199254740991.0?#:-1.0}),{#>=0?(asInt(#)%1048576==0?toJson(#/1048576)+''Mi'':toJson(asInt(#))):''-1","invalid memory limit: its formula has a bad operand, divides by zero or is out of range. ":"-1''})[0]}}'
      - name: '_2'
        value: '{{=map(map(map(map(map([[sprig.trim(workflow.parameters[''model'']),''70b'']],{#[0]==#[1]?1:0}),{#>0?[8.0,1.0,false]:#==0?[1.0,1.0,false]:[0.0,0.0,false]}),{#[0]/#[1]>=0.0?map([[#[0],#[1]]],{sprig.ceil(#[0]/#[1]-(#[0]<9007199254740992.0?0.0:sprig.minf(#[0]/#[1]*2e-15,0.4)))})[0]:-1.0}),{#>=1.0&&#<=9007199254740991.0||#==0.0?#:-1.0}),{#>=0?toJson(asInt(#)):''-1","invalid nvidia.com/gpu limit: its formula has a bad operand, divides by zero or is out of range. ":"-1''})[0]}}'
      - name: '_3'
        value: '{{=map(map([sprig.trim(workflow.parameters[''model''])],{#==''8b''?''l4'':#==''70b''?''h100'':''\uffff''}),{# in ['''',''l4'',''h100'']?#:(!(sprig.trim(workflow.parameters[''model'']) in [''8b'',''70b''])?''invalid gpu_type (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',sprig.trim(workflow.parameters[''model'']))+''): use one of 8b, 70b. '':''invalid gpu_type (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#)+''): use one of l4, h100. '')})[0]}}'
      - name: '_4'
        value: '{{=map(map(map(map(map([[sprig.trim(workflow.parameters[''model'']),''70b'']],{#[0]==#[1]?1:0}),{#>0?[8.0,1.0,false]:#==0?[1.0,1.0,false]:[0.0,0.0,false]}),{#[0]/#[1]>=0.0?map([[#[0],#[1]]],{sprig.ceil(#[0]/#[1]-(#[0]<9007199254740992.0?0.0:sprig.minf(#[0]/#[1]*2e-15,0.4)))})[0]:-1.0}),{#>=1.0&&#<=9007199254740991.0||#==0.0?#:-1.0}),{#>=0?toJson(asInt(#)):''invalid input processes: its formula has a bad operand, divides by zero or is out of range. ''})[0]}}'
      - name: '_5'
        value: '{{=map(map([sprig.trim(workflow.parameters[''model''])],{#==''8b''?''l4'':#==''70b''?''h100'':''\uffff''}),{#==''l4''?''"nvidia.com/gpu.product":"l4"'':#==''h100''?''"nvidia.com/gpu.product":"h100"'':''''})[0]}}'
    dag:
      tasks:
      - name: fine-tune
        template: fine-tune
        arguments:
          parameters:
          - name: model
            value: '{{inputs.parameters.model}}'
          - name: '_2'
            value: '{{inputs.parameters._1}}'
          - name: '_3'
            value: '{{inputs.parameters._2}}'
          - name: '_4'
            value: '{{inputs.parameters._3}}'
          - name: '_1'
            value: '{{inputs.parameters._4}}'
          - name: '_5'
            value: '{{inputs.parameters._5}}'
    retryStrategy:
      limit: 0
      retryPolicy: OnTransientError
  arguments:
    parameters:
    - name: model
      value: '8b'
  serviceAccountName: pipeline-runner
