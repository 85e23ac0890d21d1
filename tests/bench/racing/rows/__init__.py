"""The rows, in the order of the table."""

from racing.rows import append, broadcast, cut, reduce, ring, stack, tiny

ROWS = {row.ROW.name: row.ROW for row in (ring, stack, broadcast, reduce, append, tiny, cut)}
