"""Operates the HTML worklist in Chromium, with a browser time zone that differs from the log's."""

from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait


class Page:
    def __init__(self, browser, path):
        self.browser = browser
        self.path = path

    def open(self, worklist, width=1440, fragment=""):
        worklist.save(self.path)
        device_metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": width < 600}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", device_metrics)
        self.browser.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "Pacific/Auckland"})
        self.browser.get("about:blank")
        self.browser.get(self.path.as_uri() + fragment)

    def wait_until(self, condition):
        WebDriverWait(self.browser, 10, 0.05).until(lambda _: condition())

    def select_option(self, selector, text):
        Select(self.find_element(selector)).select_by_visible_text(text)

    def find_element(self, selector):
        return self.browser.find_element("css selector", selector)

    def click_button(self, label):
        self.browser.find_element("xpath", f"//button[starts-with(., '{label}')]").click()

    def press_keys(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def get_texts(self, selector, property_name="innerText"):
        script = "return [...document.querySelectorAll(arguments[0])].filter(node => node.checkVisibility())"
        texts = self.browser.execute_script(f"{script}.map(node => node.{property_name})", selector)
        return [" ".join(text.split()) for text in texts] if property_name == "innerText" else texts

    @property
    def case_ids(self):
        return self.get_texts("#cases td.id", "textContent")
