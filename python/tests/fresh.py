import os
import subprocess
import sys


def run_python(script, **environment):
    """The output of a script in a fresh process, which must succeed."""
    done = subprocess.run(
        [sys.executable, "-c", script],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | environment,
    )
    assert done.returncode == 0, (done.returncode, done.stderr)
    return done.stdout
