"""The name by which the runners of earlier releases start `readers/tensors.py`."""

import sys

if __name__ == "__main__":
    from snaketune.readers.tensors import main

    main(sys.argv[1])
