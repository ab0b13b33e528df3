import zlib

import imagecodecs
import numpy as np
import pytest

from gsnhv_jax.runtime import drop_cut_entries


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
