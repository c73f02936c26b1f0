"""The page keeps its view in the URL."""

import pytest
from benchmark_worklist import launch_chromium

from tests.reports.page_driver import Page
from tests.reports.sample_worklists import SPECIAL_STRINGS, make_claims_worklist, make_worklist_from_names


def read_view(page):
    return page.case_ids, page.get_texts("search :is(input, select)", "value"), page.get_texts("#case-title")


def test_a_link_opens_the_same_view_in_another_browser(page):
    page.open(make_claims_worklist(show=["org:resource"]))
    page.click_button("Running")
    page.select_option("[aria-label='org:resource']", "Bob")
    page.select_option("#rule", "In time")
    page.select_option("#state", "Any state")
    page.click_button("Case")
    page.click_button("Case")
    page.find_element("#search").send_keys("t")
    page.find_element("#cases .link").click()
    assert read_view(page) == (["stuck", "late"], ["t", "In time", "any", "Bob", "id"], ["stuck"])
    with launch_chromium() as other_browser:
        other_browser.get(page.browser.current_url)
        other_page = Page(other_browser, page.path)
        assert read_view(other_page) == read_view(page)
        other_page.click_button("Close")
        assert other_page.get_texts("#case-title") == [] and other_page.case_ids == ["stuck", "late"]


@pytest.mark.parametrize("width", [390, 1440])
def test_back_and_forward_restore_the_controls_and_the_list(page, width):
    page.open(make_claims_worklist(), width)
    views = [read_view(page)]
    for perform_action in (
        lambda: page.select_option("#order", "By case"),
        lambda: page.find_element("#search").send_keys("register"),
        lambda: page.select_option("#rule", "In time"),
        lambda: page.find_element("#cases .link").click(),
    ):
        perform_action()
        views.append(read_view(page))
    assert views[-1][2] == ["stuck"]
    for view in reversed(views[:-1]):
        page.browser.back()
        page.wait_until(lambda view=view: read_view(page) == view)
    for view in views[1:]:
        page.browser.forward()
        page.wait_until(lambda view=view: read_view(page) == view)
    page.browser.get("about:blank")
    page.browser.back()
    page.wait_until(lambda: read_view(page) == views[-1])


def test_any_case_id_survives_the_url(page):
    page.open(make_worklist_from_names(SPECIAL_STRINGS))
    page.find_element("#cases .link").click()
    for name in SPECIAL_STRINGS:
        page.browser.refresh()
        assert page.get_texts("#case-title", "textContent") == [name]
        page.find_element("#next").click()


def test_a_link_to_what_the_page_lacks_says_so_and_stays_text(page):
    page.open(make_claims_worklist(), fragment="#case=<b>x&rule=Gone&sort=__proto__&state=constructor&group=gone")
    assert page.get_texts("#unlisted") == ["The log has no case <b>x."] and len(page.case_ids) == 4
