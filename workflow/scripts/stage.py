"""A stage's job under a stock executor: `stage.py RUN_FILE STAGE NUMBER CORES`."""

import sys

from snaketune import SnaketuneError
from snaketune.driver.inline import run_inline

if __name__ == "__main__":
    try:
        run_inline(*sys.argv[1:])
    except SnaketuneError as error:
        sys.exit(str(error))
