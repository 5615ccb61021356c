"""The modules of the Rust crate import only from lower layers."""

import re
from pathlib import Path

CRATE_DIRECTORY = Path(__file__).parents[1] / "src"
# From the top down.
CRATE_LAYERS = [
    {"bindings"},
    {"evaluation"},
    {"training"},
    {"model"},
    {"scoring"},
    {"solver", "rank"},
    {"history"},
    {"events"},
    {"archive", "overlay"},
    {"ids", "split_keys", "masked"},
    {"kernel"},
    {"sparse"},
    {"dense"},
    {"runtime", "memory", "random", "real"},
    {"error"},
]


def test_crate_imports_point_to_lower_layers():
    layer_indices = {module: index for index, layer in enumerate(CRATE_LAYERS) for module in layer}
    edges = set()
    for path in set(CRATE_DIRECTORY.rglob("*.rs")) - {CRATE_DIRECTORY / "lib.rs"}:
        importer = Path(path.relative_to(CRATE_DIRECTORY).parts[0]).stem
        code = re.sub(r"//.*", "", path.read_text("utf-8"))
        for paths in re.findall(r"\bcrate::(\w+|\{[^}]*\})", code):
            edges |= {(importer, imported) for imported in re.findall(r"(?<![:\w])\w+", paths)}
    assert ("model", "scoring") in edges
    assert {(a, b) for a, b in edges if a != b and layer_indices[a] >= layer_indices[b]} == set()
