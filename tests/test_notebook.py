"""Reading inside a Jupyter kernel."""

import subprocess
import sys

# DuckDB detects Jupyter once for each process, by these attributes of IPython.
KERNEL_SCRIPT = """
import sys, types

ipython = sys.modules["IPython"] = types.ModuleType("IPython")
ipython.get_ipython = lambda: types.SimpleNamespace(config={"IPKernelApp": {}})
sys.modules["ipywidgets"] = None

import cofi_rs

print(len(cofi_rs.read(cofi_rs.datasets.example_files()[0])))
"""


def test_read_works_in_kernel_without_ipywidgets():
    process = subprocess.run([sys.executable, "-c", KERNEL_SCRIPT], capture_output=True, text=True)
    assert process.stdout.strip() == "3200", process.stderr
