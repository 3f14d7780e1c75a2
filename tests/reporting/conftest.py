import shutil

import pytest
from selenium import webdriver


@pytest.fixture(scope="module", params=["chromium", "firefox-esr"])
def browser(request):
    if request.param == "chromium":
        driver_path = shutil.which("chromedriver")
        driver_class = webdriver.Chrome
        service_class = webdriver.ChromeService
        options = webdriver.ChromeOptions()
        options.add_argument("--no-sandbox")
        options.add_argument("--disable-dev-shm-usage")
    else:
        driver_path = shutil.which("geckodriver")
        driver_class = webdriver.Firefox
        service_class = webdriver.FirefoxService
        options = webdriver.FirefoxOptions()
    browser_path = shutil.which(request.param)
    if not (driver_path and browser_path):
        pytest.skip(f"{request.param} or its driver is not installed")
    options.binary_location = browser_path
    options.add_argument("--headless")
    with driver_class(options=options, service=service_class(driver_path)) as driver:
        driver.set_window_size(1200, 900)
        yield driver
