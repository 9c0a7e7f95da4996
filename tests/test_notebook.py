"""The example notebook, in a real kernel."""

import nbformat
import pytest
from nbclient import NotebookClient

from tests.helpers import ROOT

SIZE = "EPISODES, UPDATES = 200, 2000"


@pytest.mark.slow
def test_it_goes_from_a_data_frame_to_an_export_and_shows_its_progress(tmp_path):
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4)
    (first,) = (cell for cell in notebook.cells if SIZE in cell.source)
    first.source = first.source.replace(SIZE, "EPISODES, UPDATES = 12, 20")
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = "".join(output.get("text") or output["data"]["text/plain"] for output in outputs)
    for part in ("12 episodes", "3 runs in 1 stack", "0%|", "sure_gain", "level_mean", "takes observation"):
        assert part in shown
    assert "Warning:" not in shown
    assert (tmp_path / "outputs/tank.onnx").is_file()
    assert list(tmp_path.glob("outputs/*/*_sweep/figures/valve_when_low.pdf"))
