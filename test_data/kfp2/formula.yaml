# PIPELINE DEFINITION
# Name: formula
# Inputs:
#    mebibytes: int [Default: 20.0]
components:
  comp-download:
    executorLabel: exec-download
    inputDefinitions:
      parameters:
        mebibytes:
          parameterType: NUMBER_INTEGER
    outputDefinitions:
      artifacts:
        data:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
  comp-index:
    executorLabel: exec-index
    inputDefinitions:
      artifacts:
        data:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
  comp-size-of:
    executorLabel: exec-size-of
    inputDefinitions:
      artifacts:
        artifact:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
    outputDefinitions:
      parameters:
        bytes:
          parameterType: NUMBER_INTEGER
  comp-sizes-for-index:
    executorLabel: exec-sizes-for-index
    inputDefinitions:
      parameters:
        order:
          parameterType: STRING
        size_of_bytes:
          parameterType: NUMBER_INTEGER
    outputDefinitions:
      parameters:
        KFP_RESOURCES_CPU:
          parameterType: STRING
        KFP_RESOURCES_MEMORY:
          parameterType: STRING
        KFP_RESOURCES_MILLICPU:
          parameterType: STRING
        MKL_NUM_THREADS:
          parameterType: STRING
        NUMEXPR_NUM_THREADS:
          parameterType: STRING
        OMP_NUM_THREADS:
          parameterType: STRING
        OPENBLAS_NUM_THREADS:
          parameterType: STRING
        RAYON_NUM_THREADS:
          parameterType: STRING
        cpu_limit:
          parameterType: STRING
        cpu_request:
          parameterType: STRING
        memory_limit:
          parameterType: STRING
        memory_request:
          parameterType: STRING
deploymentSpec:
  executors:
    exec-download:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - download
        command:
        - sh
        - -c
        - "\nif ! [ -x \"$(command -v pip)\" ]; then\n    python3 -m ensurepip ||\
          \ python3 -m ensurepip --user || apt-get install python3-pip\nfi\n\nPIP_DISABLE_PIP_VERSION_CHECK=1\
          \ python3 -m pip install --quiet --no-warn-script-location 'kfp==KFP_VERSION'\
          \ '--no-deps' 'typing-extensions>=3.7.4,<5; python_version<\"3.9\"' && \"\
          $0\" \"$@\"\n"
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef download(mebibytes: int, data: dsl.Output[dsl.Dataset]):\n  \
          \  with open(data.path, \"wb\") as file:\n        file.truncate(mebibytes\
          \ * 2**20)\n\n"
        image: python:3.12-slim
    exec-index:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - index
        command:
        - env
        - '{{$.inputs.parameters[''resources--KFP_RESOURCES_CPU'']}}'
        - '{{$.inputs.parameters[''resources--KFP_RESOURCES_MILLICPU'']}}'
        - '{{$.inputs.parameters[''resources--KFP_RESOURCES_MEMORY'']}}'
        - '{{$.inputs.parameters[''resources--OMP_NUM_THREADS'']}}'
        - '{{$.inputs.parameters[''resources--MKL_NUM_THREADS'']}}'
        - '{{$.inputs.parameters[''resources--OPENBLAS_NUM_THREADS'']}}'
        - '{{$.inputs.parameters[''resources--NUMEXPR_NUM_THREADS'']}}'
        - '{{$.inputs.parameters[''resources--RAYON_NUM_THREADS'']}}'
        - sh
        - -c
        - "\nif ! [ -x \"$(command -v pip)\" ]; then\n    python3 -m ensurepip ||\
          \ python3 -m ensurepip --user || apt-get install python3-pip\nfi\n\nPIP_DISABLE_PIP_VERSION_CHECK=1\
          \ python3 -m pip install --quiet --no-warn-script-location 'kfp==KFP_VERSION'\
          \ '--no-deps' 'typing-extensions>=3.7.4,<5; python_version<\"3.9\"' && \"\
          $0\" \"$@\"\n"
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef index(data: dsl.Input[dsl.Dataset]):\n    import os\n\n    print(f\"\
          {os.environ['OMP_NUM_THREADS']} threads, {os.environ['KFP_RESOURCES_MEMORY']}\
          \ bytes\")\n\n"
        image: python:3.12-slim
        resources:
          resourceCpuLimit: '{{$.inputs.parameters[''resources--cpu_limit'']}}'
          resourceCpuRequest: '{{$.inputs.parameters[''resources--cpu_request'']}}'
          resourceMemoryLimit: '{{$.inputs.parameters[''resources--memory_limit'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''resources--memory_request'']}}'
    exec-size-of:
      container:
        args:
        - '{{$.inputs.artifacts[''artifact''].path}}'
        - '{{$.outputs.parameters[''bytes''].output_file}}'
        command:
        - python3
        - -c
        - "# Needs Python alone, so it can run wherever kfp.dsl.executor_main can.\n\
          import os, sys\n\nartifact, output = sys.argv[1:]\nif os.path.isdir(artifact):\n\
          \    paths = (os.path.join(top, name) for top, _, names in os.walk(artifact)\
          \ for name in names)\n    size = sum(os.path.getsize(path) for path in paths\
          \ if os.path.isfile(path))\nelse:\n    size = os.path.getsize(artifact)\n\
          os.makedirs(os.path.dirname(output), exist_ok=True)\nwith open(output, \"\
          w\") as file:\n    file.write(str(size))\n"
        image: python:3.12-slim
    exec-sizes-for-index:
      container:
        args:
        - '{{$}}'
        command:
        - python3
        - -c
        - "# Needs Python alone, so it can run wherever kfp.dsl.executor_main can.\n\
          import base64, bz2, sys, types\nif sys.version_info < (3, 10): sys.exit(\"\
          The launcher needs Python 3.10 or later\")\nparts = bz2.decompress(base64.b64decode(sys.argv.pop(1))).decode().split(\"\
          \\0\")\nfor name, source in zip(parts[::2], parts[1::2]):\n    module =\
          \ sys.modules[name] = types.ModuleType(name)\n    exec(compile(\"from __future__\
          \ import annotations\" + source, name, \"exec\"), vars(module))\nsys.exit(module.main())\n"
        - PACKED_CODE
        image: python:3.12-slim
        resources:
          cpuLimit: 0.5
          cpuRequest: 0.05
          memoryLimit: 0.268435456
          memoryRequest: 0.134217728
          resourceCpuLimit: 500m
          resourceCpuRequest: 50m
          resourceMemoryLimit: 256Mi
          resourceMemoryRequest: 128Mi
pipelineInfo:
  name: formula
root:
  dag:
    tasks:
      download:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-download
        inputs:
          parameters:
            mebibytes:
              componentInputParameter: mebibytes
        taskInfo:
          name: download
      index:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-index
        dependentTasks:
        - download
        - size-of
        - sizes-for-index
        inputs:
          artifacts:
            data:
              taskOutputArtifact:
                outputArtifactKey: data
                producerTask: download
          parameters:
            resources--KFP_RESOURCES_CPU:
              taskOutputParameter:
                outputParameterKey: KFP_RESOURCES_CPU
                producerTask: sizes-for-index
            resources--KFP_RESOURCES_MEMORY:
              taskOutputParameter:
                outputParameterKey: KFP_RESOURCES_MEMORY
                producerTask: sizes-for-index
            resources--KFP_RESOURCES_MILLICPU:
              taskOutputParameter:
                outputParameterKey: KFP_RESOURCES_MILLICPU
                producerTask: sizes-for-index
            resources--MKL_NUM_THREADS:
              taskOutputParameter:
                outputParameterKey: MKL_NUM_THREADS
                producerTask: sizes-for-index
            resources--NUMEXPR_NUM_THREADS:
              taskOutputParameter:
                outputParameterKey: NUMEXPR_NUM_THREADS
                producerTask: sizes-for-index
            resources--OMP_NUM_THREADS:
              taskOutputParameter:
                outputParameterKey: OMP_NUM_THREADS
                producerTask: sizes-for-index
            resources--OPENBLAS_NUM_THREADS:
              taskOutputParameter:
                outputParameterKey: OPENBLAS_NUM_THREADS
                producerTask: sizes-for-index
            resources--RAYON_NUM_THREADS:
              taskOutputParameter:
                outputParameterKey: RAYON_NUM_THREADS
                producerTask: sizes-for-index
            resources--cpu_limit:
              taskOutputParameter:
                outputParameterKey: cpu_limit
                producerTask: sizes-for-index
            resources--cpu_request:
              taskOutputParameter:
                outputParameterKey: cpu_request
                producerTask: sizes-for-index
            resources--memory_limit:
              taskOutputParameter:
                outputParameterKey: memory_limit
                producerTask: sizes-for-index
            resources--memory_request:
              taskOutputParameter:
                outputParameterKey: memory_request
                producerTask: sizes-for-index
        taskInfo:
          name: index
      size-of:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-size-of
        dependentTasks:
        - download
        inputs:
          artifacts:
            artifact:
              taskOutputArtifact:
                outputArtifactKey: data
                producerTask: download
        taskInfo:
          name: size-of
      sizes-for-index:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-sizes-for-index
        dependentTasks:
        - size-of
        inputs:
          parameters:
            order:
              runtimeValue:
                constant: '{"step": "index", "sizes": {"cpu_request": ["clamp", ["/",
                  ["value", [["size_of_bytes"]], ""], ["value", ["100Mi"], ""]], ["value",
                  ["100m"], ""], ["value", ["8"], ""]], "cpu_limit": ["clamp", ["/",
                  ["value", [["size_of_bytes"]], ""], ["value", ["100Mi"], ""]], ["value",
                  ["100m"], ""], ["value", ["8"], ""]], "memory_request": ["clamp",
                  ["round_up", ["+", ["*", ["value", [["size_of_bytes"]], ""], ["value",
                  ["3"], ""]], ["value", ["100Mi"], ""]], ["value", ["64Mi"], ""]],
                  ["value", ["128Mi"], ""], ["value", ["64Gi"], ""]], "memory_limit":
                  ["clamp", ["round_up", ["+", ["*", ["value", [["size_of_bytes"]],
                  ""], ["value", ["3"], ""]], ["value", ["100Mi"], ""]], ["value",
                  ["64Mi"], ""]], ["value", ["128Mi"], ""], ["value", ["64Gi"], ""]]},
                  "variables": {"KFP_RESOURCES_CPU": ["cpu_limit", "1"], "KFP_RESOURCES_MILLICPU":
                  ["cpu_limit", "1m"], "KFP_RESOURCES_MEMORY": ["memory_limit", "1"],
                  "OMP_NUM_THREADS": ["cpu_limit", "1"], "MKL_NUM_THREADS": ["cpu_limit",
                  "1"], "OPENBLAS_NUM_THREADS": ["cpu_limit", "1"], "NUMEXPR_NUM_THREADS":
                  ["cpu_limit", "1"], "RAYON_NUM_THREADS": ["cpu_limit", "1"]}}'
            size_of_bytes:
              taskOutputParameter:
                outputParameterKey: bytes
                producerTask: size-of
        taskInfo:
          name: sizes-for-index
  inputDefinitions:
    parameters:
      mebibytes:
        defaultValue: 20.0
        isOptional: true
        parameterType: NUMBER_INTEGER
schemaVersion: 2.1.0
sdkVersion: kfp-KFP_VERSION
