"""Any test fails if Neo4j sends a deprecation notice for a query of the test's process."""

import logging

import neo4j
import pytest


class _NoticeHandler(logging.Handler):
    def __init__(self):
        super().__init__()
        self.notices = []

    def emit(self, record):
        if "DEPRECATION" in (message := record.getMessage()):
            self.notices.append(message)


@pytest.fixture(scope="session", autouse=True)
def _notice_handler():
    """Turn on the notifications that the product turns off. The driver then logs them."""
    create_driver, handler = neo4j.GraphDatabase.driver, _NoticeHandler()
    logging.getLogger("neo4j.notifications").addHandler(handler)
    with pytest.MonkeyPatch.context() as patch:
        overrides = {"notifications_min_severity": "WARNING"}
        patch.setattr(neo4j.GraphDatabase, "driver", lambda uri, **options: create_driver(uri, **options | overrides))
        yield handler


@pytest.fixture(autouse=True)
def deprecation_notices(_notice_handler):
    """The notices since the previous test, so those of this test's fixtures are included."""
    yield _notice_handler.notices
    notices, _notice_handler.notices = _notice_handler.notices, []
    assert not notices
