"""A crash storm: SIGKILL, and SIGSTOP with SIGCONT, at random moments into busy processes.

    cd tests && python -m storm --kills 10000 --seed 1

It runs in short rounds, each with fresh objects, and audits each when it has come to rest. The
seed fixes the victims and delays; where a signal lands is up to the scheduler. Any new file of
this library in /dev/shm counts as a leak, so run no other program that uses it meanwhile.
"""

import pkgutil
from importlib import import_module

_MODULES = [each.name for each in pkgutil.iter_modules(__path__) if each.name != "__main__"]

# A scene is a module with a function `play`.
SCENES = {
    name: module.play
    for name in _MODULES
    if hasattr(module := import_module(f"{__name__}.{name}"), "play")
}
