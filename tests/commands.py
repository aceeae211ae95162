"""Runs commands as a user would. `shortlist` runs in this process, which spares each one the import of Feast."""

import ast
import contextlib
import subprocess
import sys
from pathlib import Path

from typer.testing import CliRunner

from shortlist.cli.main import app

CHECKOUT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent


def run_shortlist(workspace, *words):
    with contextlib.chdir(workspace):
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_program(folder, *words, env=None):
    result = subprocess.run(list(map(str, words)), cwd=folder, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def as_flags(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
