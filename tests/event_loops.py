"""Running one test on each event loop."""

import asyncio

import pytest

each_loop = pytest.mark.parametrize("loop", ["asyncio", "uvloop"])


def run_on(loop, main):
    """Run the coroutine that `main` makes."""
    module = asyncio if loop == "asyncio" else pytest.importorskip(loop)
    return module.run(main())
