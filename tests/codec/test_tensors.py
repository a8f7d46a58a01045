"""PyTorch's tensors travel by value, as arrays do, unless they are in shared memory already."""

import warnings

import pytest
from support import dumps, run_python

from atomics import Queue
from atomics._codec.message import loads

torch = pytest.importorskip("torch")

DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint16",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "complex128",
    "float8_e4m3fn",
]
LAYOUTS = {
    "transposed": lambda t: t.permute(2, 0, 1),
    "sliced": lambda t: t[1:, ::2, 1::3],
    "expanded": lambda t: t[0, :1].expand(5, -1),
    "scalar": lambda t: t[1, 2, 3],
    "empty": lambda t: t[:0],
    "conjugate": lambda t: (t * 1j).conj(),
    "negated": lambda t: (t * 1j).conj().imag,
    "sparse": lambda t: t.to_sparse(),
}


class Tagged(torch.Tensor):
    pass


def sent(obj):
    """The first message of a class takes another route than later ones."""
    with Queue() as q, warnings.catch_warnings(action="error"):
        q.put_many([obj, obj])
        first, second = q.get(), q.get()
    assert repr(first) == repr(second)
    return second


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("count", [6, 60_000])
def test_every_dtype(name, count):
    tensor = (torch.arange(count) % 5).to(getattr(torch, name)).reshape(2, -1)
    got = sent(tensor)
    assert (got.dtype, got.shape) == (tensor.dtype, tensor.shape)
    assert torch.equal(got.view(torch.uint8), tensor.view(torch.uint8))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(layout):
    tensor = LAYOUTS[layout](torch.arange(120.0).reshape(4, 5, 6))
    got = sent(tensor)
    assert got.layout == tensor.layout and torch.equal(got.to_dense(), tensor.to_dense())
    assert got.is_sparse or not (tensor.is_shared() or got.is_shared())


def test_the_order_of_axes_in_memory_is_kept_and_a_slice_leaves_its_base_behind():
    image = torch.ones(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert sent(image).stride() == image.stride()
    assert len(dumps(torch.ones(1_000_000)[:4])) < 1000


@pytest.mark.parametrize("make", [torch.zeros, lambda n: torch.zeros(n).as_subclass(Tagged)])
@pytest.mark.parametrize("count", [3, 30_000])
def test_a_tensor_is_as_it_was_at_put_and_its_sender_is_untouched(make, count):
    q, tensor = Queue(), make(count)
    q.put(tensor)
    tensor += 1
    got = q.get()
    assert type(got) is type(tensor) and not got.any() and not tensor.is_shared()
    got += 2
    assert tensor.resize_(2 * count)[0] == 1


def test_gradients_parameters_and_attributes():
    leaf, layer = torch.ones(2, requires_grad=True), torch.nn.Linear(2, 1)
    leaf.note = "kept"
    layer.bias.requires_grad_(False)
    got, result, copy, again = sent((leaf, leaf * 2, layer, leaf))
    assert got is again and got.note == "kept"
    assert got.requires_grad and got.is_leaf and result.requires_grad
    assert type(copy.weight) is torch.nn.Parameter and not copy.bias.requires_grad
    copy(got).sum().backward()
    assert torch.equal(got.grad, layer.weight[0]) and layer.weight.grad is None


def test_a_tensor_outlives_its_sender(processes):
    q = Queue()
    processes.join(processes.start(lambda: q.put(torch.arange(3))))
    assert q.get_nowait().tolist() == [0, 1, 2]


def test_a_shared_tensor_goes_by_reference_but_not_into_a_copy(processes):
    def check():
        tensor = torch.zeros(3).share_memory_()
        reference, copy = sent(tensor), loads(dumps(tensor))
        tensor += 1
        assert reference.all() and not copy.any()

    processes.join(processes.start(check))


def test_torch_is_not_imported_for_other_messages():
    run_python("""
        import sys, atomics, numpy
        q = atomics.Queue()
        q.put([numpy.ones(3), {1}, atomics.Counter()])
        assert q.get() and "torch" not in sys.modules
    """)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("length", [0, 5, 5000])
def test_an_untyped_storage_arrives(length, shared):
    storage = torch.arange(length).untyped_storage()
    if shared:
        storage.share_memory_()
    with Queue() as channel:
        channel.put(storage)
        received, copy = channel.get(), loads(dumps(storage))
    assert received.tolist() == copy.tolist() == storage.tolist()
    if length:
        assert received.is_shared() == storage.is_shared() == shared
