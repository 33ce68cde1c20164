"""PyTorch's own samples of its operators and modules give its answers, or are refused."""

import os

import pytest

from peers.pytorch_db import autocast
from peers.pytorch_db.judge import VERSION, verdicts
from peers.pytorch_db.page import PAGE, page


@pytest.fixture(scope="module")
def found():
    return {kind: verdicts(kind) for kind in ("operators", "modules")}


@pytest.mark.parametrize("kind", ["operators", "modules"])
def test_none_differs_silently(found, kind):
    assert {each.name: str(each.differences[0]) for each in found[kind] if each.differences} == {}


@pytest.mark.parametrize(("kind", "least"), [("operators", 600), ("modules", 110)])
def test_most_are_right(found, kind, least):
    assert sum(each.is_right for each in found[kind]) >= least


@pytest.mark.parametrize(("kind", "least"), [("operators", 6000), ("modules", 500)])
def test_autocast_gives_pytorchs_dtypes(kind, least):
    results = list(autocast.compare(kind))
    assert {name: str(differences[0]) for name, _, differences, _ in results if differences} == {}
    assert sum(compared for _, compared, _, _ in results) >= least


def test_the_page_is_up_to_date(found):
    if os.environ.get("EBB_UPDATE_DOCS"):
        PAGE.write_text(page(found))
    if f"PyTorch {VERSION}'s" not in PAGE.read_text():
        pytest.skip("the page was made with another version of PyTorch")
    assert PAGE.read_text() == page(found), "run this test with EBB_UPDATE_DOCS=1"
