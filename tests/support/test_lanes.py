"""Each operation against NumPy, and the cache of the kernels that use them."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from mvseg_cli.support import lanes

GENERATOR = np.random.default_rng(0)
FLOATS = GENERATOR.uniform(-9, 9, (2, 16)).astype(np.float32)
FLOATS[:, 3] = 2
INTEGERS = GENERATOR.integers(-99, 99, (2, 16)).astype(np.int32)


def by_lanes(function, a, b, dtype):
    """`function` of the two arrays as lanes."""
    inner, result = numba.njit(function), np.zeros(16, dtype)
    numba.njit(lambda a, b, out: lanes.store(out, 0, inner(lanes.load(a, 0), lanes.load(b, 0))))(a, b, result)
    return result


@pytest.mark.parametrize(
    ("values", "function"),
    [
        (FLOATS, lambda a, b: (a + b) * (a - 2) / (30 - b)),
        (INTEGERS, lambda a, b: (a + b) * (3 - a)),
        (INTEGERS, lambda a, b: (a & 0xFF) << 3 | (b & 0x70) >> 4),
    ],
)
def test_operators(values, function):
    np.testing.assert_array_equal(by_lanes(function, *values, values.dtype), function(*values))


@pytest.mark.parametrize("values", [FLOATS, INTEGERS, INTEGERS.astype(np.uint16), FLOATS * [[np.nan], [1]]])
def test_comparisons_as_bits(values):
    @numba.njit
    def compare(first, second):
        a, b = lanes.load(first, 0), lanes.load(second, 0)
        bits = lanes.bits
        return bits(a < b), bits(a <= b), bits(a > b), bits(a >= b), bits(a == b), bits((a < b) | (a > b))

    a, b = values
    masks = a < b, a <= b, a > b, a >= b, a == b, (a < b) | (a > b)
    assert compare(a, b) == tuple(mask @ (1 << np.arange(16)) for mask in masks)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b: lanes.floor(a) + lanes.absolute(b), lambda a, b: np.floor(a) + abs(b)),
        (lambda a, b: lanes.where(a != b, lanes.where(a > 0, 7, b), 0), lambda a, b: np.where(a > 0, 7, b) * (a != b)),
        (lambda a, b: lanes.convert(lanes.convert(a, np.int32), np.float32), lambda a, b: np.trunc(a)),
        (lambda a, b: lanes.counting(np.float32) + lanes.smallest(a), lambda a, b: np.arange(16, dtype="f") + a.min()),
    ],
)
def test_functions(function, expected):
    np.testing.assert_array_equal(by_lanes(function, *FLOATS, np.float32), expected(*FLOATS))


def test_unsigned_integers_widen_and_narrow():
    values = INTEGERS.astype(np.uint16)
    widened = by_lanes(lambda a, b: lanes.convert(lanes.convert(a, np.int32) + 70_000, np.uint16), *values, np.uint16)
    np.testing.assert_array_equal(widened, (values[0].astype(np.int32) + 70_000).astype(np.uint16))
    np.testing.assert_array_equal(by_lanes(lambda a, b: lanes.convert(a, np.float32), *values, np.float32), values[0])


def test_loads_and_stores_stop_at_the_end_of_an_array():
    move = numba.njit(lambda source, start, target, at: lanes.store(target, at, lanes.load(source, start)))
    for length in range(1, 20):
        source, whole = np.arange(1, 41, dtype=np.int32), np.full(40, -1, np.int32)
        move(source[: 3 + length], 3, whole, 0)
        assert whole.tolist() == [*source[3 : 3 + min(length, 16)], *[0] * (16 - length), *[-1] * 24]
        whole[:] = -1
        move(source, 0, whole[: 3 + length], 3)
        assert whole.tolist() == [-1] * 3 + [*source[: min(length, 16)]] + [-1] * (37 - min(length, 16))


def test_gather_and_bit_counts():
    table, indices, found = GENERATOR.random(300), abs(INTEGERS[0]), np.zeros(16)
    numba.njit(lambda t, i, out: lanes.store(out, 0, lanes.gather(t, lanes.load(i, 0), 100)))(table, indices, found)
    np.testing.assert_array_equal(found, table[100 + indices])
    count = numba.njit(lambda value: (lanes.count_bits(value), lanes.lowest_bit(value)))
    assert [count(value) for value in (1, 0b101000, 1 << 40)] == [(1, 0), (2, 3), (1, 40)]


def test_editing_what_a_kernel_imports_recompiles_it_and_nothing_else_does(tmp_path):
    package = tmp_path / "package"
    package.mkdir()
    files = {
        "__init__": "",
        "constants": "STEP = 1",
        "unrelated": "",
        "helpers": "from mvseg_cli.support.compiled import inlined\nfrom package.constants import STEP\n"
        "@inlined\ndef step(x):\n    return x + STEP",
        "kernels": "from mvseg_cli.support.compiled import kernel\nfrom package import helpers\n"
        "@kernel\ndef twice(x):\n    return helpers.step(helpers.step(x))",
    }

    def result(**edited):
        for name, text in edited.items():
            (package / f"{name}.py").write_text(text)
        script = "from package import unrelated, kernels as k; print(k.twice(0), len(k.twice.stats.cache_hits))"
        variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=variables, text=True).split()

    assert result(**files) == ["2", "0"]
    assert result(unrelated="# edited") == ["2", "1"]
    assert result(constants="STEP = 5") == ["10", "0"]
