// The overview above the table: the counts, the expected violations, the workload and the risk factors.

const COLLAPSED_RULE_COUNT = 5;
const MAX_LABELLED_DAYS = 15;
const WEEKDAYS = "Sun Mon Tue Wed Thu Fri Sat".split(" ");

function renderPageHeader() {
  let cutoffText = "";
  if (hasCutoffTime) {
    const cutoffTime = formatTime(data.asOf, { includeYear: true });
    cutoffText = data.zone && !isDateOnly ? `As of ${cutoffTime} (${data.zone})` : `As of ${cutoffTime}`;
    document.title += `, ${cutoffTime}`;
  }
  const excludedCount = data.counts.left_out;
  const excludedText = excludedCount && `${formatCount(excludedCount, "case")} left out as probably ended`;
  $("#cutoff-time").textContent = joinParts(cutoffText, excludedText, data.only && `only the ${data.only} are listed`);
}

function renderGroups() {
  $("#groups").append(...groups.map(({ key, title, description, matches }) => {
    const count = createElement("b", formatNumber(cases.filter(matches).length));
    const button = createButton(`button.${key}`, () => toggleParameter("group", key), title, count, createNote(description));
    button.value = key;
    return button;
  }));
}

// Return each rule's sum of risks over the running cases, split into lost and predicted, in descending order of the total.
function computeExpectedViolations() {
  const countsByRule = new Map(rules.map((rule) => [rule, { rule, lost: 0, predicted: 0 }]));
  for (const row of cases.filter(({ isRunning }) => isRunning)) {
    for (const { rule, isLost, risk } of row.ruleStatuses) countsByRule.get(rule)[isLost ? "lost" : "predicted"] += risk;
  }
  return [...countsByRule.values()]
    .map((counts) => ({ ...counts, total: counts.lost + counts.predicted }))
    .sort((a, b) => b.total - a.total);
}

function renderViolationChart(isCollapsed) {
  const ruleCounts = computeExpectedViolations();
  const maxTotal = ruleCounts[0].total || 1;
  const visibleCounts = isCollapsed ? ruleCounts.slice(0, COLLAPSED_RULE_COUNT) : ruleCounts;
  $("#bars").replaceChildren(...visibleCounts.map(({ rule, lost, predicted, total }) => {
    const predictedText = hasRisk ? ` + ${formatExpectedCount(predicted)} to come` : "";
    const bar = createButton(
      "button",
      () => toggleParameter("rule", rule),
      createRuleName(rule),
      createMeter(["i.lost", lost / maxTotal], ["i", predicted / maxTotal]),
      createElement("b", formatExpectedCount(total)),
      createNote(`${formatNumber(lost)} lost${predictedText}`),
    );
    bar.value = rule;
    return bar;
  }));
  markSelectedButtons();
  const toggleButton = $("#all-rules");
  toggleButton.hidden = rules.length <= COLLAPSED_RULE_COUNT;
  toggleButton.textContent = isCollapsed ? `All ${formatCount(rules.length, "rule")}` : "Fewer rules";
  toggleButton.onclick = () => renderViolationChart(!isCollapsed);
}

function markSelectedButtons() {
  for (const button of $("#groups").children) button.ariaPressed = button.value === getParameter("group");
  for (const button of $("#bars").children) button.ariaPressed = button.value === getParameter("rule");
}

function createDayColumn(day, dayIndex, days, maxCount) {
  const labelStep = Math.ceil(days.length / MAX_LABELLED_DAYS);
  const date = new Date(day.date);
  const bars = ["events", "completions"].map((key) => {
    const bar = createElement(`i.${key}`, days.length <= MAX_LABELLED_DAYS && createElement("span", formatExpectedCount(day[key])));
    bar.style.height = `${100 * day[key] / maxCount}%`;
    return bar;
  });
  const label = dayIndex % labelStep === 0 && [WEEKDAYS[date.getUTCDay()], createElement("br"), String(date.getUTCDate())];
  const column = createElement("div.day", createElement("div", bars), createElement("small", label));
  column.role = "img";
  column.title = `${day.date}: ${formatExpectedCount(day.events)} events, ${formatExpectedCount(day.completions)} completions`;
  return column;
}

function renderWorkload({ completions, violations, activities, days }) {
  $("#workload").hidden = false;
  $("#workload-tables").hidden = false;
  $("#workload-tables summary").append(createElement("b", `Expected in ${data.horizon}`), ` ${completions} completions`);
  const maxCount = Math.max(...days.map(({ events }) => events)) || 1;
  $("#days").append(...days.map((day, dayIndex) => createDayColumn(day, dayIndex, days, maxCount)));
  const createTable = (title, entries, createName) => entries.length && createElement(
    "table",
    createTableSections([title, "Expected (80% interval)"], entries.map(([name, text]) => [createName(name), text])),
  );
  $("#workload-tables").append(createElement(
    "div.columns",
    createTable("Violations of", violations, createRuleName),
    createTable("Events of", activities, createLogText),
  ));
}

function renderFactorRanking() {
  $("#factors").hidden = false;
  $("#factors summary").append(" ", createLogText(data.factorRanking[0].name));
  const maxEffect = data.factorRanking[0].mean_effect || 1;
  const rows = data.factorRanking.map(({ name, mean_effect: effect, cases: caseCount }) => [
    createLogText(name),
    [`${(100 * effect).toFixed(1)}\xa0points`, createMeter(["i", effect / maxEffect])],
    formatNumber(caseCount),
  ]);
  $("#factors table").append(...createTableSections(["Factor", "Mean effect", "Cases"], rows));
}

function renderOverview() {
  renderPageHeader();
  renderGroups();
  $("#violations").hidden = !hasRules || !cases.length;
  $("#predicted-legend").hidden = !hasRisk;
  if (hasRules) renderViolationChart(true);
  if (data.workload && data.counts.running) renderWorkload(data.workload);
  if (data.factorRanking.length) renderFactorRanking();
}
