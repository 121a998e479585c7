import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import llm_connectome

ROOT = Path(llm_connectome.__file__).parent
SHARED = ["errors", "extras", "console", "lazy", "jit", "cluster", "workers"]
ORDER = SHARED + re.findall(r"^\| `(\w+)(?:\.py)?` \|", (ROOT.parents[1] / "docs/architecture.md").read_text(), re.M)
MODULES = {".".join(f.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): f for f in ROOT.rglob("*.py")}
del MODULES["__init__"], MODULES["__main__"]


def imported_by(source):
    """The package's own modules, in whichever way they are imported."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Imports are absolute."
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    own = [name.removeprefix("llm_connectome.") for name in names if name.startswith("llm_connectome.")]
    return {name if name in MODULES else name.rpartition(".")[0] for name in own}


IMPORTS = {name: imported_by(file.read_text()) for name, file in MODULES.items()}


def test_every_form_of_import_is_seen():
    source = "import llm_connectome.cli.main\nfrom llm_connectome import web\nfrom llm_connectome.run import Run"
    assert imported_by(source) == {"cli.main", "web", "run"}


def test_a_folder_imports_only_from_those_above_it_in_the_docs():
    def place(module):
        return ORDER.index(module.partition(".")[0])

    assert [(name, other) for name, others in IMPORTS.items() for other in others if place(other) > place(name)] == []


def test_no_imports_form_a_circle():
    assert set(TopologicalSorter(IMPORTS).static_order()) == set(MODULES)
