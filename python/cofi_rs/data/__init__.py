"""From files, frames, arrays and matrices to `Interactions`."""

from cofi_rs.data.columns import is_single
from cofi_rs.data.ids import UNKNOWN, Ids
from cofi_rs.data.interactions import Interactions
from cofi_rs.data.reading import read, read_table
from cofi_rs.data.sources import as_interactions
from cofi_rs.data.splitting import folds, split

__all__ = [
    "UNKNOWN",
    "Ids",
    "Interactions",
    "as_interactions",
    "folds",
    "is_single",
    "read",
    "read_table",
    "split",
]
