import os
import sys

if __name__ == "__main__":
    # `python -m` puts the working folder first, where any file could stand in for a library.
    if sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(__file__)):
        del sys.path[0]
    from rlcli.cli.main import run

    run()
