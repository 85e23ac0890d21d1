"""The rows, in the order of the table."""

from racing.rows import (
    append,
    broadcast,
    cut,
    defaults,
    identity,
    loader,
    mixed,
    mlp,
    models,
    plan,
    reduce,
    ring,
    sizes,
    stack,
    start,
    streams,
    tiny,
    train,
)

MODULES = (
    ring,
    identity,
    mixed,
    broadcast,
    stack,
    tiny,
    reduce,
    append,
    cut,
    loader,
    mlp,
    train,
    models,
    streams,
    defaults,
    sizes,
    plan,
    start,
)
ROWS = {module.ROW.name: module.ROW for module in MODULES}
