"""The path by which the stored scripts of release 0.2.0 run `submit_files/sandbox.py`."""

import os
import runpy

if __name__ == "__main__":
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    runpy.run_path(os.path.join(package, "submit_files", "sandbox.py"), run_name="__main__")
