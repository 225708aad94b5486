"""The name by which a driver's job that release 0.2.0 left in a queue starts."""

import runpy

if __name__ == "__main__":
    runpy.run_module("snaketune.driver.driver_job", run_name="__main__")
