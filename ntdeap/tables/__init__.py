"""Users' tables: reading them from files, and turning their columns into inputs and targets."""

from ntdeap.tables.inputs import as_table, encode
from ntdeap.tables.reader import read_table
from ntdeap.tables.rules import learn_rules
from ntdeap.tables.table import Table

__all__ = ["Table", "as_table", "encode", "learn_rules", "read_table"]
