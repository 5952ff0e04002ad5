"""The part of Resource Manager's template language that Bicep emits for our templates."""

import base64
import hashlib
import ipaddress
import re
import uuid
from functools import cache

_TOKEN = re.compile(r"'(?:[^']|'')*'|-?\d+|[\w$]+|\S")


@cache
def parse(text):
    """`f(x).y[0]` as nested tuples: ("call", name, arguments), ("index", holder, key) or ("value", v)."""
    tokens = _TOKEN.findall(text)[::-1]
    tree = _expression(tokens)
    assert not tokens, text
    return tree


def _expression(tokens):
    token = tokens.pop()
    if token.startswith("'"):
        return ("value", token[1:-1].replace("''", "'"))
    if token.lstrip("-").isdigit():
        return ("value", int(token))
    while tokens.pop() == ".":
        token += "." + tokens.pop()
    arguments = []
    while tokens[-1] != ")":
        arguments.append(_expression(tokens))
        if tokens[-1] == ",":
            tokens.pop()
    tokens.pop()
    tree = ("call", token, arguments)
    while tokens and tokens[-1] in ".[":
        if tokens.pop() == ".":
            tree = ("index", tree, ("value", tokens.pop()))
        else:
            tree = ("index", tree, _expression(tokens))
            tokens.pop()
    return tree


def evaluate(tree, functions):
    match tree:
        case ("value", value):
            return value
        case ("index", holder, key):
            return evaluate(holder, functions)[evaluate(key, functions)]
        case ("call", "if", [condition, then, otherwise]):
            return evaluate(then if evaluate(condition, functions) else otherwise, functions)
        case ("call", "lambda", [(_, name), body]):
            return lambda item: evaluate(body, functions | {f"lambda {name}": item})
        case ("call", "lambdaVariables", [(_, name)]):
            return functions[f"lambda {name}"]
        case ("call", name, arguments):
            return (functions.get(name) or PURE[name])(*(evaluate(each, functions) for each in arguments))


def _digest(parts):
    return hashlib.sha256("\0".join(parts).encode()).digest()


def _subnet(network, prefix, index):
    return str(list(ipaddress.ip_network(network).subnets(new_prefix=prefix))[index])


PURE = {
    "add": lambda a, b: a + b,
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
    "cidrSubnet": _subnet,
    "concat": lambda *lists: [item for items in lists for item in items],
    "createArray": lambda *items: list(items),
    "createObject": lambda *flat: dict(zip(flat[::2], flat[1::2], strict=True)),
    "div": lambda a, b: a // b,
    "empty": lambda value: not value,
    "equals": lambda a, b: a == b,
    "false": lambda: False,
    "filter": lambda items, keep: [item for item in items if keep(item)],
    "format": str.format,
    "greater": lambda a, b: a > b,
    "guid": lambda *parts: str(uuid.UUID(bytes=_digest(parts)[:16])),
    "items": lambda mapping: [{"key": key, "value": mapping[key]} for key in sorted(mapping)],
    "join": lambda items, separator: separator.join(items),
    "last": lambda items: items[-1],
    "length": len,
    "map": lambda items, change: [change(item) for item in items],
    "mul": lambda a, b: a * b,
    "not": lambda value: not value,
    "null": lambda: None,
    "replace": str.replace,
    "skip": lambda items, count: items[count:],
    "split": str.split,
    "toLower": str.lower,
    "toObject": lambda items, key, value: {key(item): value(item) for item in items},
    "toUpper": str.upper,
    "trim": str.strip,
    "true": lambda: True,
    "union": lambda *mappings: {key: value for each in mappings for key, value in each.items()},
    "uniqueString": lambda *parts: base64.b32encode(_digest(parts)).decode().lower()[:13],
}
