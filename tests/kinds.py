"""Every shared class, with a change that one handle can make and another can see."""

import pytest
from cases import gather

KINDS = gather("KINDS")

each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def one_of_each():
    return {label: kind.make() for label, kind in KINDS.items()}


def mark_all(objects):
    for label, shared in objects.items():
        KINDS[label].mark(shared)


def marked(objects):
    return {label for label, shared in objects.items() if KINDS[label].is_marked(shared)}
