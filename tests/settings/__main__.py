"""Checks each promise in a process of its own, and prints what went wrong with each as JSON."""

import json
import sys
import warnings
from importlib import import_module

from . import SETTINGS

setting = SETTINGS[sys.argv[1]]
if setting.waiters == "gevent":
    import_module("gevent.monkey").patch_all()
elif setting.waiters == "eventlet":
    with warnings.catch_warnings(action="ignore"):
        import_module("eventlet").monkey_patch()
    warnings.filterwarnings("ignore", "Using fork")

promises = import_module("settings.promises")
print(json.dumps(promises.check_all(setting)))
