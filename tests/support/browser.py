"""A real browser, for pages in local files."""

import os
import shutil

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

PROGRAMS = ("chromium", "google-chrome", "chromium-browser")
WIDE = (1440, 1100)
PATIENCE = 120  # seconds, for a machine that is busy
UNTIL_DRAWN = """const [done] = arguments;
    const check = () => document.body.getAttribute('aria-busy') !== 'true' && done();
    new MutationObserver(check).observe(document.body, {attributes: true});
    check()"""


class Browser:
    """Elements are named by CSS selectors. Each action returns once the page has drawn its result."""

    def __init__(self):
        program = next(filter(None, map(shutil.which, PROGRAMS)), None)
        driver = shutil.which("chromedriver")
        if not (program and driver):
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs chromium and chromedriver")
        options = webdriver.ChromeOptions()
        options.binary_location = program
        # Containers run as root, for whom Chromium has no sandbox, and have little shared memory.
        for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--disable-gpu"):
            options.add_argument(flag)
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")  # no network, whatever the machine has
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(driver))
        self.driver.set_script_timeout(PATIENCE)

    def open(self, path, size=WIDE):
        self.resize(*size)
        self.driver.get(path.resolve().as_uri())
        self.settle()

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def wait_until(self, condition):
        WebDriverWait(self.driver, PATIENCE, poll_frequency=0.1).until(lambda _: condition())

    def settle(self):
        """Wait for the page, and fail if it has logged an error or been refused something."""
        self.driver.execute_async_script(UNTIL_DRAWN)
        assert [entry["message"] for entry in self.driver.get_log("browser") if entry["level"] == "SEVERE"] == []

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        """Of those that can be seen."""
        script = "return [...document.querySelectorAll(arguments[0])].filter(one => one.checkVisibility())"
        return self.run(f"{script}.map(one => one.innerText)", selector)

    def text(self, selector):
        [text] = self.texts(selector)
        return text

    def number(self, selector):
        return float(self.text(selector))

    def chosen(self, selector):
        return Select(self.find(selector)).first_selected_option.text

    def options(self, selector):
        return self.run("return [...arguments[0].options].map(option => option.text)", self.find(selector))

    def pixels(self, selector):
        """A canvas's, as (height, width, RGBA)."""
        script = """const {width, height} = arguments[0];
            return [height, [...arguments[0].getContext('2d').getImageData(0, 0, width, height).data]]"""
        height, values = self.run(script, self.find(selector))
        return np.reshape(values, (height, -1, 4))

    def curves(self, selector):
        """A chart's, each as (x, y), with NaN for a break."""
        script = "return arguments[0].data.map(({x, y}) => [x, y].map(along => along.map(v => `${v ?? NaN}`)))"
        return [np.array(curve, float) for curve in self.run(script, self.find(selector))]

    def click(self, selector):
        self.find(selector).click()
        self.settle()

    def choose(self, selector, text):
        Select(self.find(selector)).select_by_index(self.options(selector).index(text))
        self.settle()

    def press(self, *keys, on=None):
        if on:
            self.run("arguments[0].focus()", self.find(on))
        ActionChains(self.driver).send_keys(*keys).perform()
        self.settle()

    def point_at(self, selector):
        ActionChains(self.driver, duration=0).move_to_element(self.find(selector)).perform()

    def click_in_chart(self, selector, x, y):
        """With the mouse, where the chart has these values on its linear axes."""
        script = """const [chart, x, y] = arguments;
            chart.scrollIntoView({block: 'center'});
            const area = chart.querySelector('.nsewdrag').getBoundingClientRect();
            const share = (value, {range: [first, last]}) => (value - first) / (last - first);
            return [area.left + area.width * share(x, chart.layout.xaxis),
                    area.bottom - area.height * share(y, chart.layout.yaxis)]"""
        left, top = self.run(script, self.find(selector), float(x), float(y))
        actions = ActionBuilder(self.driver)
        actions.pointer_action.move_to_location(round(left), round(top)).pause(0.2).click()
        actions.perform()
        self.settle()

    def overflow(self):
        """By how many pixels the page is wider than the window."""
        return self.run("return document.documentElement.scrollWidth - document.documentElement.clientWidth")
