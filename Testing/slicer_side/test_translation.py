import ast
import re
from pathlib import Path

LIB = Path(__file__).parents[2] / "GuidedMorphSlicer" / "GuidedMorphSlicerLib"


def unmarked_sentences(node):
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "_":
        assert isinstance(node.args[0], ast.Constant), "Slicer's translation tools find only plain strings"
        return
    if isinstance(node, ast.Constant) and re.search(r"(\w+[,;:]? ){3}\w", str(node.value)):
        yield node.value
    for child in ast.iter_child_nodes(node):
        yield from unmarked_sentences(child)


def test_the_sentences_that_users_read_are_marked_for_translation():
    files = [path for name in ("review/*.py", "landmarks/*.py", "install/*.py", "worker.py") for path in LIB.glob(name)]
    assert files and not [text for path in files for text in unmarked_sentences(ast.parse(path.read_text("utf-8")))]
