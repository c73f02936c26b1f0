"""`hf-ltl train` as a script, for launchers that require a file. It takes the same arguments.

accelerate launch --config_file scripts/accelerate/multi_gpu.yaml scripts/train.py log.xes --output-dir out
"""

import sys

from hf_ltl.__main__ import run

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    run()
