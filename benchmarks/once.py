"""One measurement, in a process of its own: TOOL SHAPE STEPS PATH."""

import json
import resource
import sys
import time
import warnings
from pathlib import Path

from benchmarks import pipelines

if __name__ == "__main__":
    tool, shape, steps, path = sys.argv[1:]
    warnings.simplefilter("ignore")
    work = getattr(pipelines, tool)(shape, int(steps), Path(path))
    start = time.process_time()
    work()
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([seconds, peak if sys.platform == "darwin" else peak * 1024]))
