import subprocess
import sys


def test_adaptive_tpe_is_loaded_on_use_only():
    code = (
        "import sys, snaketune.search.samplers.lean_hyperopt, hyperopt\n"
        "print('scipy.stats' in sys.modules)\n"
        "print(callable(hyperopt.atpe.suggest), 'scipy.stats' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\nTrue True\n"
