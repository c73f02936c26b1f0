// The dialog that shows one case.

function createCaseSummary(row) {
  const nextActivities = row.nextActivities.map(([activityIndex, probability], rank) => (
    createElement(rank ? "small" : "div", createLogText(decodeString(activityIndex)), ` ${formatPercent(probability)}`)
  ));
  const completionTime = hasCompletionTime(row) && [
    formatCompletionTime(row, 1),
    createNote(`80% sure: ${formatCompletionInterval(row)}`),
  ];
  const entries = [
    ["Status", [createStatusTags(row), row.isStalled && createNote(`As it is stalled, ${data.stalledCaveat}.`)]],
    ...extraColumns.map(({ title }, index) => [title, createLogText(formatExtraValue(row, index))]),
    ["Chance still running", formatPercent(row.runningProbability)],
    [`Risk in ${data.horizon}`, hasRisk && data.horizon && formatPercent(row.horizonRisk)],
    ["Overall risk", hasRisk && row.overallRisk !== null && [formatPercent(row.overallRisk), createPreviousRiskNote(row)]],
    ["Expected finish", completionTime],
    ["Likely next", nextActivities.length && nextActivities],
  ];
  return createElement("dl", entries.map(([title, value]) => (
    value && createElement("div", createElement("dt", title), createElement("dd", value))
  )));
}

function createRuleTable({ ruleStatuses }) {
  const unlistedCount = rules.length - ruleStatuses.length;
  const rows = ruleStatuses.map((status) => [
    [createLogText(status.rule), createNote(createLogText(ruleTexts.get(status.rule)))],
    createTags(status.label),
    !status.isLost && createRiskMeter(status.risk),
    [createLogText(status.owedText), createNote(status.due !== null && `due ${formatTime(status.due)}`)],
  ]);
  const noun = rows.length ? "other rule" : "rule";
  return createElement(
    "section",
    createElement("h3", "Rules"),
    rows.length && createElement("table", createTableSections(["Rule", "State", "Risk", "Owed"], rows)),
    unlistedCount && createElement("p.muted", `Nothing to report for ${formatCount(unlistedCount, noun)}.`),
  );
}

function createWarningList({ warnings }) {
  const paragraphs = warnings.map((warningIndex) => createElement("p", createLogText(decodeString(warningIndex))));
  return createElement("section", createElement("h3", "Warnings"), paragraphs);
}

function renderWhatIfTable({ whatIfOutcomes }) {
  const headers = ["Step", "Likelihood", hasRisk && "Overall risk", data.hasTimes && "Time left"];
  const rows = whatIfOutcomes.map(([activityIndex, probability, risk, remainingSeconds, rank]) => {
    const [low, median, high] = remainingSeconds.map(formatDuration);
    return [
      createLogText(decodeString(activityIndex)),
      formatPercent(probability),
      [createRiskMeter(risk), createNote(rank && `rank ${rank}`)],
      remainingSeconds.length && [median, createNote(`${low} to ${high}`)],
    ];
  });
  $("#what-if").hidden = !rows.length;
  $("#what-if-tie").hidden = !hasRisk || rows.length < 2 || whatIfOutcomes.some((outcome) => outcome.at(-1));
  $("#what-if table").replaceChildren(...createTableSections(headers, rows));
}

function renderRiskFactors({ riskFactors }) {
  const rows = riskFactors.map(([nameIndex, valueText, effect]) => (
    [createLogText(decodeString(nameIndex)), createLogText(valueText), formatPoints(effect)]
  ));
  $("#why").hidden = !rows.length;
  $("#why table").replaceChildren(...createTableSections(["Factor", "Value", "Effect on the overall risk"], rows));
}

// Open the dialog for the case in the URL, or close it.
function renderDialog() {
  const dialog = $("#case");
  const row = casesById.get(getParameter("case"));
  if (!row) {
    if (dialog.open) {
      dialog.close();
      focusRow(visibleRows.indexOf(casesById.get(dialog.dataset.caseId)));
    }
    return;
  }
  dialog.dataset.caseId = row.id;
  $("#case-title").replaceChildren(createLogText(row.id) ?? "");
  $("#case-summary").replaceChildren(createCaseSummary(row));
  $("#case-content").replaceChildren(createElement(
    "div",
    hasRules && createRuleTable(row),
    createTimeline(row),
    row.warnings.length && createWarningList(row),
  ));
  renderRiskFactors(row);
  renderWhatIfTable(row);
  const rowIndex = visibleRows.indexOf(row);
  $("#previous").disabled = rowIndex <= 0;
  $("#next").disabled = rowIndex === visibleRows.length - 1;
  if (!dialog.open) dialog.showModal();
  if (!document.activeElement.matches(".dialog-header :enabled")) $("#details").focus();
  $("#details").scrollTop = 0;
}

function openAdjacentCase(offset) {
  const row = visibleRows[visibleRows.indexOf(casesById.get(getParameter("case"))) + offset];
  if (row) navigate({ case: row.id }, { replace: true });
}

// Closing undoes the history entry that opened the case. A link to the case has no such entry.
function closeCase() {
  if (history.state?.isCaseEntry) history.back();
  else navigate({ case: "" }, { replace: true });
}
