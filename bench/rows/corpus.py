"""Messages of the kinds that real programs send. Each function makes the message of a number.

They were chosen before any was measured. Add to them freely, and drop none for its figure.
"""

import enum
import json
import logging
import logging.handlers
import pickle
import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

import attrs
import numpy as np
import pydantic

Maker = Callable[[int], Any]
CORPUS: dict[str, Maker] = {}

NOON = datetime(2025, 3, 14, 12, tzinfo=UTC)
WORDS = [f"{stem}{end}" for stem in ("load", "parse", "send", "wait") for end in ("", "ed", "ing")]


def message(make: Maker) -> Maker:
    CORPUS[make.__name__.replace("_", " ")] = make
    return make


def some_id(number: int) -> UUID:
    return UUID(int=random.Random(number).getrandbits(128), version=4)


def text(number: int, words: int) -> str:
    return " ".join(random.Random(number).choices(WORDS, k=words))


class Status(enum.Enum):
    OPEN = "open"
    PAID = "paid"


class Side(enum.IntEnum):
    BUY = 1
    SELL = 2


@dataclass
class Order:
    id: int
    customer: str
    total: Decimal
    status: Status
    placed: date
    note: str | None = None


@dataclass(slots=True, frozen=True)
class Tick:
    symbol: str
    side: Side
    price: float
    size: int
    nanoseconds: int


@dataclass
class Detection:
    label: str
    score: float
    box: Any


@dataclass
class Outcome:
    task: int
    error: Exception
    attempts: list[float] = field(default_factory=list)


class Sample(NamedTuple):
    name: str
    value: float
    labels: dict[str, str]


class Address(pydantic.BaseModel):
    city: str
    postcode: str


class User(pydantic.BaseModel):
    id: int
    email: str
    joined: datetime
    address: Address
    roles: list[str]


@attrs.define
class Upload:
    bucket: str
    key: str
    size: int
    modified: datetime
    public: bool = False


@message
def click_event(number: int) -> Any:
    return {
        "id": some_id(number),
        "at": NOON + timedelta(seconds=number),
        "type": "click",
        "user": 90_000 + number,
        "properties": {"page": "/pricing", "button": "start"},
    }


@message
def log_record(number: int) -> Any:
    arguments = "app.web", logging.INFO, "/srv/app/web.py", 88, "served %s", (number,), None, "get"
    return logging.handlers.QueueHandler(None).prepare(logging.LogRecord(*arguments))


@message
def structured_log(number: int) -> Any:
    return {"level": "info", "event": "cache miss", "key": f"user:{number}", "time": 1.7e9 + number}


@message
def dataclass_row(number: int) -> Any:
    return Order(number, f"customer {number}", Decimal(number) / 100, Status.PAID, NOON.date())


@message
def database_tuple(number: int) -> Any:
    return number, f"SKU-{number:06}", Decimal("19.99"), NOON.replace(tzinfo=None), None


@message
def named_tuple(number: int) -> Any:
    return Sample("http_seconds", number / 7, {"method": "GET", "code": "200"})


@message
def pydantic_model(number: int) -> Any:
    address = Address(city="Lyon", postcode="69001")
    return User(id=number, email=f"{number}@example.org", joined=NOON, address=address, roles=["a"])


@message
def attrs_model(number: int) -> Any:
    return Upload("media", f"photos/{number}.jpg", 48_213 + number, NOON)


@message
def market_tick(number: int) -> Any:
    return Tick("ACME", Side.BUY, 101.25, number, 1_741_953_600_000_000_000 + number)


@message
def numpy_scalars(number: int) -> Any:
    return {"frame": number, "class": np.int64(17), "score": np.float32(0.93), "label": "dog"}


@message
def detection(number: int) -> Any:
    return Detection("person", np.float32(0.88), np.array([number, 40, 220, 410], "f4"))


@message
def short_tokens(number: int) -> Any:
    return {"request": number, "tokens": random.Random(number).choices(range(50_000), k=128)}


@message
def failed_result(number: int) -> Any:
    return Outcome(number, FileNotFoundError(2, "No such file", f"/data/{number}.csv"), [0.1, 0.2])


@message
def file_job(number: int) -> Any:
    return {"source": Path(f"/data/in/{number}.wav"), "target": Path("/data/out"), "rate": 16_000}


@message
def function_call(number: int) -> Any:
    return json.dumps, ({"n": number},), {"indent": 2}


@message
def http_request(number: int) -> Any:
    headers = [(b"host", b"example.org"), (b"accept", b"*/*"), (b"user-agent", b"curl/8.5")]
    client = ip_address(f"192.0.2.{number % 256}"), 50_000
    return {"path": f"/items/{number}", "client": client, "headers": headers, "body": b"{}"}


@message
def progress(number: int) -> Any:
    return "worker-3", number, 10_000, timedelta(seconds=number)


@message
def word_counts(number: int) -> Any:
    return Counter(text(number, 40).split()), {"en", "draft"}


@message
def session_state(number: int) -> Any:
    return OrderedDict(user=number, seen=deque([3, 5, 8], 10), cart=defaultdict(int, tea=2))


@message
def batch_of_dicts(number: int) -> Any:
    return [structured_log(number + each) for each in range(200)]


@message
def batch_of_rows(number: int) -> Any:
    return [dataclass_row(number + each) for each in range(100)]


@message
def batch_of_detections(number: int) -> Any:
    return [detection(number + each) for each in range(50)]


@message
def long_tokens(number: int) -> Any:
    return {"ids": random.Random(number).choices(range(50_000), k=4096), "mask": [1] * 4096}


@message
def document(number: int) -> Any:
    return {"url": f"https://example.org/{number}", "text": f"Résumé: {text(number, 3000)}"}


@message
def api_response(number: int) -> Any:
    items = [
        {"id": number + each, "title": text(each, 6), "tags": WORDS[:3], "owner": {"id": each}}
        for each in range(40)
    ]
    return json.loads(json.dumps({"items": items, "next": None}))


@message
def training_batch(number: int) -> Any:
    return {"inputs": np.full((32, 512), number, "i8"), "labels": np.arange(32), "epoch": 3}


@message
def encoded_image(number: int) -> Any:
    return {"camera": "gate", "at": NOON, "jpeg": random.Random(number).randbytes(100_000)}


SMALL = {name: make for name, make in CORPUS.items() if len(pickle.dumps(make(1))) < 1024}
LARGE = {name: make for name, make in CORPUS.items() if name not in SMALL}
