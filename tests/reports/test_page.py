"""The content and the layout of the HTML worklist, in Chromium."""

import pytest
from benchmark_worklist import generate_worklist_arguments
from selenium.webdriver import ActionChains, Keys

from hf_ltl.reports import Worklist
from tests.reports.sample_worklists import (
    SPECIAL_STRINGS,
    WHAT_IF,
    make_annotated_worklist,
    make_claims_worklist,
    make_edge_case_worklists,
    make_worklist_from_names,
)


def test_the_table_has_the_same_content_as_the_other_formats(page):
    page.open(make_claims_worklist(show=["org:resource"]))
    assert page.case_ids == ["risky", "calm", "late", "stuck"]
    assert page.get_texts("#cutoff-time") == ["As of 2 Apr 2024, 09:00 (UTC+02:00) · 1 case left out as probably ended"]
    assert page.get_texts("#cases tbody tr:nth-child(3) td") == [
        *("late", "Bob", "Overdue", "5%", "5%", "Approve or Reject 23 h overdue", "Pay once 5%"),
        *("In time 23 h overdue · 1 more", "Assess", "3 d", "Approve 70%", "3 Apr 2 Apr to 7 Apr"),
    ]
    assert page.get_texts("#groups b") == ["4", "1", "1", "1"]


def test_the_page_loads_no_external_resource(page):
    page.open(make_claims_worklist())
    assert page.browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert "default-src 'none'" in page.path.read_text("utf-8") and "http:" not in page.path.read_text("utf-8")


def test_expected_violations_sum_the_risks_and_filter_the_table(page):
    page.open(make_claims_worklist(include_ended=True))  # The ended case has lost "In time" too.
    bars = page.get_texts("#bars button")
    assert bars[0].startswith("In time 2") and bars[0].endswith("1 lost + 1.1 to come")
    assert bars[1] == "Four eyes 1.3 1 lost + 0.3 to come"
    page.click_button("Four eyes")
    assert page.case_ids == ["risky"] and page.get_texts("#result-count") == ["1 of 5 cases"]


def test_the_rule_filter_shows_and_sorts_by_that_rules_risk_without_lost_or_negligible_cases(page):
    page.open(make_claims_worklist(sort="overdue"))
    page.select_option("#rule", "In time")
    assert page.case_ids == ["risky", "stuck"] and page.get_texts("td.rule-risk") == ["75% due in 9 h", "30%"]
    page.select_option("#state", "Already lost")
    assert page.case_ids == ["late"]
    page.select_option("#rule", "Pay once")
    assert page.case_ids == ["calm"]
    page.select_option("#state", "Any state")
    assert page.case_ids == ["calm", "late"]


def test_changes_risk_factors_and_the_workload(page):
    page.open(make_annotated_worklist())
    page.click_button("Changed")
    assert page.get_texts("td.status") == ["Running Risk up", "Running New", "Overdue Newly lost"]
    assert page.get_texts("summary") == ["Expected in 2 d 2.5 (1 to 4) completions", "What moves the risk most Amount"]
    page.find_element("#workload-tables summary").click()
    assert page.get_texts(".day") == ["1 0.5 Tue 2", "4 2 Wed 3", "0 0 Thu 4"]
    assert page.get_texts("#workload-tables tbody tr") == ["In time 0.8 (0 to 2)", "Approve 12 (9 to 16)"]
    page.find_element("#cases .link").click()
    assert page.get_texts("#why tbody tr") == ["Amount 1000.5 +42 points", "waiting time 3 h −10 points"]
    assert "within 3d" in page.get_texts("#case-content tbody tr")[0]


def test_an_exact_id_comes_first_and_other_text_matches_at_the_start_of_a_word(page):
    page.open(make_worklist_from_names(["Return ER", "xRN", "RNA", "RN"]))
    page.find_element("#search").send_keys("rn")
    assert page.case_ids == ["RN", "Return ER", "xRN", "RNA"]
    page.open(make_claims_worklist())
    page.find_element("#search").send_keys("egister")
    assert page.case_ids == []


def test_each_extra_column_has_a_filter_for_exact_values(page):
    page.open(make_claims_worklist(show=["org:resource", "Status"]))
    page.select_option("[aria-label='org:resource']", "Bob")
    assert page.case_ids == ["late", "stuck"]
    page.select_option("[aria-label='Status']", "new")
    assert page.case_ids == ["stuck"]


def test_a_search_says_why_an_existing_case_is_not_listed(page):
    page.open(make_claims_worklist(), fragment="#search=DONE")
    assert page.get_texts("#unlisted") == ["Case done is in the log, but is not listed: it has probably ended."]
    page.open(make_claims_worklist(), fragment="#search=calm&group=overdue")
    assert page.get_texts("#unlisted") == ["Case calm is hidden by the filters."]
    page.click_button("Clear all")
    assert len(page.case_ids) == 4 and page.get_texts("#unlisted, #clear") == []
    assert page.find_element("#search").get_property("value") == ""


def test_the_export_has_the_filtered_rows_of_the_csv_file(page, tmp_path):
    page.open(worklist := make_claims_worklist(show=["org:resource"]), fragment="#column.org:resource=Bob")
    page.browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    page.click_button("Export CSV")
    page.wait_until(lambda: (tmp_path / "worklist.csv").exists() and (tmp_path / "worklist.csv").stat().st_size)
    worklist.save(tmp_path / "all.csv")
    header, _, _, *lines = (tmp_path / "all.csv").read_bytes().splitlines()
    assert (tmp_path / "worklist.csv").read_bytes().splitlines() == [header, *lines]


def test_printing_has_every_row_and_the_whole_open_case(page):
    page.open(Worklist(*generate_worklist_arguments(54)))
    count_rows = "document.querySelectorAll('#cases tbody tr').length"
    page.browser.execute_script(f"addEventListener('beforeprint', () => window.printedRowCount = {count_rows})")
    page.browser.print_page()
    assert page.browser.execute_script(f"return [printedRowCount, {count_rows}]") == [54, 50]
    page.find_element("#cases .link").click()
    page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    try:
        page.browser.execute_cdp_cmd(
            "Emulation.setDeviceMetricsOverride", {"width": 900, "height": 200, "deviceScaleFactor": 1, "mobile": False}
        )
        assert page.case_ids == []
        details_bottom = page.browser.execute_script(
            "return document.querySelector('#what-if').getBoundingClientRect().bottom"
        )
        assert 200 < details_bottom <= page.browser.execute_script("return document.documentElement.scrollHeight")
    finally:
        page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})


def test_a_double_click_and_a_selection_leave_the_case_open(page):
    page.open(make_claims_worklist())
    ActionChains(page.browser).double_click(page.find_element("#cases .link")).perform()
    assert page.get_texts("#case-title") == ["risky"]
    title = page.find_element("#case-title bdi")
    ActionChains(page.browser).pause(0.6).click_and_hold(title).move_by_offset(-200, 0).release().perform()
    assert page.get_texts("#case-title") == ["risky"]
    ActionChains(page.browser).pause(0.6).move_by_offset(-100, 100).click().perform()
    page.wait_until(lambda: not page.get_texts("#case-title"))


def test_columns_sort_in_both_directions_with_missing_values_last(page):
    page.open(make_claims_worklist(show=["Amount"]))
    for header, expected in [
        ("Amount", "late stuck calm risky"),
        ("Amount", "risky calm stuck late"),
        ("Silent for", "stuck late calm risky"),
        ("Already lost", "late risky calm stuck"),
        ("Already lost", "late risky calm stuck"),
        ("Case", "calm late risky stuck"),
    ]:
        page.click_button(header)
        assert page.case_ids == expected.split()
        assert page.get_texts("th[aria-sort]") == [header]
    page.select_option("#order", "By next due")
    assert page.case_ids[0] == "risky"


def test_filters_and_search_work_together(page):
    page.open(make_claims_worklist(show=["org:resource"], include_ended=True))
    page.find_element("#search").send_keys("BOB")
    assert page.case_ids == ["late", "stuck", "done"]
    page.click_button("Overdue")
    assert page.case_ids == ["late"]
    page.find_element("#search").send_keys(" register")
    assert page.case_ids == [] and page.get_texts("#empty") == ["No case matches."]
    page.click_button("Overdue")
    assert page.case_ids == ["stuck"]


def test_a_case_opens_to_its_timeline_its_rules_and_what_if(page):
    page.open(make_claims_worklist(WHAT_IF))
    page.find_element("#cases tbody tr:first-child .last-activity").click()
    assert page.get_texts(".timeline li") == [
        "1 Apr, 08:00 Register",
        "2 Apr, 06:00 Assess",
        "2 Apr, 09:00 Now · silent for 3 h",
        "2 Apr, 12:00 Approve",
        "2 Apr, 17:30 In time · due in 9 h",
        "3 Apr, 09:00 Expected finish, if nobody steps in",
        "3 Apr, 12:00 Pay",
    ]
    assert page.get_texts("#case-content tbody tr") == [
        "In time High risk 75% Approve or Reject due 2 Apr, 17:30",
        "Four eyes At risk 25%",
    ]
    assert page.get_texts("#what-if tbody tr")[1] == "Reject 20% 90% rank 2 6 h 0 min to 24 h"
    assert page.get_texts("body")[0].count("no proof of cause") == 1
    page.find_element("#next").click()
    assert page.get_texts("#case-title") == ["calm"] and "no proof" not in page.get_texts("body")[0]


def test_keyboard_navigation(page):
    page.open(make_claims_worklist())
    page.press_keys(Keys.TAB, Keys.TAB, Keys.TAB, Keys.ENTER)
    assert page.case_ids == ["late"]
    page.press_keys(Keys.ENTER, "/", "register", Keys.DOWN, Keys.ENTER)
    assert page.case_ids == ["calm", "stuck"] and page.get_texts("#case-title") == ["calm"]
    page.press_keys(Keys.RIGHT, Keys.RIGHT)
    assert page.get_texts("#case-title") == ["stuck"]
    page.press_keys(Keys.ESCAPE)
    page.wait_until(lambda: page.get_texts(":focus") == ["stuck"])
    page.press_keys(Keys.UP)
    assert page.get_texts(":focus") == ["calm"]


@pytest.mark.parametrize("width", [320, 390, 800, 1100, 1150, 1200])
def test_there_is_no_horizontal_overflow(page, width):
    for worklist in (
        make_annotated_worklist(show=["org:resource", "Amount", "Status"]),
        make_claims_worklist(WHAT_IF),
        make_worklist_from_names(["W" * 300, "many words " * 40]),
    ):
        page.open(worklist, width)
        page.find_element("#cases .link").click()
        overflow_script = (
            "return [...document.querySelectorAll('html, #list, #details')].map(x => x.scrollWidth - x.clientWidth)"
        )
        assert max(page.browser.execute_script(overflow_script)) <= 0


def test_a_narrow_viewport_shows_whole_rule_names(page):
    page.open(make_worklist_from_names(["Response[Assign seriousness, Resolve ticket] within 14d paused by Wait"]), 390)
    overflow = "x.scrollWidth - x.clientWidth + x.scrollHeight - x.clientHeight"
    script = f"return [...document.querySelectorAll('main bdi')].map(x => {overflow})"
    assert max(page.browser.execute_script(script)) <= 0


def test_a_narrow_viewport_sorts_with_the_dropdown(page):
    page.open(make_claims_worklist(), 390)
    page.select_option("#order", "By overall risk")
    assert page.case_ids == ["risky", "stuck", "calm", "late"]


def test_names_are_not_parsed_as_html(page):
    page.open(make_worklist_from_names(SPECIAL_STRINGS))
    assert page.case_ids == SPECIAL_STRINGS
    page.find_element("#cases .link").click()
    for name in SPECIAL_STRINGS:
        assert set(page.get_texts("dialog bdi", "textContent")) == {name}
        page.press_keys(Keys.RIGHT)
    assert page.browser.title == "Worklist" and len(page.browser.find_elements("css selector", "img, script")) == 2


@pytest.mark.parametrize("edge_case", make_edge_case_worklists())
def test_edge_cases_show_no_unformatted_missing_values(page, edge_case):
    page.open(worklist := make_edge_case_worklists()[edge_case])
    assert len(page.case_ids) == len(worklist.cases)
    if worklist.cases:
        page.find_element("#cases .link").click()
    for _ in range(3):
        assert not any(word in page.get_texts("body")[0] for word in ("NaN", "null", "undefined", "false", "1970"))
        page.press_keys(Keys.RIGHT)


def test_a_long_table_is_paginated_but_sorted_and_searched_in_full(page):
    page.open(Worklist(*generate_worklist_arguments(1000)))
    assert len(page.case_ids) == 50
    page.click_button("Case")
    page.click_button("Show more")
    assert page.case_ids == [f"claim-{n}" for n in range(1, 101)]
    page.find_element("#search").send_keys("claim-999")
    assert page.case_ids == ["claim-999"]
    page.click_button("All 8 rules")
    assert len(page.get_texts("#bars button")) == 8
