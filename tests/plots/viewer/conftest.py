import pytest

from slca_sim import plots
from tests.support.browser import WIDE, Browser


@pytest.fixture(scope="session")
def browser():
    opened = Browser()
    yield opened
    opened.driver.quit()


@pytest.fixture(scope="session")
def page_file(tmp_path_factory):
    """One for all tests, since at one address the browser compiles Plotly only once."""
    return tmp_path_factory.mktemp("viewer") / "page.html"


@pytest.fixture
def view(browser, page_file):
    """A function that opens the page of these results, and returns the browser."""

    def open_page(*results, size=WIDE, **options):
        browser.open(plots.viewer_html(*results, **options).save(page_file, overwrite=True), size)
        return browser

    return open_page
