import pytest

from slca_sim import plots
from tests.support.browser import WIDE, Browser


@pytest.fixture(scope="session")
def browser():
    opened = Browser()
    yield opened
    opened.driver.quit()


@pytest.fixture
def view(browser, tmp_path):
    """A function that opens the page of these results, and returns the browser."""

    def open_page(*results, size=WIDE, **options):
        browser.open(plots.viewer_html(*results, **options).save(tmp_path / "page.html", overwrite=True), size)
        return browser

    return open_page
