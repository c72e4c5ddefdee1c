"""How long a page of `slca view` takes to open, each time in a browser that has just started.

    slca demo && python -m benchmarks.viewer runs/demo-view.html

It needs what the browser tests need. The time runs from asking for the file until its charts have been painted.
"""

import argparse
import statistics
import time
from pathlib import Path

from tests.support.browser import Browser

STARTING_SECONDS = 3  # a new browser is busy with itself at first
WHEN_PAINTED = "requestAnimationFrame(() => setTimeout(() => arguments[0](performance.now() / 1000)))"


def opening(page: Path) -> tuple[float, float]:
    """The seconds that passed, and those for which the page's main thread had a CPU."""
    browser = Browser()
    try:
        browser.driver.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
        time.sleep(STARTING_SECONDS)
        browser.open(page)
        elapsed = browser.driver.execute_async_script(WHEN_PAINTED)
        metrics = browser.driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
    finally:
        browser.driver.quit()
    return elapsed, next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("page", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    elapsed, working = zip(*(opening(args.page) for _ in range(args.repeats)), strict=True)
    print(f"{args.page.stat().st_size / 1e6:.1f} MB; medians of {args.repeats}")
    print(f"opens in {statistics.median(elapsed):.2f} s; its main thread works for {statistics.median(working):.2f} s")


if __name__ == "__main__":
    main()
