"""Make `.venv` and install eoc into it with uv: `python scripts/set_up.py [EXTRA]`.

Keep its syntax old, so that an old Python gets as far as the message about its version.
"""

import ast
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

NEEDED = (3, 15)
UV = "uv==0.14.0"
FOLDER = Path(".venv")
PYTHON = str(FOLDER / "bin" / "python")
# uv reads none of pip's settings. Each has uv's variables, and what separates several values.
PIP_SETTINGS = {
    "index-url": (("UV_DEFAULT_INDEX", "UV_INDEX_URL"), " "),
    "extra-index-url": (("UV_INDEX", "UV_EXTRA_INDEX_URL"), " "),
    "find-links": (("UV_FIND_LINKS",), ","),
    "trusted-host": (("UV_INSECURE_HOST",), " "),
    "cert": (("SSL_CERT_FILE",), " "),
}


def require_python():
    if sys.version_info < NEEDED:
        found = sys.version.split()[0]
        sys.exit(f"eoc needs Python 3.15 or later, and this is {found}. Try make PYTHON=python3.15")
    is_old = [PYTHON, "-c", f"import sys; sys.exit(sys.version_info < {NEEDED})"]
    if os.path.exists(PYTHON) and subprocess.call(is_old):
        sys.exit("eoc needs Python 3.15 or later, and .venv has an older one. Delete .venv.")


def uv_environment():
    """The environment, with pip's choice of indexes wherever uv's variables make none."""
    listing = subprocess.check_output([PYTHON, "-m", "pip", "config", "list"], text=True)
    settings = dict(line.split("=", 1) for line in listing.splitlines() if "=" in line)
    environment = dict(os.environ)
    for name, (variables, separator) in PIP_SETTINGS.items():
        keys = [f"{section}.{name}" for section in (":env:", "install", "global")]
        given = [ast.literal_eval(settings[key]) for key in keys if key in settings]
        if given and environment.keys().isdisjoint(variables):
            environment[variables[0]] = separator.join(given[0].split())
            if name == "extra-index-url":  # As pip does, look in every index for a version.
                environment.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")
    return environment


def install(extras):
    venv.create(FOLDER, symlinks=True, with_pip=True)
    uv = shutil.which("uv")
    if uv is None:
        quietly = ["--quiet", "--disable-pip-version-check"]
        subprocess.check_call([PYTHON, "-m", "pip", "install", *quietly, UV])
        uv = str(FOLDER / "bin" / "uv")
    project = f".[{','.join(extras)}]" if extras else "."
    line = [uv, "pip", "install", "--python", PYTHON, "-c", "constraints.txt", "-e", project]
    subprocess.check_call(line if sys.stderr.isatty() else [*line, "-q"], env=uv_environment())


if __name__ == "__main__":
    require_python()
    try:
        install(sys.argv[1:])
    except subprocess.CalledProcessError as error:
        sys.exit(f"Set-up failed in: {' '.join(error.cmd)}")
