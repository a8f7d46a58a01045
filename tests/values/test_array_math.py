"""A handle computes as an ndarray does."""

import pickle

import numpy as np
import pytest

from atomics import AtomicArray, SharedArray

DATA = np.array([[3, 1, 2], [6, 5, 4]])
OPERATORS = [
    "+",
    "-",
    "*",
    "/",
    "//",
    "%",
    "**",
    "<<",
    ">>",
    "&",
    "|",
    "^",
    "==",
    "!=",
    "<",
    "<=",
    ">",
    ">=",
]
EXPRESSIONS = [
    *(form.format(each) for each in OPERATORS for form in ("x {} 2", "2 {} x", "x[0] {} x")),
    *"""
    -x; +x; ~x; abs(x); divmod(x, 2); divmod(7, x); x @ x.T; DATA.T @ x; DATA - x; [1, 2, 3] * x
    np.float32(2) * x; x[1] / 255; float(x[0, 0, ...]); int(x[1, 1, ...]); np.sqrt(x); np.modf(x)
    np.add.reduce(x, axis=1); np.add.outer(x[0], x[1]); np.add(x, 1, where=x > 0, out=DATA * 0)
    x.mean(); x.sum(0); x.astype("f4"); x.copy(); x.tolist(); x.argmax(axis=1); x.clip(x[0], 5)
    x.dot(x.T); x.flatten(); x.item(4); x.nonzero(); x.cumsum(); x.take([1]); x.itemsize; x.strides
    x.flags.c_contiguous; [*x.flat]; x.view(np.ndarray); x.T.reshape(6); np.mean(x); np.sort(x)
    np.reshape(x, 6); np.transpose(x); np.concatenate([x, x]); np.where(x > 2, x, 0)
    x.tobytes("F"); f"{x[0, 0, ...]:.1f}"; "abcd"[x[0, 0, ...]]; [*map(len, x)]; DATA[0][x[0] - 1]
    np.zeros_like(x); np.linalg.norm(x); x + np.ma.masked_less(DATA, 3); pickle.loads(x.dumps())
    """.strip().replace("\n    ", "; ").split("; "),
]  # fmt: skip
VIEWS = ["x.T", "x.reshape(3, 2)", "x.ravel()", "x.view('u1')", "x[1:].squeeze()", "x.real"]
VIEWS += ["x.astype(int, copy=False)", "x.swapaxes(0, 1)[::-1]"]


def evaluate(source, x):
    return eval(source, {"x": x, "np": np, "DATA": DATA, "pickle": pickle})


@pytest.mark.parametrize("cls", [SharedArray, AtomicArray])
def test_each_expression_gives_what_an_ndarray_gives(cls):
    shared = cls.from_array(DATA)
    for source in EXPRESSIONS:
        got, expected = evaluate(source, shared), evaluate(source, DATA.copy())
        assert (type(got), repr(got)) == (type(expected), repr(expected)), source
    assert np.array_equal(shared, DATA)


def test_it_has_every_public_member_of_an_ndarray():
    assert {name for name in dir(np.ndarray) if name[0] != "_"} <= {*dir(SharedArray)}


@pytest.mark.parametrize("source", VIEWS)
def test_a_view_is_a_handle_on_the_same_memory(source):
    shared, expected = SharedArray.from_array(DATA), DATA.copy()
    arrived = pickle.loads(pickle.dumps(evaluate(source, shared)))
    arrived[0] = evaluate(source, expected)[0] = 9
    assert type(arrived) is SharedArray and np.array_equal(shared, expected)
    assert not evaluate(source, shared.readonly()).array.flags.writeable


WRITES = [
    "x.fill(1)", "x.sort()", "x.put([0], 9)", "x.flat = 2", "x.real += 1", "np.copyto(x, 4)",
    "assert np.multiply(x, 2, out=x) is x", "assert np.divmod(DATA, 2, out=(None, x))[1] is x",
    "np.add.at(x, (0, 0), 1)", "np.cumsum(DATA, 1, out=x)", "DATA.clip(2, 4, out=x)", "x += x",
]  # fmt: skip


@pytest.mark.parametrize("source", WRITES)
def test_a_write_reaches_the_memory_unless_it_is_read_only_or_atomic(source):
    shared, expected = SharedArray.from_array(DATA), DATA.copy()
    for x in shared, expected:
        exec(source, {"x": x, "np": np, "DATA": DATA})
    assert np.array_equal(shared, expected)
    for x in SharedArray.from_array(DATA).readonly(), AtomicArray.from_array(DATA):
        with pytest.raises((ValueError, TypeError), match=r"read-only|lose updates"):
            exec(source, {"x": x, "np": np, "DATA": DATA})
        assert np.array_equal(x, DATA)


@pytest.mark.parametrize(
    "source",
    ["x.resize(9)", "x.setflags(write=0)", "x.shape = 6", "x.dtype = 'f8'", "x.strides = 8"],
)
def test_what_a_handle_cannot_do_names_the_view(source):
    with pytest.raises((AttributeError, ValueError), match=r"\.array"):
        exec(source, {"x": SharedArray((2, 3))})


def test_a_pickle_whose_array_has_gone_names_the_view():
    reference = pickle.dumps(SharedArray(3))
    pickle.loads(reference).close()
    with pytest.raises(FileNotFoundError, match=r"\.array"):
        pickle.loads(reference)


def test_bytes_append_a_handle():
    assert b"a" + SharedArray.from_array(np.array([98], "u1")) == b"ab"


def test_pandas_takes_a_handle_for_an_array():
    pandas = pytest.importorskip("pandas")
    shared, frame = SharedArray.from_array(DATA), pandas.DataFrame(DATA)
    assert (frame - shared[0]).equals(frame - DATA[0]) and pandas.DataFrame(shared).equals(frame)
    assert pandas.Series(shared[0]).equals(pandas.Series(DATA[0]))
