from tests.reports.browser import browser, open_page  # noqa: F401
