apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: sidecar-shm-
  annotations:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
    pipelines.kubeflow.org/pipeline_compilation_time: '1970-01-01T00:00:00'
    pipelines.kubeflow.org/pipeline_spec: '{"inputs": [{"default": "1Gi", "name": "memory", "optional": true, "type": "String"}, {"default": "256Mi", "name": "shm", "optional": true, "type": "String"}, {"default": "64Mi", "name": "cache", "optional": true, "type": "String"}], "name": "sidecar-shm"}'
  labels:
    pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
spec:
  entrypoint: sidecar-shm
  templates:
  - name: sidecar-shm
    inputs:
      parameters:
      - name: '_1'
        value: '{{=map(map([sprig.trim(workflow.parameters[''memory''])],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'',#)&&(# matches ''[A-z]$''||asFloat(#)>=1048576)?sprig.ceil(sprig.mulf(sprig.regexFind(''.*[0-9]'',#),(# matches ''[iI]''?1024:1e3)**asInt(sprig.trunc(1,sprig.regexFind(''(?i).[_''+sprig.regexFind(''[A-z]*$'',#)+'']'',''1k2m3g4t5p6e0_''))))):-1]}),{#[1]>0&&#[1]<2**63?(asInt(#[1])%1048576==0?toJson(#[1]/1048576)+''Mi'':toJson(asInt(#[1]))):''-1","invalid memory limit (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a size such as 512Mi or 4Gi. ":"-1''})[0]}}'
      - name: '_2'
        value: '{{=map(map([sprig.trim(workflow.parameters[''cache''])],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'',#)&&(# matches ''[A-z]$''||asFloat(#)>=1048576)?sprig.ceil(sprig.mulf(sprig.regexFind(''.*[0-9]'',#),(# matches ''[iI]''?1024:1e3)**asInt(sprig.trunc(1,sprig.regexFind(''(?i).[_''+sprig.regexFind(''[A-z]*$'',#)+'']'',''1k2m3g4t5p6e0_''))))):-1]}),{#[1]>0&&#[1]<2**63?(asInt(#[1])%1048576==0?toJson(#[1]/1048576)+''Mi'':toJson(asInt(#[1]))):''-1","invalid memory limit of cache (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a size such as 512Mi or 4Gi. ":"-1''})[0]}}'
      - name: '_3'
        value: '{{=map(map([sprig.trim(workflow.parameters[''shm''])],{[#,sprig.regexMatch(''^([+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?[\\s\\pZ]*([kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]))$'',#)&&(# matches ''[A-z]$''||asFloat(#)>=1048576)?sprig.ceil(sprig.mulf(sprig.regexFind(''.*[0-9]'',#),(# matches ''[iI]''?1024:1e3)**asInt(sprig.trunc(1,sprig.regexFind(''(?i).[_''+sprig.regexFind(''[A-z]*$'',#)+'']'',''1k2m3g4t5p6e0_''))))):-1]}),{#[1]>0&&#[1]<2**63?(asInt(#[1])%1048576==0?toJson(#[1]/1048576)+''Mi'':toJson(asInt(#[1]))):''-1","invalid size limit of volume shm (''+sprig.regexFind(''[ !#-Z_a-z]{0,40}'',#[0])+''): write a size such as 512Mi or 4Gi. ":"-1''})[0]}}'
    dag:
      tasks:
      - name: train
        template: train
        arguments:
          parameters:
          - name: '_1'
            value: '{{inputs.parameters._1}}'
          - name: '_2'
            value: '{{inputs.parameters._2}}'
          - name: '_3'
            value: '{{inputs.parameters._3}}'
    retryStrategy:
      limit: 0
      retryPolicy: OnTransientError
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
            import shutil

            print(f"/dev/shm holds {shutil.disk_usage('/dev/shm').total} bytes")

        import argparse
        _parser = argparse.ArgumentParser(prog='Train', description='')
        _parsed_args = vars(_parser.parse_args())

        _outputs = train(**_parsed_args)
      image: python:3.12-slim
      volumeMounts:
      - mountPath: /dev/shm
        name: shm
    inputs:
      parameters:
      - name: '_1'
      - name: '_2'
      - name: '_3'
    metadata:
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: KFP_VERSION
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/enable_caching: 'true'
      annotations:
        pipelines.kubeflow.org/component_spec: '{"implementation": {"container": {"args": [], "command": ["sh", "-ec", "program_path=$(mktemp)\nprintf \"%s\" \"$0\" > \"$program_path\"\npython3 -u \"$program_path\" \"$@\"\n", "def train():\n    import shutil\n\n    print(f\"/dev/shm holds {shutil.disk_usage(''/dev/shm'').total} bytes\")\n\nimport argparse\n_parser = argparse.ArgumentParser(prog=''Train'', description='''')\n_parsed_args = vars(_parser.parse_args())\n\n_outputs = train(**_parsed_args)\n"], "image": "python:3.12-slim"}}, "name": "Train"}'
        pipelines.kubeflow.org/component_ref: '{}'
    sidecars:
    - command:
      - sleep
      - '3600'
      image: busybox:1.36
      name: cache
    volumes:
    - emptyDir:
        medium: Memory
      name: shm
    podSpecPatch: '{"containers":[{"name":"main","resources":{"limits":{"memory":"{{inputs.parameters._1}}"},"requests":{"memory":"{{inputs.parameters._1}}"}}},{"name":"cache","resources":{"limits":{"memory":"{{inputs.parameters._2}}"}}}],"volumes":[{"emptyDir":{"medium":"Memory","sizeLimit":"{{inputs.parameters._3}}"},"name":"shm"}]}'
    timeout: '{{=sprig.regexFind(''invalid [^"]*[.] '',inputs.parameters._1+inputs.parameters._2+inputs.parameters._3)}}'
  arguments:
    parameters:
    - name: memory
      value: 1Gi
    - name: shm
      value: 256Mi
    - name: cache
      value: 64Mi
  serviceAccountName: pipeline-runner
