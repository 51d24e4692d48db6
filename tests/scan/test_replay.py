"""A recorded call with a large batch is made again from a few of its rows."""

import numpy as np
import pytest

from largetensor.scan.recorder.calls import Recorder
from largetensor.scan.recording import read_recording
from largetensor.scan.replay import loaded_calls

ROWS = np.ones((1000, 512), "float32")


@pytest.fixture
def replayed(tmp_path):
    """The arguments of each call that is tried, in order."""

    def replay(*args, device=None):
        Recorder(str(tmp_path), ["lib"]).call("builtins:print", lambda *_: None, None, args, {})
        return [call.args for call, _ in loaded_calls(read_recording(tmp_path).calls[0], device)]

    return replay


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_arrays_of_the_batch_are_cut_together_and_the_whole_call_comes_next(replayed, library):
    module, labels = pytest.importorskip(library), np.arange(511, -489, -1) % 512
    cut, whole = replayed(*map(module.asarray, (ROWS, labels, ROWS[0], np.ones(3))))
    assert [tuple(each.shape) for each in cut] == [(4, 512), (4,), (512,), (3,)]
    assert cut[1].tolist() == [511, 510, 509, 508]
    assert whole[1].tolist() == labels.tolist()


@pytest.mark.parametrize(
    "args",
    [
        (ROWS[:100],),
        (ROWS, 1000),
        (ROWS, (ROWS.size,)),
        (ROWS, np.array([3, 900])),
        (ROWS, np.array([0, 10, 1000], "int32")),
        (ROWS[:512], ROWS[0]),
    ],
)
def test_a_call_that_is_small_or_refers_to_its_rows_stays_whole(replayed, args):
    assert [each[0].shape for each in replayed(*args)] == [args[0].shape]


def test_a_batch_too_large_for_memory_is_only_ever_made_in_part(replayed):
    ((rows,),) = replayed(np.zeros((2**18, 512), "float32"))
    assert rows.shape == (3, 512)


def test_for_an_interpreter_all_axes_but_the_last_are_cut_and_the_layout_stays(replayed):
    heads_first = np.ones((8, 40, 12, 64), "float32").transpose(0, 2, 1, 3)
    cut, _ = replayed(heads_first, np.ones((40, 64)), np.ones(64), 12, device="interpreter")
    assert [each.shape for each in cut[:3]] == [(2, 12, 3, 64), (3, 64), (64,)]
    assert cut[0].transpose(0, 2, 1, 3).flags.c_contiguous
