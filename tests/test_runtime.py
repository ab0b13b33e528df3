import zlib

import imagecodecs
import numpy as np
import pytest

from gsnhv_jax.runtime import drop_cut_entries, tune_process

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


@pytest.mark.parametrize("compress", [zlib.compress, imagecodecs.zstd_encode])
@pytest.mark.parametrize("kept", [0, 3, 500, -1])
def test_a_cut_entry_of_the_compile_cache_goes_and_a_whole_one_stays(tmp_path, compress, kept):
    entry = compress(np.random.default_rng(0).bytes(2000))
    for name in ("whole-cache", "cut-cache"):
        (tmp_path / name).write_bytes(entry)
    drop_cut_entries(tmp_path)
    (tmp_path / "cut-cache").write_bytes(entry[:kept])
    drop_cut_entries(tmp_path)
    assert [path.name for path in tmp_path.glob("*-cache")] == ["whole-cache"]


@pytest.mark.parametrize(("given", "expected"), [({}, "false"), ({PREALLOCATE: "true"}, "true")])
def test_a_tuned_process_takes_a_gpus_memory_as_needed_unless_told(monkeypatch, given, expected):
    monkeypatch.setattr("os.environ", given := dict(given))
    monkeypatch.setattr("gsnhv_jax.runtime._enable_compile_cache", lambda: None)
    tune_process()
    assert given[PREALLOCATE] == expected
