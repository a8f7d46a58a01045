"""One array of every kind that has to travel unchanged."""

import numpy as np

POINT = np.dtype([("id", ">u2"), ("at", "f4", (2, 2)), ("tag", [("a", "S3"), ("b", "M8[s]")])])
PADDED = np.dtype([("flag", "u1"), ("value", "f8")], align=True)
GAPPED = np.dtype({"names": ["x"], "formats": ["i2"], "offsets": [3], "itemsize": 9})
TITLED = np.dtype([(("the width", "w"), "i4")])
UNION = np.dtype(("i4", [("low", "i2"), ("high", "i2")]))
OVERLAPPING = np.dtype({"names": ["a", "b"], "formats": ["i4", "u4"], "offsets": [0, 0]})
ENUM = np.dtype("i2", metadata={"enum": {1: "red", 2: b"green"}, "range": (np.int8(0), 2.5)})
ANNOTATED = np.dtype([("kind", ENUM, (2,)), ("tag", (np.record, "i2,f4"))], metadata={"v": 2})


def numbered(dtype, *shape):
    return np.arange(1, np.prod(shape, dtype=int) + 1).astype(dtype).reshape(shape)


KINDS = {
    "plain": numbered("i8", 3, 4),
    "bool": np.array([True, False, True]),
    "half": numbered("f2", 5),
    "complex": numbered("c16", 2, 2),
    "long double": numbered(np.longdouble, 3),
    "text": np.array(["añb", "", "😀"]),
    "bytes": np.array([b"a\0b", b"c"]),
    "big-endian": numbered(">i4", 2, 3),
    "datetime": np.array(["2024-02-29T12:00", "NaT"], "M8[ms]"),
    "timedelta": numbered("m8[15m]", 4),
    "structured": numbered("i2", 3).astype(POINT),
    "padded": numbered("i2", 3).astype(PADDED),
    "gapped": numbered("i2", 3).astype(GAPPED),
    "titled": numbered("i2", 3).astype(TITLED),
    "union": numbered("i4", 3).view(UNION),
    "big-endian union": numbered(">i4", 3).view((">i4", [("high", "i2"), ("low", "i2")])),
    "overlapping": numbered("i4", 3).view(OVERLAPPING),
    "record": numbered("i2", 3).astype((np.record, PADDED)),
    "metadata": numbered(ENUM, 3),
    "nested metadata": numbered("i2", 3).astype(ANNOTATED),
    "datetime with metadata": numbered("i8", 2).view(np.dtype("M8[s]", metadata={"zone": "UTC"})),
    "opaque": numbered("i4", 3).view("V4"),
    "0-dimensional": np.array(2.5),
    "0-dimensional structured": np.array(7).astype(PADDED),
    "empty": np.empty(0, "f4"),
    "empty in one axis": np.empty((3, 0, 2), "i2"),
    "Fortran": np.asfortranarray(numbered("f8", 3, 4, 2)),
    "strided": numbered("i4", 6, 8)[::2, 1::3],
    "reversed": numbered("i4", 9)[::-1],
    "transposed": numbered("i4", 2, 3, 4).transpose(1, 0, 2),
    "broadcast": np.broadcast_to(numbered("u1", 3), (4, 3)),
    "misaligned": np.frombuffer(bytes(range(33)), "i8", offset=1),
}


def in_full(dtype):
    """With what == overlooks."""
    parts = [dtype.base] if dtype.subdtype else [dtype[name] for name in dtype.names or ()]
    return dtype.type, dtype.names, dtype.metadata, dtype.isalignedstruct, [*map(in_full, parts)]


def assert_same(got, sent):
    assert type(got) is np.ndarray
    assert (got.dtype, got.shape) == (sent.dtype, sent.shape)
    assert in_full(got.dtype) == in_full(sent.dtype)
    np.testing.assert_array_equal(got, sent)
