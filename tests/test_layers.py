"""The package's imports point only to lower layers, and models keep their internals private."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import cofi_rs

PACKAGE_DIRECTORY = Path(cofi_rs.__file__).parent

# From the top down. A component may import only components of later layers.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"serve", "plots", "datasets", "course"},
    {"evaluation", "masked"},
    {"cluster"},
    {"models"},
    {"metrics"},
    {"distributed"},
    {"query"},
    {"state"},
    {"event_log", "results", "features"},
    {"data"},
    {"validation", "files", "html_table", "reference"},
    {"errors", "_core"},
]
LAYER_INDICES = {component: index for index, layer in enumerate(LAYERS) for component in layer}


def get_module_name(path):
    parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def get_component(module):
    return module.split(".")[1]


PATHS = {get_module_name(path): path for path in PACKAGE_DIRECTORY.rglob("*.py")}
PATHS["cofi_rs._core"] = PACKAGE_DIRECTORY / "_core.pyi"
TREES = {module: ast.parse(path.read_text("utf-8")) for module, path in PATHS.items()}


def find_imports(tree):
    """Return the package's modules that `tree` imports, also in functions and for typing."""
    imports = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports must be absolute"
            for alias in node.names:
                if (submodule := f"{node.module}.{alias.name}") in TREES:
                    imports.add(submodule)
                elif node.module == "cofi_rs":
                    # The root re-exports names lazily; `__version__` is a string from `_core`.
                    exported = getattr(cofi_rs, alias.name)
                    imports.add(getattr(exported, "__module__", None) or "cofi_rs._core")
                else:
                    imports.add(node.module)
    return imports & TREES.keys()


@pytest.fixture(scope="module")
def import_graph():
    return {module: find_imports(tree) for module, tree in TREES.items() if module != "cofi_rs"}


def test_every_component_has_layer(import_graph):
    assert set(map(get_component, import_graph)) == set(LAYER_INDICES)


def test_imports_point_to_lower_layers(import_graph):
    def is_allowed(importer, imported):
        if imported == "cofi_rs":
            return False
        source, target = get_component(importer), get_component(imported)
        is_lower = LAYER_INDICES[source] < LAYER_INDICES[target]
        return source == target or (is_lower and target != "reference")

    edges = [(module, imported) for module, imports in import_graph.items() for imported in imports]
    assert ("cofi_rs.models.base", "cofi_rs.distributed.sharded_ratings") in edges
    assert [edge for edge in edges if not is_allowed(*edge)] == []


def test_modules_have_no_import_cycle(import_graph):
    assert set(TopologicalSorter(import_graph).static_order()) >= import_graph.keys()


def test_private_model_attributes_are_used_only_in_models_and_state():
    data = cofi_rs.Interactions.from_arrays([1], [1], [1])
    models = [cofi_rs.RatingModel().fit(data), cofi_rs.BinaryModel(), cofi_rs.ImplicitModel()]
    names = {name for instance in (*models, models[0].state_) for name in dir(instance)}
    private_names = {name for name in names if name.startswith("_") and not name.endswith("__")}
    assert "_state" in private_names
    violations = [
        f"{module}:{node.lineno}: {ast.unparse(node)}"
        for module, tree in TREES.items()
        if not module.startswith(("cofi_rs.models", "cofi_rs.state"))
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and node.attr in private_names
        and ast.unparse(node.value) != "self"
    ]
    assert violations == []
