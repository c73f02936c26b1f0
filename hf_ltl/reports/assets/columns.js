// The columns of the case table. A row whose sort key is null or undefined is last in both sort directions.

const getNextActivity = (row) => decodeString(row.nextActivities[0]?.[0]);

function getNextDueTime(row) {
  const dueTimes = row.ruleStatuses.filter(({ isLost, due }) => !isLost && due !== null).map(({ due }) => due);
  return dueTimes.length ? Math.min(...dueTimes) : null;
}

const urgencyOrder = { key: "urgency", getSortKey: (row) => row.urgencyRank };
const dueOrder = hasRules && data.hasTimes && { key: "due", title: "Next due", getSortKey: getNextDueTime };

function createObligationCell({ obligations }) {
  const [first, ...others] = obligations;
  const otherCount = new Set(others.map(({ owedText }) => owedText).filter((text) => text !== first.owedText)).size;
  return first && [
    createLogText(first.owedText),
    createElement(first.isLost ? "small.red" : "small", joinParts(formatDeadline(first), otherCount && `${otherCount} more`)),
  ];
}

function createLostRuleCell({ lostRules, isOverdue }) {
  const note = joinParts(isOverdue && formatDeadline(lostRules[0]), lostRules.length > 1 && `${lostRules.length - 1} more`);
  return lostRules.length && [createRuleName(lostRules[0].rule), createElement(isOverdue ? "small.red" : "small", note)];
}

// The column for the rule that the filter selects, or else for each case's rule with the highest risk.
function createRuleColumn(rule) {
  if (rule === null) {
    return cases.some((row) => row.highestRiskRule) && {
      key: "highest-risk-rule",
      title: "Rule most at risk",
      isDescendingByDefault: true,
      getSortKey: (row) => row.highestRiskRule?.risk,
      renderCell: ({ highestRiskRule: status }) => status && [
        createRuleName(status.rule),
        createNote(joinParts(formatPercent(status.risk), formatDeadline(status))),
      ],
    };
  }
  const findStatus = (row) => row.ruleStatuses.find((status) => status.rule === rule);
  return {
    key: "rule-risk",
    title: "Risk of this rule",
    isDescendingByDefault: true,
    getSortKey: (row) => findStatus(row).risk,
    renderCell: (row) => {
      const status = findStatus(row);
      return [status.isLost ? createTags(status.label) : createRiskMeter(status.risk), createNote(formatDeadline(status))];
    },
  };
}

function createColumns(selectedRule) {
  return [
    {
      key: "id",
      title: "Case",
      getSortKey: (row) => row.id,
      renderCell: (row) => createElement("button.link", createLogText(row.id)),
    },
    ...extraColumns.map((column, index) => ({
      key: getColumnParameter(column),
      className: "extra",
      title: column.title,
      getSortKey: (row) => row.extraValues[index],
      renderCell: (row) => createLogText(formatExtraValue(row, index)),
    })),
    {
      key: "status",
      title: "Status",
      getSortKey: (row) => 4 * !row.isRunning + 2 * !row.isOverdue + !row.isStalled,
      renderCell: (row) => createStatusTags(row).map((tag) => createElement("div", tag)),
    },
    hasRisk && data.horizon && {
      key: "horizon-risk",
      title: `Risk in ${data.horizon.replace(" ", "\xa0")}`,
      isDescendingByDefault: true,
      getSortKey: (row) => row.horizonRisk,
      renderCell: (row) => createRiskMeter(row.horizonRisk),
    },
    hasRisk && {
      key: "risk",
      title: "Overall risk",
      isDescendingByDefault: true,
      getSortKey: (row) => row.overallRisk,
      renderCell: (row) => [createRiskMeter(row.overallRisk), row.change && createPreviousRiskNote(row)],
    },
    cases.some((row) => row.obligations.length) && {
      key: "owed",
      title: "Owed",
      getSortKey: (row) => row.obligations[0]?.owedText,
      renderCell: createObligationCell,
    },
    createRuleColumn(selectedRule),
    cases.some((row) => row.lostRules.length) && {
      key: "lost-rules",
      title: "Already lost",
      isDescendingByDefault: true,
      getSortKey: (row) => row.lostRules.length || null,
      renderCell: createLostRuleCell,
    },
    {
      key: "last-activity",
      title: "Last activity",
      getSortKey: (row) => row.lastActivity,
      renderCell: (row) => createLogText(row.lastActivity),
    },
    hasCutoffTime && {
      key: "silence",
      title: "Silent for",
      isDescendingByDefault: true,
      getSortKey: (row) => row.timeSinceLastEvent,
      renderCell: (row) => row.timeSinceLastEvent !== null && formatDuration(row.timeSinceLastEvent),
    },
    {
      key: "next-activity",
      title: "Likely next",
      getSortKey: getNextActivity,
      renderCell: (row) => row.nextActivities.length && [
        createLogText(getNextActivity(row)),
        createNote(formatPercent(row.nextActivities[0][1])),
      ],
    },
    data.hasTimes && {
      key: "finish",
      title: "Expected finish",
      getSortKey: (row) => row.completionTimes[1],
      renderCell: (row) => hasCompletionTime(row) && [formatCompletionTime(row, 1), createNote(formatCompletionInterval(row))],
    },
    !hasRules && {
      key: "suffix",
      title: suffixTitle,
      getSortKey: (row) => row.suffix.length,
      renderCell: (row) => row.hasEnding && createLogText(row.suffix.join(" → ") || "(ends here)"),
    },
  ].filter(Boolean);
}
