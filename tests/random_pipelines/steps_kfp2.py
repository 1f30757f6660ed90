"""The top of a random pipeline's file on KFP 2."""

from kfp import dsl


def component(name, function):
    function.__name__ = name
    step = dsl.container_component(function)
    return lambda **arguments: step(**arguments).set_caching_options(False)


def shell(script, *words):
    return dsl.ContainerSpec("busybox:1.36", ["sh", "-c", script, *words])


def worker(name):
    def work(tag: str, note: str):
        return shell('echo "$1" "$2"', name, tag, note)

    return component(name, work)


def copier(name, kind):
    def copy(tag: str, value: kind, result: dsl.OutputPath(kind)):
        return shell('mkdir -p "${3%/*}"; printf %s "$2" > "$3"', name, tag, value, result)

    return component(name, copy)


def writer(name):
    def write(tag: str, value: int, result: dsl.Output[dsl.Dataset]):
        script = 'mkdir -p "${3%/*}"; head -c "$2" /dev/zero > "$3"'
        return shell(script, name, tag, value, result.path)

    return component(name, write)
