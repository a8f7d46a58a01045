"""Small objects through a Queue. Its large ones are in frames.py."""

from harness.model import Ratio, Row, rate

from .channels import CLOUDTOID, FASTER_FIFO, MP_QUEUE, PIPE, PYZMQ, QUEUE, ZEROQ
from .traffic import crowd, stream

# They pickle to the same length, which zeroq needs.
MESSAGE, LAST = (1, "task", 2.5), (2, "last", 3.5)
SHARED_BY_MANY = [QUEUE, MP_QUEUE, FASTER_FIFO, ZEROQ.pickling(), CLOUDTOID.pickling()]

ROWS = [
    Row(
        "queue_tuples",
        "Queue: small pickled tuples",
        rate,
        [
            channel.doing(stream, MESSAGE, LAST)
            for channel in (*SHARED_BY_MANY, PIPE.pickling(), PYZMQ.pickling())
        ],
        [Ratio(10, "mp.Queue", headline=True), Ratio(1)],
    ),
    Row(
        "queue_crowd",
        "Queue: 4 producers and 4 consumers on two cores",
        rate,
        [channel.doing(crowd, 4, MESSAGE) for channel in SHARED_BY_MANY],
        [Ratio(5, "mp.Queue")],
        cpus=2,
    ),
]
