import pytest
from benchmark_worklist import launch_chromium

from tests.reports.page_driver import Page


@pytest.fixture(scope="session")
def browser():
    driver = launch_chromium()
    if driver is None:
        pytest.skip("no chromium and chromedriver")
    with driver:
        yield driver


@pytest.fixture
def page(browser, tmp_path):
    yield Page(browser, tmp_path / "list.html")
    assert browser.get_log("browser") == []  # no script error and no Content Security Policy violation
