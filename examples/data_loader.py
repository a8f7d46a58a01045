"""A torch DataLoader over many records, whose workers do not each end up with a copy of them.

Reading a plain list in a forked worker changes reference counts, and so copies its pages.
"""

import sys
from pathlib import Path

from torch.utils.data import DataLoader, Dataset

from atomics import SharedList


def read_annotations(count):
    for number in range(count):
        yield {"file": f"images/{number:08}.jpg", "label": number % 10, "box": [0.1, 0.2, 0.5, 0.9]}


def private_bytes():
    status = Path("/proc/self/smaps_rollup").read_text()
    return int(status.partition("Private_Dirty:")[2].split()[0]) * 1024


class Photos(Dataset):
    def __init__(self, count):
        self.records = SharedList(read_annotations(count))  # In place of list(...).

    def __len__(self):
        return len(self.records)

    def __getitem__(self, index):
        return self.records[index]["label"]


def collate(labels):
    return sum(labels), private_bytes()


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 200_000
    loader = DataLoader(Photos(count), 1000, shuffle=True, num_workers=2, collate_fn=collate)
    sums, sizes = zip(*loader, strict=True)
    assert sum(sums) == sum(number % 10 for number in range(count))
    print(f"{count} records were read. A worker grew by {(max(sizes) - min(sizes)) >> 20} MiB.")
