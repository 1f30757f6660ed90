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
          *\n\ndef download(mebibytes: int, data: dsl.Output[dsl.Dataset]):\n    with
          open(data.path, \"wb\") as file:\n        file.truncate(mebibytes * 2**20)\n\n"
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
          *\n\ndef index(data: dsl.Input[dsl.Dataset]):\n    import os\n\n    print(f\"{os.environ['OMP_NUM_THREADS']}
          threads, {os.environ['KFP_RESOURCES_MEMORY']} bytes\")\n\n"
        env:
        - name: KFP_RESOURCES_MARK
          value: '{"expose":true,"exposed":["KFP_RESOURCES_CPU","KFP_RESOURCES_MILLICPU","KFP_RESOURCES_MEMORY","OMP_NUM_THREADS","MKL_NUM_THREADS","OPENBLAS_NUM_THREADS","NUMEXPR_NUM_THREADS","RAYON_NUM_THREADS"],"operands":{"size_of_bytes":{"taskOutputParameter":{"outputParameterKey":"bytes","producerTask":"size-of"}}},"sizes":{"cpu":["clamp",["/",["value",[["size_of_bytes"]],""],["value",["100Mi"],""]],["value",["100m"],""],["value",["8"],""]],"memory":["clamp",["round_up",["+",["*",["value",[["size_of_bytes"]],""],["value",["3"],""]],["value",["100Mi"],""]],["value",["64Mi"],""]],["value",["128Mi"],""],["value",["64Gi"],""]]}}'
        image: python:3.12-slim
        resources:
          resourceCpuLimit: '{{$.inputs.parameters[''resources--cpu_limit'']}}'
          resourceCpuRequest: '{{$.inputs.parameters[''resources--cpu_limit'']}}'
          resourceMemoryLimit: '{{$.inputs.parameters[''resources--memory_limit'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''resources--memory_limit'']}}'
    exec-size-of:
      container:
        args:
        - '{{$.inputs.artifacts[''artifact''].path}}'
        - '{{$.outputs.parameters[''bytes''].output_file}}'
        command:
        - python3
        - -c
        - "# Needs Python alone, so it can run wherever kfp.dsl.executor_main can.\nimport
          json, os, re, sys\n\ndef size_of(artifact):\n    if not os.path.lexists(artifact):
          \ # KFP's launchers store nothing for an empty folder.\n        print(\"Nothing
          was stored for\", artifact, \"so it counts as empty.\")\n        return
          0\n    if not os.path.isdir(artifact):\n        return os.path.getsize(artifact)\n
          \   paths = (os.path.join(top, name) for top, _, names in os.walk(artifact)
          for name in names)\n    return sum(os.path.getsize(path) for path in paths
          if os.path.isfile(path))\n\ndef path_of(artifact):\n    path = artifact.get(\"customPath\")
          or artifact[\"uri\"]\n    path = re.sub(\"^(minio|s3)://\", r\"/\\1/\",
          re.sub(\"^gs://\", \"/gcs/\", path))\n    if \"://\" in path:\n        sys.exit(\"size_of
          can measure only files in gs, minio or s3, and not \" + path)\n    in_workspace
          = artifact.get(\"metadata\", {}).get(\"_kfp_workspace\")\n    return \"/kfp-workspace/.artifacts\"
          + path if in_workspace else path\n\ngiven, output, *measure = sys.argv[1:]\nif
          measure:\n    items = json.loads(given)[\"inputs\"][\"artifacts\"][\"artifact\"].get(\"artifacts\",
          [])\n    result = len(items) if measure == [\"length\"] else sum(size_of(path_of(x))
          for x in items)\nelse:\n    result = size_of(given)\nos.makedirs(os.path.dirname(output),
          exist_ok=True)\nwith open(output, \"w\") as file:\n    file.write(str(result))\n"
        image: python:3.12-slim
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
        inputs:
          artifacts:
            data:
              taskOutputArtifact:
                outputArtifactKey: data
                producerTask: download
          parameters:
            resources--KFP_RESOURCES_CPU:
              parameterExpressionSelector: '// mark:KFP_RESOURCES_CPU

                [''step \''index\'', cpu limit: (size_of_bytes / 100Mi).clamp(100m,
                8) with size_of_bytes=\'''' + string_value + ''\''''].map(why, [double(string_value)].map(x,
                x < 0.0 || x >= 9.223372036854776e+18 ? {}[why + '' has a value that
                is negative or too large''] : x).map(v1, [5.0 * [v1].map(t, t < 10485760.0
                ? 10485760.0 : t > 838860800.0 ? 838860800.0 : t)[0]].map(t, t / (524288.0)
                * (t < 9e15 || t / (524288.0) > 1e14 ? 1.0 : 0.999999999999998)).map(x,
                x > 9007199254740991.0 ? {}[why + '' is too large''] : x <= 0.0 ?
                {}[why + '' is zero''] : int(x) + (double(int(x)) < x ? 1 : 0))[0])[0]).map(amount,
                amount == 0 ? "env" : "KFP_RESOURCES_CPU=" + string((amount + 999)
                / 1000))[0]'
              taskOutputParameter:
                outputParameterKey: bytes
                producerTask: size-of
            resources--KFP_RESOURCES_MEMORY:
              parameterExpressionSelector: '// mark:KFP_RESOURCES_MEMORY

                [''step \''index\'', memory limit: (size_of_bytes * 3 + 100Mi).round_up(64Mi).clamp(128Mi,
                6... with size_of_bytes=\'''' + string_value + ''\''''].map(why, [double(string_value)].map(x,
                x < 0.0 || x >= 9.223372036854776e+18 ? {}[why + '' has a value that
                is negative or too large''] : x).map(v1, [67108864.0 * [[(3.0 * v1
                + 104857600.0)].map(t, t / (67108864.0) * (t < 9e15 || t / (67108864.0)
                > 1e14 ? 1.0 : 0.999999999999998)).map(q, q * q > 8e37 ? q : double(int(q))
                + (double(int(q)) < q ? 1.0 : 0.0))[0]].map(t, t < 2.0 ? 2.0 : t >
                1024.0 ? 1024.0 : t)[0]].map(x, x > 9007199254740991.0 ? {}[why +
                '' is too large''] : x <= 1048575.0 ? {}[why + '' is below 1Mi'']
                : int(x) + (double(int(x)) < x ? 1 : 0))[0])[0]).map(amount, amount
                == 0 ? "env" : "KFP_RESOURCES_MEMORY=" + string(amount))[0]'
              taskOutputParameter:
                outputParameterKey: bytes
                producerTask: size-of
            resources--KFP_RESOURCES_MILLICPU:
              parameterExpressionSelector: '// mark:KFP_RESOURCES_MILLICPU

                [''step \''index\'', cpu limit: (size_of_bytes / 100Mi).clamp(100m,
                8) with size_of_bytes=\'''' + string_value + ''\''''].map(why, [double(string_value)].map(x,
                x < 0.0 || x >= 9.223372036854776e+18 ? {}[why + '' has a value that
                is negative or too large''] : x).map(v1, [5.0 * [v1].map(t, t < 10485760.0
                ? 10485760.0 : t > 838860800.0 ? 838860800.0 : t)[0]].map(t, t / (524288.0)
                * (t < 9e15 || t / (524288.0) > 1e14 ? 1.0 : 0.999999999999998)).map(x,
                x > 9007199254740991.0 ? {}[why + '' is too large''] : x <= 0.0 ?
                {}[why + '' is zero''] : int(x) + (double(int(x)) < x ? 1 : 0))[0])[0]).map(amount,
                amount == 0 ? "env" : "KFP_RESOURCES_MILLICPU=" + string(amount))[0]'
              taskOutputParameter:
                outputParameterKey: bytes
                producerTask: size-of
            resources--MKL_NUM_THREADS:
              parameterExpressionSelector: '// mark:MKL_NUM_THREADS

                [''step \''index\'', cpu limit: (size_of_bytes / 100Mi).clamp(100m,
                8) with size_of_bytes=\'''' + string_value + ''\''''].map(why, [double(string_value)].map(x,
                x < 0.0 || x >= 9.223372036854776e+18 ? {}[why + '' has a value that
                is negative or too large''] : x).map(v1, [5.0 * [v1].map(t, t < 10485760.0
                ? 10485760.0 : t > 838860800.0 ? 838860800.0 : t)[0]].map(t, t / (524288.0)
                * (t < 9e15 || t / (524288.0) > 1e14 ? 1.0 : 0.999999999999998)).map(x,
                x > 9007199254740991.0 ? {}[why + '' is too large''] : x <= 0.0 ?
                {}[why + '' is zero''] : int(x) + (double(int(x)) < x ? 1 : 0))[0])[0]).map(amount,
                amount == 0 ? "env" : "MKL_NUM_THREADS=" + string((amount + 999) /
                1000))[0]'
              taskOutputParameter:
                outputParameterKey: bytes
                producerTask: size-of
            resources--NUMEXPR_NUM_THREADS:
              parameterExpressionSelector: '// mark:NUMEXPR_NUM_THREADS

                [''step \''index\'', cpu limit: (size_of_bytes / 100Mi).clamp(100m,
                8) with size_of_bytes=\'''' + string_value + ''\''''].map(why, [double(string_value)].map(x,
                x < 0.0 || x >= 9.223372036854776e+18 ? {}[why + '' has a value that
                is negative or too large''] : x).map(v1, [5.0 * [v1].map(t, t < 10485760.0
                ? 10485760.0 : t > 838860800.0 ? 838860800.0 : t)[0]].map(t, t / (524288.0)
                * (t < 9e15 || t / (524288.0) > 1e14 ? 1.0 : 0.999999999999998)).map(x,
                x > 9007199254740991.0 ? {}[why + '' is too large''] : x <= 0.0 ?
                {}[why + '' is zero''] : int(x) + (double(int(x)) < x ? 1 : 0))[0])[0]).map(amount,
                amount == 0 ? "env" : "NUMEXPR_NUM_THREADS=" + string((amount + 999)
                / 1000))[0]'
              taskOutputParameter:
                outputParameterKey: bytes
                producerTask: size-of
            resources--OMP_NUM_THREADS:
              parameterExpressionSelector: '// mark:OMP_NUM_THREADS

                [''step \''index\'', cpu limit: (size_of_bytes / 100Mi).clamp(100m,
                8) with size_of_bytes=\'''' + string_value + ''\''''].map(why, [double(string_value)].map(x,
                x < 0.0 || x >= 9.223372036854776e+18 ? {}[why + '' has a value that
                is negative or too large''] : x).map(v1, [5.0 * [v1].map(t, t < 10485760.0
                ? 10485760.0 : t > 838860800.0 ? 838860800.0 : t)[0]].map(t, t / (524288.0)
                * (t < 9e15 || t / (524288.0) > 1e14 ? 1.0 : 0.999999999999998)).map(x,
                x > 9007199254740991.0 ? {}[why + '' is too large''] : x <= 0.0 ?
                {}[why + '' is zero''] : int(x) + (double(int(x)) < x ? 1 : 0))[0])[0]).map(amount,
                amount == 0 ? "env" : "OMP_NUM_THREADS=" + string((amount + 999) /
                1000))[0]'
              taskOutputParameter:
                outputParameterKey: bytes
                producerTask: size-of
            resources--OPENBLAS_NUM_THREADS:
              parameterExpressionSelector: '// mark:OPENBLAS_NUM_THREADS

                [''step \''index\'', cpu limit: (size_of_bytes / 100Mi).clamp(100m,
                8) with size_of_bytes=\'''' + string_value + ''\''''].map(why, [double(string_value)].map(x,
                x < 0.0 || x >= 9.223372036854776e+18 ? {}[why + '' has a value that
                is negative or too large''] : x).map(v1, [5.0 * [v1].map(t, t < 10485760.0
                ? 10485760.0 : t > 838860800.0 ? 838860800.0 : t)[0]].map(t, t / (524288.0)
                * (t < 9e15 || t / (524288.0) > 1e14 ? 1.0 : 0.999999999999998)).map(x,
                x > 9007199254740991.0 ? {}[why + '' is too large''] : x <= 0.0 ?
                {}[why + '' is zero''] : int(x) + (double(int(x)) < x ? 1 : 0))[0])[0]).map(amount,
                amount == 0 ? "env" : "OPENBLAS_NUM_THREADS=" + string((amount + 999)
                / 1000))[0]'
              taskOutputParameter:
                outputParameterKey: bytes
                producerTask: size-of
            resources--RAYON_NUM_THREADS:
              parameterExpressionSelector: '// mark:RAYON_NUM_THREADS

                [''step \''index\'', cpu limit: (size_of_bytes / 100Mi).clamp(100m,
                8) with size_of_bytes=\'''' + string_value + ''\''''].map(why, [double(string_value)].map(x,
                x < 0.0 || x >= 9.223372036854776e+18 ? {}[why + '' has a value that
                is negative or too large''] : x).map(v1, [5.0 * [v1].map(t, t < 10485760.0
                ? 10485760.0 : t > 838860800.0 ? 838860800.0 : t)[0]].map(t, t / (524288.0)
                * (t < 9e15 || t / (524288.0) > 1e14 ? 1.0 : 0.999999999999998)).map(x,
                x > 9007199254740991.0 ? {}[why + '' is too large''] : x <= 0.0 ?
                {}[why + '' is zero''] : int(x) + (double(int(x)) < x ? 1 : 0))[0])[0]).map(amount,
                amount == 0 ? "env" : "RAYON_NUM_THREADS=" + string((amount + 999)
                / 1000))[0]'
              taskOutputParameter:
                outputParameterKey: bytes
                producerTask: size-of
            resources--cpu_limit:
              parameterExpressionSelector: '// mark:cpu_limit

                [''step \''index\'', cpu limit: (size_of_bytes / 100Mi).clamp(100m,
                8) with size_of_bytes=\'''' + string_value + ''\''''].map(why, [double(string_value)].map(x,
                x < 0.0 || x >= 9.223372036854776e+18 ? {}[why + '' has a value that
                is negative or too large''] : x).map(v1, [5.0 * [v1].map(t, t < 10485760.0
                ? 10485760.0 : t > 838860800.0 ? 838860800.0 : t)[0]].map(t, t / (524288.0)
                * (t < 9e15 || t / (524288.0) > 1e14 ? 1.0 : 0.999999999999998)).map(x,
                x > 9007199254740991.0 ? {}[why + '' is too large''] : x <= 0.0 ?
                {}[why + '' is zero''] : int(x) + (double(int(x)) < x ? 1 : 0)).map(n,
                n % 1000 == 0 ? string(n / 1000) : string(n) + ''m'')[0])[0])[0]'
              taskOutputParameter:
                outputParameterKey: bytes
                producerTask: size-of
            resources--memory_limit:
              parameterExpressionSelector: '// mark:memory_limit

                [''step \''index\'', memory limit: (size_of_bytes * 3 + 100Mi).round_up(64Mi).clamp(128Mi,
                6... with size_of_bytes=\'''' + string_value + ''\''''].map(why, [double(string_value)].map(x,
                x < 0.0 || x >= 9.223372036854776e+18 ? {}[why + '' has a value that
                is negative or too large''] : x).map(v1, [67108864.0 * [[(3.0 * v1
                + 104857600.0)].map(t, t / (67108864.0) * (t < 9e15 || t / (67108864.0)
                > 1e14 ? 1.0 : 0.999999999999998)).map(q, q * q > 8e37 ? q : double(int(q))
                + (double(int(q)) < q ? 1.0 : 0.0))[0]].map(t, t < 2.0 ? 2.0 : t >
                1024.0 ? 1024.0 : t)[0]].map(x, x > 9007199254740991.0 ? {}[why +
                '' is too large''] : x <= 1048575.0 ? {}[why + '' is below 1Mi'']
                : int(x) + (double(int(x)) < x ? 1 : 0)).map(n, ([[1099511627776,
                ''Ti''], [1073741824, ''Gi''], [1048576, ''Mi''], [1000000000, ''G''],
                [1000000, ''M''], [1024, ''Ki''], [1000, ''k'']].map(u, n > 0 && n
                % u[0] == 0, string(n / u[0]) + u[1]) + [string(n)])[0])[0])[0])[0]'
              taskOutputParameter:
                outputParameterKey: bytes
                producerTask: size-of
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
  inputDefinitions:
    parameters:
      mebibytes:
        defaultValue: 20.0
        isOptional: true
        parameterType: NUMBER_INTEGER
schemaVersion: 2.1.0
sdkVersion: kfp-KFP_VERSION
