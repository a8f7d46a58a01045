"""Random classes, values and changes to them, in a module that is made for the purpose.

Every hook notes its call in `log`, so that two picklers can be compared step by step.
"""

import builtins
import collections
import copyreg
import enum
import gc
import sys
import types

MODULE = "generated"
EDGES = [sign * 2**bits + step for bits in (8, 16, 31, 63, 64, 127, 1983, 2100) for sign in (1, -1)
         for step in (-1, 0)]  # fmt: skip
ATOMS = [None, True, False, 0, 1.5, -0.0, "", "a", "key", "é" * 200, "\ud800", b"", b"x" * 300]
ATOMS += [*EDGES, (), ..., NotImplemented, type(None), len, int, range(3), 2j, collections.Counter]
Pair = collections.namedtuple("Pair", "left right")
BASES = [object, object, object, list, dict, set, tuple, int, str, Pair, Exception]
BASES += [collections.deque, collections.OrderedDict]

log = []


def noting(name, function):
    def hook(*args, **kwargs):
        log.append(name)
        return function(*args, **kwargs)

    return hook


def contents(obj):
    return getattr(obj, "__dict__", {}).get("a")


def rebuild(*args):
    log.append("rebuild")
    return [*args]


def set_state(obj, state):
    log.append("set_state")
    obj.append(state)


def keep_state(self, state):
    self.a = state


def refuse(*args):
    raise LookupError("no")


def hide(self, name):
    if name == "__reduce_ex__":
        raise AttributeError(name)
    return object.__getattribute__(self, name)


def reducing(make):
    return [noting("reduce", lambda self, *_: make(self))]


# fmt: off
REDUCTIONS = [
    lambda x: (rebuild, (contents(x),)),
    lambda x: (rebuild, (), contents(x), iter([1, contents(x)]), None, set_state),
    lambda x: (dict, (), None, None, iter([(1, contents(x))])),
    lambda x: (copyreg.__newobj__, (type(x),), contents(x)),
    lambda x: (copyreg.__newobj_ex__, (type(x), (), {}), (None, {"a": 1})),
    lambda x: "singleton",
    # These are malformed.
    lambda x: 7, lambda x: (rebuild,), lambda x: (1, ()), lambda x: (rebuild, [1]),
    lambda x: (list, (), None, [1]), lambda x: (dict, (), None, None, iter([1])),
    lambda x: (copyreg.__newobj__, (int,)), lambda x: (copyreg.__newobj_ex__, (int, ())),
]
HOOKS = {
    "__reduce__": [hook for make in REDUCTIONS[:6] * 3 + REDUCTIONS for hook in reducing(make)],
    "__reduce_ex__": [*reducing(REDUCTIONS[0]), *reducing(REDUCTIONS[1]), None],
    "__getstate__": [noting("getstate", each) for each in (
        contents, lambda x: {"b": contents(x)}, lambda x: ({"a": 1}, {"b": 2}), lambda x: 0, refuse,
    )],
    "__setstate__": [noting("setstate", keep_state)] * 4 + [None, noting("setstate", refuse)],
    "__getnewargs__": [noting("newargs", lambda x: ())],
    "__getnewargs_ex__": [noting("newargs_ex", lambda x: ((), {}))],
    "__iter__": [noting("iter", lambda x: iter([9, 8]))],
    "extend": [noting("extend", lambda x, items: None)],
    "__setitem__": [noting("setitem", lambda x, key, value: None)],
    "__setattr__": [noting("setattr", object.__setattr__)],
    "__getattribute__": [hide],
    "__class__": [property(lambda x: list)],
}
# fmt: on


class Zoo:
    def __init__(self, chance, patch):
        self.chance, self.patch = chance, patch
        self.module = types.ModuleType(MODULE)
        patch.setitem(sys.modules, MODULE, self.module)
        self.meta = self.define("Meta", (type,), {})
        self.classes = []
        for number in range(4):
            self.classes.append(self.new_class(f"Class{number}"))
        self.colour = self.module.Colour = enum.Enum("Colour", "RED BLUE", module=MODULE)
        self.module.singleton = self.instance(self.classes[0])

    def define(self, name, bases, members, meta=type):
        cls = meta(name, bases, {"__module__": MODULE, **members})
        setattr(self.module, name, cls)
        return cls

    def new_class(self, name):
        chance = self.chance
        base = chance.choice(BASES + self.classes)
        members = {each: chance.choice(HOOKS[each]) for each in HOOKS if chance.random() < 0.06}
        if base is object and chance.random() < 0.4:
            members["__slots__"] = ("a", "b")
        meta = chance.choice([type(base)] * 3 + [self.meta])
        cls = self.define(name, (base,), members, meta)
        if self.classes and chance.random() < 0.2:
            outer = self.classes[0]
            setattr(outer, name, cls)
            cls.__qualname__ = f"{outer.__qualname__}.{name}"
        return cls

    @staticmethod
    def instance(cls):
        return cls(1, [2]) if issubclass(cls, Pair) else cls()

    def value(self, made, depth=0):
        """`made` has the objects so far, which may occur again, even inside themselves."""
        chance = self.chance
        kind = chance.randrange(11 if depth < 3 else 3)
        if kind < 2:
            return chance.choice(ATOMS)
        if kind == 2:
            return chance.choice([*made, *self.classes, self.colour.RED, self.module.singleton])
        shell = [[], {}, set(), bytearray(b"ab")][kind - 3] if kind < 7 else None
        if kind > 7:
            shell = self.instance(chance.choice(self.classes))
        made += [] if shell is None else [shell]
        items = [self.value(made, depth + 1) for _ in range(chance.choice([0, 1, 1, 2, 5]))]
        keys = chance.sample(range(20), len(items))
        if shell is None:
            made.append(tuple(items) if chance.random() < 0.8 else frozenset(keys))
            return made[-1]
        for base, fill, parts in [
            (list, list.extend, items),
            (collections.deque, collections.deque.extend, items),
            (dict, lambda x, pairs: x.update(pairs), [*zip(keys, items, strict=True)]),
            (set, set.update, keys),
        ]:
            if issubclass(type(shell), base):
                fill(shell, parts)
        for name, item in zip("ab", items if kind > 7 else (), strict=False):
            object.__setattr__(shell, name, item)
        return shell

    def change(self):
        chance, patch = self.chance, self.patch
        cls, hook = chance.choice(self.classes), chance.choice([*HOOKS][:-1])
        by_name = noting("metaclass", lambda cls: (rebuild, (cls.__name__,)))
        hooked_import = noting("import", builtins.__import__)
        changes = [
            lambda: setattr(cls, hook, chance.choice(HOOKS[hook])),
            lambda: setattr(cls, hook, chance.choice(HOOKS[hook])),
            lambda: hook in vars(cls) and delattr(cls, hook),
            lambda: patch.setitem(copyreg.dispatch_table, cls, chance.choice(HOOKS["__reduce__"])),
            lambda: patch.setitem(copyreg.dispatch_table, self.meta, by_name),
            lambda: patch.delitem(copyreg.dispatch_table, cls, raising=False),
            lambda: self.new_class(cls.__name__),
            lambda: setattr(self.module, cls.__name__, chance.choice([cls, rebuild])),
            lambda: vars(self.module).pop(cls.__name__, None),
            lambda: setattr(self.module, "__getattr__", {cls.__name__: cls}.get),
            lambda: setattr(cls, "__module__", chance.choice([None, "missing", MODULE])),
            lambda: sys.modules.update({MODULE: chance.choice([None, self.module, self.module])}),
            lambda: chance.random() < 0.2 and patch.setattr(builtins, "__import__", hooked_import),
        ]
        chance.choice(changes)()


def describe(obj, seen):
    """An object's types, contents and identities, found without calling any of its hooks."""
    kind = type(obj)
    if kind in (int, float, complex, bool, str, bytes, range, types.NoneType):
        return kind, repr(obj) if kind is float else obj
    if issubclass(kind, type | enum.Enum) or (kind.__module__ == "builtins" and callable(obj)):
        return id(obj)
    if id(obj) in seen:
        return "again", seen[id(obj)][0]
    seen[id(obj)] = len(seen), obj
    attributes = object.__getattribute__(obj, "__dict__") if kind.__dictoffset__ else {}
    inside = [each for each in gc.get_referents(obj) if each is not attributes]
    inside += dict.keys(obj) if issubclass(kind, dict) else ()
    own = next((base.__repr__(obj) for base in (int, str, bytearray) if issubclass(kind, base)), "")
    return kind, own, [describe(each, seen) for each in (*inside, *attributes.items())]
