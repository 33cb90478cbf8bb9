"""The recorded kernel, driven as Jupyter drives it."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
from jupyter_client.manager import KernelManager

from workplace import doubles, set_up, simulated_driver

LOOP = "data = allocate()\nfor _ in range(20):\n    launch(data)\n    cuda.cuMemcpyDtoH_v2(word, data, WORD)"


class Notebook:
    def __init__(self, manager: Any) -> None:
        self.manager, self.client = manager, manager.client()

    def run(self, cell: str, interrupts: bool = False) -> str:
        """What is shown under the cell."""
        shown = []

        def show(message: dict[str, Any]) -> None:
            shown.append(message["content"].get("text", "") + message["content"].get("ename", ""))
            if interrupts and message["msg_type"] == "stream":
                self.manager.interrupt_kernel()

        self.client.execute_interactive(cell, output_hook=show, timeout=300, stop_on_error=False)
        return "".join(shown)


@contextmanager
def notebook(folder: Path, patch: pytest.MonkeyPatch, driver: Mapping[str, str], *options: str) -> Iterator[Notebook]:
    subprocess.run([sys.executable, "-m", "cuvet.notebook", "install", "--prefix", folder, *options], check=True)
    patch.setenv("JUPYTER_PATH", str(folder / "share/jupyter"))
    manager = KernelManager(kernel_name="cuvet", transport="ipc", ip=str(folder / "k"), shutdown_wait_time=120)
    manager.start_kernel(cwd=folder, env={**os.environ, **driver, "IPYTHONDIR": str(folder / "ipython")})
    opened = Notebook(manager)
    try:
        opened.client.start_channels()
        opened.client.wait_for_ready(timeout=120)
        yield opened
    finally:
        opened.client.stop_channels()
        manager.shutdown_kernel()


def test_findings_name_the_cell_and_quote_its_line(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    set_up(tmp_path)
    quoted = "   |   cuda.cuMemcpyDtoH_v2(word, data, WORD)\n"
    with notebook(tmp_path, monkeypatch, {}, "--record=--driver sim") as it:
        assert it.run("from simulated import *") == ""
        assert f"--> In[2].py:4, in <module>\n{quoted}" in it.run(f"\n\n{LOOP}")
        assert it.run("cuda.cuMemFree_v2(data);") == ""
        stale = it.run("cuda.cuMemcpyDtoH_v2(word, data, WORD);")
        assert "error[illegal-address]" in stale and "freed at In[3].py:1" in stale
        assert f"--> In[5].py:6, in <module>\n{quoted}" in it.run(f"%%time\n\n{LOOP}")
        assert f"--> In[6].py:5, in inner\n{quoted}" in it.run(f"%%timeit -n 1 -r 1\n{LOOP}")
        assert quoted in it.run(f"%%capture\n{LOOP}")
        assert "KeyboardInterrupt" in it.run("import time; print(flush=True); time.sleep(200)", interrupts=True)
        assert quoted in it.run(LOOP)
    [trace] = tmp_path.glob("cuvet-notebooks/*/trace.cuvet")
    report = subprocess.run(["cuvet", "analyze", trace], cwd=tmp_path, capture_output=True, text=True).stdout
    assert f"/In[2].py:4, in <module>\n{quoted}" in report and 'inside "In[2]"' in report, report
    assert "INCOMPLETE" not in report


def test_pytorch(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    with notebook(tmp_path, monkeypatch, doubles()) as it:
        assert it.run("import torch\nx = torch.ones(8, device='cuda')\ndef log(loss):\n    return loss.item()") == ""
        assert it.run("for _ in range(20):\n    x += 1\nlog(x.sum());") == ""
        shown = it.run("for _ in range(20):\n    x += 1\n    log(x.sum())")
        kept = it.run("outputs = [x.repeat(9999) for _ in range(20)]")
        assert kept.startswith("not checked by leak: memory in tensors grows") and "In[4].py:1" in kept, kept
        full = it.run("torch.empty(1 << 40, device='cuda')")
        assert "[failed-call]" in full and "20 tensors" in full and "In[4].py:1" in full, full
    assert "the loop at In[3].py" in shown and "--> In[1].py:4, in log\n   |   return loss.item()" in shown, shown


def test_a_range_does_nothing_in_a_program_that_is_not_recorded() -> None:
    script = "import cuvet, sys\n@cuvet.range('a')\ndef f(): return 7\nprint(f(), 'pytest' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], env={**os.environ, **simulated_driver()}, capture_output=True)
    assert done.stdout == b"7 False\n"
