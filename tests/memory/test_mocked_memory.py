"""Mocked memory reads back what was written, within its budget, beside ordinary programs."""

import signal

import pytest
from sampling import mostly_slow


def test_operators_chain_on_five_billion_elements(python):
    python("""
        x = lt.virtual((100_000_000, 50), "int8")
        with lt.mocked_memory(budget="128MiB"):
            y = np.abs(x.to("numpy")) + 1
        lt.assert_matches(y, np.abs(x) + 1)
        assert y[-1, -1] == x.max() + 1
        assert core.status().frame_bytes + core.status().stored_bytes < 64 * 2**20
        del y
        assert core.status().mocked_bytes == core.status().stored_bytes == 0
    """)


@pytest.mark.parametrize(
    "expression",
    [
        "np.arange(2**26)",
        "np.arange(2**27, dtype='int32')",
        "np.arange(2**26, dtype='float64')",
        "lt.virtual((2**26 + 1,), 'int8', lt.integers(1, 9)).to('numpy').cumsum()",
        "np.transpose(np.nonzero(lt.virtual((2**22, 50), 'bool').to('numpy')))",
        "lt.virtual((2**15 + 1, 4096), 'float32').to('numpy') * np.random.rand(4096).astype('f4')",
        "lt.virtual((2001, 128256), 'i2').to('numpy') ^ np.random.randint(9, 99, 128256, 'i2')",
        "lt.virtual((2**23 + 1, 50), 'int8').to('numpy').T.copy()",
        "np.eye(2**15, dtype='int8')",
        "lt.virtual((2**10, 2**17), 'int8').to('numpy').repeat(3, axis=0)",
    ],
)
def test_regular_outputs_are_stored_small(python, expression):
    python(f"""
        with lt.mocked_memory():
            y = {expression}
        mocked.describe(y.ctypes.data)
        status = core.status()
        assert y.nbytes >= 2**28 and status.spilled_bytes == 0
        assert status.stored_bytes < y.nbytes // 25, status.stored_bytes
    """)


@pytest.mark.parametrize("width", mostly_slow([4096, 1001, 2**16]))
def test_row_numbers_are_stored_as_one_ramp(python, width):
    python(f"""
        with lt.mocked_memory():
            y = np.repeat(np.arange(2**23 // {width}), {width})
        found = mocked.stretch(y.ctypes.data, y.nbytes)
        assert (found.period, found.ramps) == (8 * {width}, True) and found.size > y.nbytes * 0.9
    """)


def test_a_long_period_is_found_among_many_short_ones(python):
    """As when a convolution puts the channels last, and pads them."""
    python("""
        x = lt.virtual((30_000, 3, 257, 255), "float32")
        with lt.mocked_memory():
            images, before = x.to("numpy"), core.status().stored_bytes
            y = np.zeros((400, 257, 255, 4), "float32")
            for i in range(len(y)):
                y[i, :, :, :3] = images[i].transpose(1, 2, 0)
            assert core.status().stored_bytes - before < 10 * 2**20
            lt.assert_matches(y[..., :3], x[: len(y)].transpose(0, 2, 3, 1))
    """)


@pytest.mark.parametrize(("rows", "width"), mostly_slow([(1024, 32), (4096, 16), (2001, 33)]))
def test_a_long_period_is_found_where_each_row_repeats_a_short_one(python, rows, width):
    python(f"""
        x = lt.virtual((2**27 // {rows * width}, {rows}, {width}), "int16")
        with lt.mocked_memory():
            y = -x.to("numpy")
        found = mocked.stretch(y.ctypes.data + 2**26, 2**27)
        assert found.size == 2**27 and found.period == x.tensor.axes[0].period * y[0].nbytes
        lt.assert_matches(y, -x)
    """)


def test_a_long_period_is_found_in_each_pass_over_an_output(python):
    """What is still unwritten stands almost anywhere, and each period nests in the last."""
    python("""
        x = lt.virtual((2000, 56, 56, 96), "int8")
        with lt.mocked_memory():
            source, y = x.to("numpy"), np.empty((2000, 57, 59, 96), "int8")
            for start in range(7):
                # A copy is so quick that, on some machines, the pager tries small chunks instead.
                np.gcd(source[:, start::7], 0, out=y[:, 1 + start :: 7, 3:])
                assert core.status().stored_bytes < y.nbytes // 12
        lt.assert_matches(y[-70:, 1:, 3:], abs(x[-70:]))
    """)


@pytest.mark.parametrize("width", mostly_slow([4096, 16384, 10_001]))
def test_coordinates_that_ramp_over_many_chunks_are_stored_as_one_ramp(python, width):
    python(f"""
        mask = lt.virtual((2**25 // {width}, {width}), "int8").dense() > 0
        with lt.mocked_memory():
            rows, columns = np.nonzero(mask)
        found = mocked.stretch(rows.ctypes.data + 5 * rows.nbytes // 4, 2**25)
        assert found.ramps and found.size == 2**25 and found.period > 2**19
        assert np.array_equal(rows * {width} + columns, np.flatnonzero(mask))
    """)


@pytest.mark.parametrize("seed", mostly_slow(range(3)))
def test_random_reads_and_writes_match_plain_memory(python, seed):
    python(f"""
        rng, size = np.random.default_rng({seed}), 96 * 2**20 + 12345
        plain = np.zeros(size, np.uint8)
        def filler(count):
            kind, words = rng.integers(4), count // 8 + 1
            if kind == 0:
                return rng.integers(256, size=count, dtype=np.uint8)
            if kind == 1:
                tile = rng.integers(256, size=int(2 ** rng.uniform(0, 22)), dtype=np.uint8)
                return np.tile(tile, count // tile.size + 1)[:count]
            period = int(rng.integers(1, 500))
            turns = np.arange(words // period + 1)[:, None]
            step = rng.integers(2**40, size=period if kind == 2 else 1)
            ramp = rng.integers(2**62, size=period) + turns * step
            return ramp.reshape(-1).view(np.uint8)[:count]
        with lt.mocked_memory("64MiB"):
            paged = np.zeros(size, np.uint8)
        for _ in range(250):
            count = int(2 ** rng.uniform(0, 24.5))
            start = int(rng.integers(size - count))
            if rng.random() < 0.7:
                plain[start : start + count] = paged[start : start + count] = filler(count)
            else:
                assert np.array_equal(plain[start : start + count], paged[start : start + count])
            assert core.status().frame_bytes + core.status().stored_bytes <= 64 * 2**20
        places = rng.integers(size, size=20_000)  # sparse enough to shrink the chunks
        plain[places] = paged[places] = 7
        assert np.array_equal(plain, paged) and core.status().spilled_bytes > 0
    """)


def test_threads_share_chunks_safely(python):
    python("""
        from concurrent.futures import ThreadPoolExecutor
        x = lt.virtual((2**28 + 5,), "int8")
        with lt.mocked_memory("64MiB"), ThreadPoolExecutor(8) as pool:
            source, out = x.to("numpy"), np.empty(x.shape, x.dtype)
            blocks = [slice(i, i + 700_001) for i in range(0, x.size, 700_001)]
            def work(block):
                out[block] = np.negative(np.tile(source[block], 7))[: len(out[block])]
            list(pool.map(work, blocks))
        lt.assert_matches(out, -x)
    """)


def test_fresh_memory_is_poison_or_zero_and_realloc_keeps_data(python):
    python("""
        with lt.mocked_memory():
            assert np.empty(2**33, np.uint8)[2**32] == 0x7D
            assert np.zeros(2**33, np.uint8)[2**32] == 0
            grown = np.arange(2**21 + 3)
            grown.resize(2**24, refcheck=False)
            small = np.arange(10)
            small.resize(2**22, refcheck=False)
        assert mocked.describe(grown.ctypes.data) and mocked.describe(small.ctypes.data)
        assert not mocked.describe(np.empty(2**23, np.uint8).ctypes.data)
        assert (grown[: 2**21 + 3] == np.arange(2**21 + 3)).all() and not grown[2**21 + 3 :].any()
        grown.resize(100, refcheck=False)
        assert grown.tolist() == list(range(100)) and small[:11].tolist() == [*range(10), 0]
    """)


def test_views_arrive_strided_and_writable(python):
    python("""
        x = lt.virtual((100_000_000, 50), "int16")
        view = x.T[::2, 5:].to("numpy")
        assert view.strides == (4, 100) and view[3, -1] == x.at(-1, 6)
        view[3, -1] = 1
        lt.assert_matches(view, x.updated((-1, 6), 1).T[::2, 5:])
    """)


def test_files_and_libraries_loaded_later_work(python):
    python("""
        import hashlib, os
        with lt.mocked_memory("64MiB"):
            x = np.arange(2**24)
            np.save("x.npy", x)
            data = open("x.npy", "rb").read()
            assert (np.load("x.npy") == x).all() and data.endswith(x.tobytes())
            assert len(set(os.urandom(2**23)[-999:])) > 99
            import ctypes, lzma  # its decoder allocates and frees by its own calls
            assert lzma.decompress(lzma.compress(data[:999], preset=6)) == data[:999]
            libc = ctypes.CDLL("libc.so.6")
            libc.malloc.restype = ctypes.c_void_p
            block = libc.malloc(ctypes.c_size_t(2**40))
            assert mocked.describe(block).size == 2**40
            libc.free(ctypes.c_void_p(block))
    """)


def test_a_forked_child_has_its_own_copy(python):
    python("""
        import os, subprocess
        with lt.mocked_memory():
            x = np.arange(2**23)
            if (pid := os.fork()) == 0:
                intact = x[-1] == 2**23 - 1
                x[:] = 0
                os._exit(0 if intact and not x.any() else 1)
            assert os.waitpid(pid, 0)[1] == 0
            subprocess.run(["true"], check=True)
            assert (x == np.arange(2**23)).all()
    """)


@pytest.mark.parametrize("offset", ["-1", "-2**31 * 8", "2**34 + 4096"])
def test_a_real_crash_is_still_a_crash_with_its_traceback(python, offset):
    done = python(
        f"""
        import ctypes, faulthandler
        x = lt.virtual((2**31,), "int64").to("numpy")
        faulthandler.enable()
        print(x[-1] != 0, flush=True)
        ctypes.string_at(x.ctypes.data + {offset}, 1)
        """,
        check=False,
    )
    assert (done.returncode, done.stdout) == (-signal.SIGSEGV, "True\n")
    assert "Fatal Python error: Segmentation fault" in done.stderr


def test_data_that_fits_nowhere_stops_the_process_with_the_reason(python):
    done = python(
        """
        with lt.mocked_memory("64MiB"):
            core.library().lt_set_spill(b".", 2**24)
            np.random.default_rng(0).random(2**26)
        """,
        check=False,
    )
    assert done.returncode == -signal.SIGABRT
    assert "no room in mocked memory: the data does not repeat" in done.stderr


def test_limits_are_refused_with_the_cause(python):
    python("""
        import pytest
        with pytest.raises(lt.UsageError, match="too small: the least is 64 MiB"):
            lt.mocked_memory("1MiB").__enter__()
        with pytest.raises(MemoryError, match="largest tensor on mocked memory is 16 TiB"):
            lt.virtual((2**50,), "int8").to("numpy")
        with pytest.raises(MemoryError), lt.mocked_memory():
            np.empty(2**60, np.uint8)
    """)


@pytest.mark.parametrize("portable", ["0", pytest.param("1", marks=pytest.mark.slow)])
def test_frames_that_are_kept_for_passes_over_columns_never_go_stale(python, monkeypatch, portable):
    monkeypatch.setenv("LARGETENSOR_PORTABLE", portable)
    python("""
        x = lt.virtual((2**16, 4096), "int32")
        with lt.mocked_memory():
            array = x.to("numpy")
            for column in range(21):
                if column % 10 == 9:
                    rows = np.arange(column, 2**16, 9973)
                    array[rows, column:] = column
                    x = x.updated((rows, slice(column, None)), column)
                lt.assert_matches(array[::16, column].copy(), x[::16, column])
                if column == 8:  # it is mapped whole, or each phase of the period has a frame
                    frames = core.status().frame_bytes / 2**21
                    assert frames < 50 and (core.status().aliased_bytes or frames >= 29)
    """)


@pytest.mark.parametrize("seed", range(3))
def test_streams_keep_one_frame_and_read_back_what_they_wrote(python, seed):
    """Either way, in place or not, with odd bytes wherever a chunk's one pass may have got to."""
    python(f"""
        rng, size, step = np.random.default_rng({seed}), 24 * 2**21 + 4096, 2**18
        plain = np.zeros(size, "uint8")
        with lt.mocked_memory():
            paged = np.zeros(size, "uint8")
        ramp = np.arange(size // 8, dtype="uint64").view("uint8")
        for turn in range(6):
            tile = rng.integers(0, 256, rng.choice([1, 29, 4096, 29 * 1001, 40_000]), "uint8")
            values = ramp.copy() if turn == 3 else np.resize(tile, size)
            odd = rng.integers(1, 24, 6) * 2**21 + rng.choice([-1, 0, 2**15, 2**20 + 5], 6)
            values[odd] ^= 1
            shift = rng.choice([0, 3]) if turn else 0  # so that accesses straddle the chunks
            for start in range(0, size, step)[:: 1 if turn % 2 == 0 else -1]:
                part = slice(start and start + shift, start + step + shift)
                order = np.s_[:: 1 if turn % 2 == 0 else -1]
                for array in (plain, paged):
                    if turn < 4:
                        array[part][order] = values[part][order]
                    else:
                        array[part][order] ^= values[part][order]
            assert turn or core.status().frame_bytes <= 2 * 2**21, core.status().frame_bytes
            assert np.array_equal(paged, plain), turn
    """)
