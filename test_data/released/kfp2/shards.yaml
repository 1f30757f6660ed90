# PIPELINE DEFINITION
# Name: shards
components:
  comp-for-loop-1:
    dag:
      tasks:
        process:
          cachingOptions:
            enableCache: true
          componentRef:
            name: comp-process
          dependentTasks:
          - sizes-for-process
          inputs:
            parameters:
              resources--cpu_limit:
                taskOutputParameter:
                  outputParameterKey: cpu_limit
                  producerTask: sizes-for-process
              resources--cpu_request:
                taskOutputParameter:
                  outputParameterKey: cpu_request
                  producerTask: sizes-for-process
              resources--memory_limit:
                taskOutputParameter:
                  outputParameterKey: memory_limit
                  producerTask: sizes-for-process
              resources--memory_request:
                taskOutputParameter:
                  outputParameterKey: memory_request
                  producerTask: sizes-for-process
              shard:
                componentInputParameter: pipelinechannel--list-shards-Output-loop-item
                parameterExpressionSelector: parseJson(string_value)["id"]
          taskInfo:
            name: process
        sizes-for-process:
          cachingOptions:
            enableCache: true
          componentRef:
            name: comp-sizes-for-process
          inputs:
            parameters:
              cpu:
                componentInputParameter: pipelinechannel--list-shards-Output-loop-item
                parameterExpressionSelector: parseJson(string_value)["cpu"]
              mebibytes:
                componentInputParameter: pipelinechannel--list-shards-Output-loop-item
                parameterExpressionSelector: parseJson(string_value)["mebibytes"]
              order:
                runtimeValue:
                  constant: '{"step": "process", "sizes": {"cpu_request": ["value",
                    [["cpu"]], ""], "cpu_limit": ["value", [["cpu"]], ""], "memory_request":
                    ["value", [["mebibytes"], "Mi"], ""], "memory_limit": ["value",
                    [["mebibytes"], "Mi"], ""]}}'
          taskInfo:
            name: sizes-for-process
    inputDefinitions:
      parameters:
        pipelinechannel--list-shards-Output:
          parameterType: LIST
        pipelinechannel--list-shards-Output-loop-item:
          parameterType: STRING
  comp-list-shards:
    executorLabel: exec-list-shards
    outputDefinitions:
      parameters:
        Output:
          parameterType: LIST
  comp-process:
    executorLabel: exec-process
    inputDefinitions:
      parameters:
        shard:
          parameterType: STRING
  comp-sizes-for-process:
    executorLabel: exec-sizes-for-process
    inputDefinitions:
      parameters:
        cpu:
          parameterType: STRING
        mebibytes:
          parameterType: STRING
        order:
          parameterType: STRING
    outputDefinitions:
      parameters:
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
    exec-list-shards:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - list_shards
        command:
        - sh
        - -c
        - "\nif ! [ -x \"$(command -v pip)\" ]; then\n    python3 -m ensurepip ||\
          \ python3 -m ensurepip --user || apt-get install python3-pip\nfi\n\nPIP_DISABLE_PIP_VERSION_CHECK=1\
          \ python3 -m pip install --quiet --no-warn-script-location 'kfp==2.18.2'\
          \ '--no-deps' 'typing-extensions>=3.7.4,<5; python_version<\"3.9\"' && \"\
          $0\" \"$@\"\n"
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef list_shards() -> list:\n    return [\n        {\"id\": \"small\"\
          , \"cpu\": \"250m\", \"mebibytes\": 128},\n        {\"id\": \"large\", \"\
          cpu\": 1, \"mebibytes\": 1024},\n    ]\n\n"
        image: python:3.12-slim
    exec-process:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - process
        command:
        - sh
        - -c
        - "\nif ! [ -x \"$(command -v pip)\" ]; then\n    python3 -m ensurepip ||\
          \ python3 -m ensurepip --user || apt-get install python3-pip\nfi\n\nPIP_DISABLE_PIP_VERSION_CHECK=1\
          \ python3 -m pip install --quiet --no-warn-script-location 'kfp==2.18.2'\
          \ '--no-deps' 'typing-extensions>=3.7.4,<5; python_version<\"3.9\"' && \"\
          $0\" \"$@\"\n"
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef process(shard: str):\n    print(f\"processing {shard}\")\n\n"
        image: python:3.12-slim
        resources:
          resourceCpuLimit: '{{$.inputs.parameters[''resources--cpu_limit'']}}'
          resourceCpuRequest: '{{$.inputs.parameters[''resources--cpu_request'']}}'
          resourceMemoryLimit: '{{$.inputs.parameters[''resources--memory_limit'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''resources--memory_request'']}}'
    exec-sizes-for-process:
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
        - QlpoOTFBWSZTWRwlkM4AJVrfgGAQcv/////v////////YC5+96J7Yg93c3RR3Z0J24ukA6rSAjQyKEJvuo5rRfbRRzveX28PrQdde+4E9fHufHrTay2Iq96EW9629nvfd3Z8G+x3dzumy+7XZbub19fXbK8O9neywb13TbthDs87nV3krvNe7eut6SnHT220sVnbe+A00QI0AJoJiGgRiJ6Mgake0I1I2p7Qoek00egSmgQghNAmkFMNPJT0RtNQGjIGgAaGhp6gCQUIgE1NSPTap+qNGEDQDQ0GQAAA0AASaSJENRT9qE9NKZlNJ/qKfqaYpkwR6RoBggwhpiAIkiRoaJ6U9DJU/SjxTyn6pp+qep6npPSHhNI8keUGRjUAxBEkQmgARpMEBGEaGUQ0e1JmKeoaeobUA9IHu9n2H2R9/wtbUmoGCnNl93GxlHXh4GRSQtAqDRQ4cgzLL/jan42YwxA0w+JmMiJtzir0z5NtjR2atg918V+rvDSeptI+eI+cw5FOjeL2+jWHHDmKiMRa1iPmarP80hyZMnFqs4Yf1ubBsgxTlSqIIIoiG2231X63ZdH7f49+TmmxGCd9C9ur6jIX2jPRYPiLHqbFJ1kY0HRno4w6dp+zeGPjQ7PkdYuRoZFLxqshB930Ncb2O+eOBpxvD43z3ll2kheCT3DoZU/54NV8Ywl5OGBZxMS3g/CMVE7koMRRUUi8+eYx4pzb367uXPN3esWR7SNxxeuzbj46wZ1u6ackzV0sfCbXvw6ym/8Npz62sXNnofVrTPFoLxgpxhy12uWNp+X8YTvq8PlEazknacQ9OrJZ575LkOqeM4vi3ceN93Bjy6b7OgYxb7YBD3QJIoKqIqxRYCiMBQRiyKIgsioxVjGAgkEYsYIxYsEEUVgLAiigxBVUFRgosVRBgpBRVFioyKCqcpk6s/l+Cw8NzYP846bjx34dHmn5p/llWRZsFdUc9JWUcHVPCw+hSLIuYGt7ZtBaeZGyILRLzQek1DTAPDsnYc9Elja5dcaeeOrh8LPJjxLoCNRjbUhZTbR1E01ksKyGMiwY4BcS9MoF6G9x3nAqCyKTUg6SVhYltWQqKx6zT4pNDeaaD/eGyQUlnBDmcvwts+0xKIRTMVxwppLc+1lhr+tjx+8rmX5rwNKu5v+o6406CeV+kAZs23tj3e428hsgvQNn1tTWuI98TGlgL3zOF/1iN9WfJw8a6nPS2xJc3GE+uB2OerBW5UGs45UMSxojZmZmec5Iw96mEiN72OOucsZrc2Y5514nm5mZXFBF8E0fL0QwlRCL7eKwWxtyCaFuookIgYAUBii6MJsIS+jObMr4aOpr1KuqbHrLRuJ8oXfvEqc/7Rybmkh7GchJkhM484nC61U12YpubOhLflvRWjUT7LUXEbsnsnGAgluMeLOsOMisMvJEPos4qzecu1uBWUpy1IsEZgxSsxERnglWKxgm6ejCnudxDSTjdju92H2+XPfrDr+oPLlgiAmD05HGMv6MjBNIa0IQ6j7e9tFYg9y+28NtOkeje+4bPZzHpfPGtmnCSWkkwlOhZXVKxNVUL3dsOo9MQ8MpCrFayvMoYjq35yCuCO7TTh5Jq8m2TA6YEmNjxXPN3N/riOGlCO/h4gwXEHvNwy7ZbNXtDE3GVMMfbojM6UXGYMju4ouAmeWuvuYrcxEZynI1bWn+CqS6vSIHeKPaZ75ksRwmASEcztHhs0IItzpDtGcJQomSzhCgYY9VK2yRbJ2VYtIgMLmod0ePnk9boMmKWOLMNt7fVfbBw/roUzExcL8w0o4AOZYKzOJOKA1PQd9rwNem2CZryUw0sLkenEN5HtoQNpG+41U/knCubCCBZDmCGqvbiKmmfZ0lmBjcRESKxRgrFBYQWCxZEFGIyAosYrDWMS3VXM7jWuLNsx2KDtMFZhO7V4ZvcOLw6dJ53F14vGouq3JTPJfoXteBPidnMiHtJIpve4TxjG/ZSS+gNFljTJQX0kVFIGs+x+VN8tuAlZOm6cEclIVBh256Nq5clT0Yu+uGRzsTjueGEtzcc4W/K1M210mjcjitZ3fMxn9PnNeXHQNtxa6s/Gg5WfliA2d13hTKC1CuMwQaiTTpDmQrYmTw7FU3/znOFYNFXIC73WcxS6JJNZNTlPb9mfUtOC8ShyV32u1m7twpk/+ntJb7+GGMrpUQot8jmn1489ikMD4hQ33kf/vcxxkCCl14txOsFHa1D1XLl5Y0w0QdJw5ormdudUdVbsC4tub3uG3Fu/llC/R176wRrGwcbDaN7/z7vCvZ7fw49V99q+HXyaN5lAPUNzdvUzp3cGLo2O9kVTnbhBmtpTeJjmot4aSD3WDIRyC+pmFGL+LKyrrrhJme/DHtlwQcw5edp/w2rpIWMFQiLBkVe0uPpuFu/Tt0pldstood6Fbc0ZVi8hL70VShU3sgUqRWNKUb9hqHqNvPPj2nPIvDabrRyZOLBlbkUk+dkVlqs1Iz0cqWbKhtaOt79AkPPSlIYrlWpJBTskeB6NGM4dDq1rbOi6vbWHYjLThSjygRIXacDaRevsZ9bohKBlWwXPYBzkDNlEVLg4QR7mP4I+wr8GGtpnCmTHdKdhdaUNynbMwlD/Dh2BBQiLDg0dznlNv3btBGgX9MUvFquLBagprdlosvjFaJYAURNeAFl17Lz1Rfvle7CYO9cTieVsgmWMg1Gqn+bf2e96fn09Svn26dJyi9P2m0QPNlJm8kAXbUjtMJYEC01axzI418YwS9AQR9y/vG0nNtXyLQRUVD7MvFQqHN9Rg8K5QStuhqZ+k7XV6feVh33gme8MIh5D8eoFOeOSuTJsca462cZRMPGOIgp1542vitZ1jc2YM6zeKUPjOCybbdUucc77aMbJb5mvsH2sRLnzbzOVRGtZiaHFvhXTXREWxNcYylbvbcLJOlV9oeCsxiEEofaalPUKA57AiYg91G/YGiqvO3si2UvGuNETtsK5Us0SDHS0sXvYkm5lNYhPviHrm1WT40PUNBqXum6dcoC/GqN74C0TfWW+NQg7QuYveUpqcLqVqfG5dFUr+6vF4kS73vfW+5OjsMv7OJvtzfemQ9TLX18I2y3Uy1mplMKFgXaVRUQl0ZKFNh9ZECyuuWhlko+d/i7kG/IcmvU4u4KJ7fX1OTzl95FNrrL+EdFlEP7ck9O98jVQvI6mshdphdyyc77laoqZvue+W90atWdsBLdcFkMaK2nZZi8ftoe0nybiqyG6djuDnOFJLjz2q5z9zqmL8G2V8SiHFoEJW/adeG8bbP+dzZHhI9f3b7hSDrFSdlCbhJHl9GzqlMd7nbnEfAtz5lXPh0gzrWCXE8LvFHkp5QlzxOziryPfQ2wQ7+JR6HXika8sdT3sVxUYeULA+03gyDrGootq1Ucgw8WpGekGbqbbbS4aY7zkIXKlEsH0ZpLMGdtFmVNLMCDwlFyj2I0j7rEA84Wrs/kg4D1uoaZjVZUBuxCLLkdRieqP4VJTwjEIvr1aURliD5D5617khvDsuXIdtP+NvFv3acncngl3icxBYcGZffg95TFOB0ONbZWKiDrJKEhBXP6NYQHEL2KnRp/FgE0G7uVjDrbQMXdMu7voDjaRmIghxBQxbgPcxKLJbJsMCpUL2kVtQCRHTpmZnXRO9sZujevQoSt4xIEc3cgQjUIpDj1NctRVOMZZdDEUpc89n/cezbbXJumfx+7G3PmlJ32+6WJcrY67eOxNpv36rvk8OKPTv9bxaBsAmN+vo0d5tB0UM/ERrSLZ98NFh8tB82bjjYfpBxta/L66q9O3f8Q5ohGkq8I4jPA+vvuHY3bL+c76Uu7/W+coPsGwqHIqBmZLqNO3tExMlE9PoRt/P8P7acIjVJ357kQB/6gPUYYWDoTL16ggsy299Wbd4VxuG4IBApcB8zz5PqCbA0A17thfFrsV2R+46PDNB4B4Zcea6cr1Rtid5qYpbXq+YxvIEUhHAMlzwkkEzFJI5vZYD2+8P8fw9M32iCOBt2OWEky6GxPb6z0/0Bwnw18px1vR+fvX4Y73EORrM2xUSSSI7ideCdOAgpHfn6S5ZISOilIWznrTGjKLhFMjGvN6mlHO3yct0R+SmZmPx7UCjWzJtLZz1PJ6VOm3CEw+l1GTidxzbtMCFIjC1WmMRpAfqc94dBoQsavabbRUKNkjiPDYAnrPpe8Q5ojRYhhDyQJDWft5BX+dVrUs4lh3EP7FR594C9f8AAoCYmGqI6H4xbT31+GF2zJ9vx2kzOCBl6OO1TUXvuwoquJJrYn1CUFlL5CIsDsglKu+05azxGgrOLqrfL66/SseIY/I0Qkkcx+jfgOtNphE/Gp+o5D0bBLi2aNts4HKGVpocGmqV99LbkiqTsG/dblIPM3iP666Xii6q7LearvhWzIgE+vnBQ/n3eZ0T8eT3NL1xX2Qe4KzAEvPvgvqtzjEQbuqkOMikGQUgrP5SodCtQpiy/AgXlxGDSHTRxlc9FDzTRs4dvB22EVrUMaQGyOYBti6SOsj5PTRumEqKcIHyQ9O2kDDCk0ae+5KhF6y7Iq55K0G+PEWFVng7BDWNxTsPpnGuQ+MrfqPUNbDdVR5749ad/Ln/vGtOhEx7R/OT4kwKm1h/gORucpceX4vXQrcFLUmW2GKUPfzW/tB1UqaqxTzfJcOioK2UagSO/QA/RJ9XT9Fs+2EMqIKOc2OY3dD2vEEZE1KNd1WCQ1UemQXLA8V8asBecF56w9qlPUPkoZ8LLvhAVdRmNPICeKQ50A8+YML1cdiPp+Ujp17fOzHIm4vW1Pj/PVnxDBAsOcjSRT9Bos1LfbGjsyazCHYQocsdLaHCnRU0M106MuffpO/X0YZTHzrdN2I4iunUqOOXI9pSzagnW+DoYHpN8op+MVyWHIpve07GsDoBMEPkAFRQR8An2RAR+s/XNz3AQ7T/Y/Q/yA/QQh7wMTrfMfmfdunrPzDxNAnVjvdQG8Ng8sYB9sCT7/HDYfk0h6At+f68S27ZR5w+PBedju0OnyWvhCS9fzrRqT6H15jwOcqOE7hSi7FRvw5HNPok5Yurxh9snEWA5v465SO+cb96OQ8Gz2SdmkCRSPKUHO5x9vv/5ND/K8e8UL5VJTKaoqmeYC5iXJRcV7Vi8WsRTWHMPNFCkKqfyRDgkYDc9gDYxhaQ2MoNODiCxYsYfGWFFeYnJ7B27W5qJocY3At2kWT09PRfrPw9EyybnA7iBuzd/HbKg5PQ4HQ9Mmy50HND2cCmHjS66wvC9/v5HoOtDvJHHwhho4Jifhz/E1Pz53TQm2x8jyH3AdCAUHanmDzm8fBPU3A7QoyOs+4CNHgnudX7+Rw4kNRPpPuwltj4956jiZifoAWdg/SN07DMQKUpYAdljxvWaChB87OCqtHSgFFM/KNYgIImI6gfSMzLrxTeatcDHP934HIydpxi8qqTnq20lwLhw2jjDthhMUY5zRRaModZMdPcLMeRTGWi7cA4W9uu7toC8SyGvYZngHlIQD6Unalyi65Js001urfrrS23d4JbOEIR4vnPaYL5hN56DisdmzcQ+w4WLXnp9W38Qqu3YB3PH5O4AosZMXtfgNOh17P6zwwTLTJBkNxA2iWMz1riWAIB6u+wYA87WUspo2GHOgUqL/pdXjEfr+NqRZiLJYyoVqGdCUgkEBNNSBvcmY2MU80SdDZ0JCfqKEC4EeJGbRET9Rx1ftnoLAuzoKHYlYyJBGkQcHjAAUhxqB1FfqKFP3HYcf5HnENJzQ2HQMki4tFCZJ5JcTmvb7lR4bhPC1HkZ+ExyOBgP04puYcvIW50JDiPEOy34ue95V72j2IJwcHU4anw/KF+fOvf7R5KhT6hg+EFefp+6p3H0nVVKTh6Sq/hSOhSvM9f6EEue5g0u/4U19t8xFUeStLw5PbY5r4rC9N8LRTVKpx+bsHOkJq1IBDBnu+KjRjH8vPZ9R+v6PDqj5v0+/Li0ziNNtiadobFmwW1Q57/qfypn/x8uvP1ehU97Rn+J7ZrdYvvLo85mi5M5v6rkOX+UhxN93/LnGySVVVu9o0EHMRAXMbAa2cNcvCeRFYjGxKSB/n96Hy4x42uCogHXQoAHZ8KAPEdbU+ZfkjlhJ2ncO29/S/MbF14GUnGjUa2sMnRbKpVyepvWTifqCBpL7GwGNi+meEwdJtp9qejj43slHqO0+k/YXn07p5Lr/7lf173e7qegRPlqwsVUVYHw/YsHj4KwtXe2OjMKD/Af90Gu6c/rfeSE3t3m7IWsyOHXWuA5w27Vim/xNFhgsTsi4Q55jwlA2PVsO0cHe5JcKB3ZLjYIExNA5RrKHUhdGzJg4IvVmI5ElWvxd3W5kd1+gAazGztwS0PhHLvl88Z6W9c6YGYnaKNQkomHJB/UHB00F5ndevahZBizz0UFgodiFMA9OfV7NHKKLFYLFUDPUSkh/T9Ap/gUWDCGjvClTIPlRnIbgKEPO5BtLDzF/RchDrMyCnJcF6FpQh4GvVMOw7Rp1h1sNbduCH5FjtLIw9AZdvBP4B33yfyHIQT+MCERZBbG3PpzC0A1UFEgsgD5SKYhCKjxy+Mo8aqTuCo99Pph/GDealPBaPU+k9cA82QifVQBREtbbIYPVinxB6dDSFj2ydyJm1pOCd638oN1R8Rzv5+F4Qgepv1wXQHMak7umwtai8fYQvlCn2w1CD0jDLBeiqEoJKAyCgsREwOYwBCMMPLqqiKgeRAGEPAPCKKX8KKHQLgHjIB34IFjsXYbNKfv2nafmd/LpGk+nj4vmv4PUdG3+AG6jWHa3FuAYkHAx10kuGAXEY+OBlDE8fXZrbWTJmUDkHiVoY8Iy4eYDjQfaYG3LKyZGfWVq7steN27SRJakKvEFJhmslykhETU84fIe8MDQBGJvkvUCqGaJ6MIJdJCIfwoN5HbmuziTaExLuIfsFgvEME0BBMmGrnVlzSrdVOWrbMYF4ewL6nZVSAFSESIb2l8XsCXgXUrDMGIYMA9mUiIYuPGjXy2nESgKbTZiqI4uUqtLS2sHaUHESLJQqttqJa7wi5aXELo5aNEYH13t2IbN5DlA3gQdgbAKxY6QM2hDmskjBWMRYiKAiJFRFUQUSDGGedUzFyyeVrx5odeI4GEmiBZva07qCjCYToHZ5gL4YD7OdzctvTTNQ0B5Pl2xCZW2jkoqAV/gh5Hr+dCN+rOYV9Ee1yniYZpFWDDV70nPZYzuiD9vjFb1sKBoThmIkaWE7Rw6WItXT5IDAChq32OPG53L3nlGwCCnN4CpsgkZZVnD74izcpEZfetq+Gax8cSpg2Jy/QQs9NYrdl1FyoWUWzmpObrk2Wehpje6ZUWE5uHDbfSjlNrpNLTIJ6cYZWXwcaAxIkdB4hcEjxGSECbW4kZHIHOdGsWZB61AjGOuMLnaKtmGHVCeU8ukoEmJotxChFT01d0CwnehEZmDSu2HZ7JMFEtF06nEMq1XcTa5BuYGhMCEQyNynVxGO4lWuA6EdFG1HV1BZi5hwY/fynKBx2bNWvMqKFYoWiy6zsOcs8APO5lGABj3BPr9+KgGsICFBSShKUNoxMHHSHJCpaBvFW5uAUeC7yJ9chAWL7UKogxFgP6bL0PSIQ8wBZ1ihnqsh24xB5Nh5AMVDCaMqiu4Adu8UJKhI1CRrTRUUKg6VyDnETyDlww+Y0Liocg1JXlcZgqbtJt09SfZsrVHgXygVr+o8gtAJApwMhPkJInVNgwSDsHdkw4JQwWiCRgJzkMtTf90WRkTE3Oze7xuPS3d/HWOoK96CPUiBTjWLRegFugoMckht0dmh+lBE+g9RmZ40Z+wv5L+EYTI1SiF4HjC8JFkStPRTh8400WXEJMzMUCunmYTuSKVLQGlEPEIMQXbIF1KgRg5FDj8fNlVHos0sC4ciBiaYAgdj2BhsH6rlxgeHmK7y3M85EJnSlRGEEkUxYnRR2vI6zqoVOrcbjnyeJGSQ9lKrAUUtqqKgqrEBFQYLEUWSVJKxYAiRisRiKLGI2lkIq2liwYxpqe/4+vUonUhRaNMxYZEUlF/kbJrRhkeRzHnC2ihFFrJIYkkhWBEBn3/1+jgbf15Fj7depeIdmPODhmY6uq972harpx92GRrCYUmJUWxKviqUz6KuJkYmIXZy+32aPbZQPnYsVjBD6KUV9biYzHzC7pziOZljJ0DDtNigyRHdLFmxMsFBS0oriVS2VNlnu2GYfFAGVjSZk+KKyQiQ0BkBuRLFlI0nBF4RFP2kbObXmrm6BsYQcdS06lSzr20EGuKME7nvk0y63rEp72fSZ9GIsKTBffmwaYzG9wfW7yEnlJ9lYCCpPJraVBGDFksEKCW0pbRrba1D3n817+0HmGlHZG5Y+OdsikWHyiUZsEMMCigpNBJ9WcowUwRhkIY1tHa97XOzrfh7fRVof200Hi8XeWuPd4arQtPqY9wfFD+cLXL1gY09RkyTrqkgdqnsfjP3koISqgRCRGRA8iaHMD2s9iRYsqsBEy3PUUDTJpk+pmO3TUVwje97NogWhUbELxLRtEvPu3+bgLwQ3mXaHNvXNDEWaV73u2EgSKmaLuEX6UYgkVDvYApJ1E+gGSFKWOWSfgVUggYPcwYM3N5iCv3XeIrEUgB8MQlxQKi4oU7o2USF4dnvCgyTU8PonOZIE5a69VY+rM9+Pz+4M7SiyKyICosjEFGCyKRYBA0Ib95cDdxfgcF563tIpIeeMhUDn101FsQqJYgGA5mdmEOEGpHYCFIHuPJ9FPx9nsk4PbQS083ea1q6rjSYYJVEWloqbQKwixZFFAFgoKIYpGbH3YQkSMt2AnP0PLHVNZVSD3CVgiQpxD2l4+eiI+m4G8Ay0/bBhFV8no4gLOMnWNWP60Q8ObsGy1aAu4BohOZNYsQWTD3QWUVt7AsVSCxYsFUVRSdivTz9D2n4WnfkuZbbSY/OGRBWKMtQ+Q3qWSSHXpO3uCGx0B8wN+teYuIZiUCENIBqgySLYINojzfULu1CEIUtYQJeXPj60bg5UNiENhasxH10/fA37Tc23BtHdgAo60+H3B/ELambLBt594ZeHgQ6HUnsYNgNZPDWexwcwIhvQoWylGanM8RNJ0zdLvlElTFNJssewrW8koiQM0BjA2gZRN0AuiAYjvex9NK30eMmWShol4BaCh/jAPh0w3Qzh77PQ9m7KrCNpkBzgw4Vogvx/b0j5ewy44905d3SqOSPFS2KYV1SzaifPVOe8Ugq9A25AWOIBZtOE3ABkguDBxDhFOAQy7c9pWnVeGuTwttmWrao8YZ7dWBsVGa89y7NBs8+BbQ4ofBCSISAGJFNSEXIVDY3unNpmUURz2WKS4YGEJBkIj9EU0KwFFAGCSdl1mrcbWwojIyawpkRAbClBhloKjcKGIgiRjBFgwXaQoV283aiCCCgqopNKVSttHaWYjlMzbmTG5gmVuXh1tyj2dtqKZiM5koGWpAmRtfiiOJ14BJIOR9zsg8kxR5IFQ7fB2U2LBNCifM1OW/P3d0AR6xhFGKwFFkKqKo2sRylQURGBcnek1DRopqQlYDq0OkzoLQ8cAxKJJvLlICaIhAzFUpIMYjotZjcdcV0xkOB5aA3RS8fMHPsA7BFCdpM7QASBaxC2UJpgykLkVo1ttiiJjCxEWDItSrXbpRQXsiWulorIlemppXYbyn4jMdA8scDsdTDo7J4987auHE9+FWopnWcWQ/GweYC70gj7g82k3gd3hA/ED563B7jYaUfahYu8R2AuMRSBg0k41QBxUw2UpUFZAIkD9vIC8VgQB2BVxTFcc09wR5jHKPk3hmeJ7549l/VEuWrxrLsL52xveOVrQllkX0wP7joWKPy7k6p420DYNii/daA8FoxTDNVGEmyuCsiJGy1T1DL5jekILEpSFikYyFQqhDz6+493feZ7vGddH+tqvqIrCSISKyKEipILtR5Cocc1yNzqMLqeKA+wQ79ghwzunfgn5PUG60n11UCQM0KMl4RULb0ED8ZkdETrzjCrTl+EI4W6smthvdbBJOg89J0mjBKjINjmA+Y8UVZ83aeOW08pmNNobcmhca7hdlrBXXQ/2n12AGw9W0rmEz9HVWFulTLp6Sr5N6SJOTSy8SRg4Re2UKfCL5DAPE7o9SL4yhwGj/YVRBYKIMFkIevrO3vfPPeWcV1DqSW8JoZvgfI3AaF36JwjSkkMcQ44ioW49vammAkNYfX0y5G42lkvr1HJMsE5TCMdEx/Ykk1a9zSjPqD0JJA9aJZJ54l5ftMR25mxkiTfVB4YKmA7iQbkmBC/PQFSNZD7CSGJIsJkEFYVshUCMVAVH0y2dtNQyFgdG0YE9WYeOiY4Cap69Q1hQKNJSLOGCMn2XQJlYQRCylbKMqo2ha2jYMhxYVgmDatLcqBc+JPARCDuwDcvVFJBJIQyQNKchfkkhBWQ+a4Jzs0PUaSgDKIh5EECq1B6ISOob3hLTmF4w6o4cSjvBc7oS++eEuSSQvb0bRIQWKQyMSJsMbvkQlI+iMJtCbfF5yMjsipJkyDnRss4sWDJyhyemqDDEN7AJyOhr5uXdlj5lYsBGRSQXTtFXrDlc0ZO5uJsIhp7U8phwFiMdlKI9AIBaEiRMUXqVQiHeqJ1G3nCZnZkBWh+KyKBCBCJEXZIJCE3KclwtdBbyAQEgkjaClkIesPYKcTU69AWCD/LQVVJW70em/0zXvznLf9X7IYMvkZUDJnQ4AgHdvDRVhUa9ZfFA89LShx3XRG/Q3EcqjEITgHBNDEqMnuU/zymTM0yow4Nl42qDPX7aVGmkw5GuHXsgvo6M9J3eG9yYNRvr6H2MPx4bPvtDbGximZ3Z3Udu13SQk1qkGFdYUM1qae7OYLwhb1LFkFHuBI3yxvUIVmOGOdNnHlqXgUeVDCN1DaeYfvZG/LlIUpnBI0LdN8XkOQcIuRQaQuXLIkQ6esxDc3gf3glIsZEoxawLqysxgKXoWTULA9nu+T492ZDISIMAWE7SHkxFZp8sukny2g7JuRRMyfgRVFVLjpTA4hpHHCfqHuLIS5ZZeRZisqDbjs1o5aseE1a2z4z4Yest6akdHMvlnnkVRdvaBla4S5HkoXkEJEded5A/OVXg04yZXNd549KqbTbo3BDiPyZ6KSU6agQB56mMkSJAX4KQonffAqXJhR0dlhhYMJrb0IDty4JWeHfFG4+esQv5vWphrblMVL4MNT1P5/qTXJhyUvck8fCXinNDkPOzmhjngQtqvWeA/bZ8BmWvDx9q4k6tnfQL4UT6cLqBPEBA5ggFPZuiq7fi+G1WBmgMykRdXOZhkM1cI0bBKxZTzQeCUT9XxohJ04kyk6Yt3IE0n6ogm9WwtnMgaEzaG3GZMwUW62UDUtRB0cN9vZeDDWsvfnFv1gUsy1G0pG1a2Q063aFwmuAgSMzELIoRpAQuFXMzBKMPhQiU6mc7DkmC4YeG3chCuR8Ili9MnxgKa2ximWaAswPWXm6go42+JZk0pXK3KUHRinGkTykTJRtZFTEQ7prUCCEY+svSv4XYYcOE/x2nLIEBQ2oCJBxgLb0JYH1eXBEtjxHNPbg02pIJCRqwmGfTZUCJg7nBFM+ZcXqTb5STtapNRia5lSlXMInbXq8zV85HykKGRkMY3kC7Cobg83ENYHtE9TUmSVeJ0gwFYwUNhDcs35gp7MEzwXwHKRi1CEIkkV5AeRwRMMDrDO8DaQ4nNKTSx5ceOlMJCJCCEgPWEK4qPK6p2k1YjQOeVw3Zt6ZSQrUFWhhEczjBdKuURWawqi+jRhHT0NQ26ek026lEDNDQHSIGxxcXKJDRaWqouvaapinPVteTA4xO6NwpPqQeS6T5vXqCwlwDkojIKqoqMkFgsCIwIcQSLYHwDY8iKOD4UcA6SES5/JjvLxU8KCxe+44uSjy6e/1WORDqq8LDO9blaFwsIjwk4KqGJsPfy4MGcFhWiqcZyPaWwc86xIXoJobFg0opUOapZDh8PSM0WMREC6iBDLck5h3BeeeqRIowTh4buleUMw8ywDj1cQ0PuicSGqLVQyLNBaqgjMo34LdamDODe8diKhFiG6JRsvfqTdKoprxGlM8TIz2aMSHdaRJZO9gXBNJ89DQ5TXGTbVpncHkNnQoYXoxXmdwVu102PYcCyTNGoukgCGfUBvYHE4QkJoaAibdomfnEKAbEkih4TAk2CWRVVdLBC6SElqtuPsI45CnfCQeeRCGlUxNZxE2g8AJsYCu/gEN97etDjb1kPYa9OPX/f3rdg5e7VWPzx5spgmKBejMWCjJNpWBBQI9V9xre4BgIMq0fh+Mn8eFVOdMwv/zsvl9OPZnUdfTu7+RQ/1jufBtQ2z/DMV82CDA/pmLg9XL5sGZVVQzAN5lKm9h1yV6iIaXkHBNxFHoEmV3+MqXnM4iE7axOjqlCIygq3YXu/Yf3ouTGmyeOTVxzxC3AdGFP+aH1Ewy/vd2/6F3JFOFCQHCWQzg=
        image: python:3.12-slim
pipelineInfo:
  name: shards
root:
  dag:
    tasks:
      for-loop-1:
        componentRef:
          name: comp-for-loop-1
        dependentTasks:
        - list-shards
        inputs:
          parameters:
            pipelinechannel--list-shards-Output:
              taskOutputParameter:
                outputParameterKey: Output
                producerTask: list-shards
        parameterIterator:
          itemInput: pipelinechannel--list-shards-Output-loop-item
          items:
            inputParameter: pipelinechannel--list-shards-Output
        taskInfo:
          name: for-loop-1
      list-shards:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-list-shards
        taskInfo:
          name: list-shards
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
