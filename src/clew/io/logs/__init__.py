"""Logs of recorded steps: tables with a row for each step, in CSV or Parquet files or in a DataFrame.

`sources` loads the table, `roles` decides what each column means, `table` parses its cells, `observations`
builds names or features from them, and `reader` groups the rows into episodes. `escaping` is shared with
`writer`.
"""

from clew.io.logs.reader import read_log
from clew.io.logs.writer import serialize_log

__all__ = ["read_log", "serialize_log"]
