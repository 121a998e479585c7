import pytest

from llm_connectome import Run

TEXT = "France Paris the wine of 1914 year and the star"


@pytest.fixture
def run(loaded):
    return Run.open("tiny")
