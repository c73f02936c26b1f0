// The view: its filters, its order and the open case. The URL's fragment is the only place that stores it.

const readParameters = () => new URLSearchParams(location.hash.slice(1));
const getParameter = (name) => readParameters().get(name) || null;
const getColumnParameter = ({ title }) => `column.${title}`;

// Set the parameters in `changes`, remove those that are empty, and render.
function navigate(changes, { replace = false } = {}) {
  const parameters = readParameters();
  for (const [name, value] of Object.entries(changes)) {
    if (value) parameters.set(name, value);
    else parameters.delete(name);
  }
  if (replace) history.replaceState(history.state, "", `#${parameters}`);
  else history.pushState({ isCaseEntry: Boolean(changes.case) }, "", `#${parameters}`);
  render();
}

const toggleParameter = (name, value) => navigate({ [name]: getParameter(name) === value ? "" : value });
const getFilterParameters = () => [...readParameters().keys()].filter((name) => name !== "case");
const clearFilters = () => navigate(Object.fromEntries(getFilterParameters().map((name) => [name, ""])));

const groups = [
  {
    key: "running",
    title: data.only ? `Listed as ${data.only}` : "Running",
    description: `of ${formatCount(data.counts.cases, "case")} in the log`,
    matches: (row) => row.isRunning,
  },
  hasRisk && {
    key: "high-risk",
    title: "High risk",
    description: data.horizon ? `a breach is likely in ${data.horizon}` : "a breach is likely",
    matches: (row) => row.isRunning && (row.horizonRisk ?? row.overallRisk) >= data.minRisks.highRisk,
  },
  hasRules && data.hasTimes && {
    key: "overdue",
    title: "Overdue",
    description: "a deadline has passed",
    matches: (row) => row.isRunning && row.isOverdue,
  },
  hasCutoffTime && {
    key: "stalled",
    title: "Stalled",
    description: "silent unusually long",
    matches: (row) => row.isRunning && row.isStalled,
  },
  data.hasChanges && {
    key: "changed",
    title: "Changed",
    description: "new, lost or another risk",
    matches: (row) => row.change !== null,
  },
].filter(Boolean);

// The filters on the state of the selected rule, by their value in the URL. An unknown risk may be a high one.
const ruleStateFilters = new Map([
  [null, (status) => !status.isLost && (status.risk ?? 1) >= data.minRisks.atRisk],
  ["lost", (status) => status.isLost],
  ["any", () => true],
]);

// Return the view in the URL. A value that this page does not know is ignored.
function readView() {
  const rule = rules.includes(getParameter("rule")) ? getParameter("rule") : null;
  const columns = createColumns(rule);
  const sortOptions = [urgencyOrder, ...columns.filter((column) => column.getSortKey), dueOrder].filter(Boolean);
  const findSortOption = (key) => sortOptions.find((option) => option.key === key);
  const sortOption = findSortOption(getParameter("sort")) ?? findSortOption("rule-risk") ?? urgencyOrder;
  const isReversed = getParameter("reverse") !== null;
  return {
    search: getParameter("search") ?? "",
    group: groups.find(({ key }) => key === getParameter("group")),
    rule,
    ruleState: ruleStateFilters.has(getParameter("state")) ? getParameter("state") : null,
    columnValues: extraColumns.map((column) => getParameter(getColumnParameter(column))),
    columns,
    sortOptions,
    sortOption,
    isReversed,
    isDescending: isReversed !== Boolean(sortOption.isDescendingByDefault),
  };
}

const getFilterValue = (row, columnIndex) => formatExtraValue(row, columnIndex) || "(blank)";
const splitWords = (text) => text.toLowerCase().replaceAll(/[^\p{L}\p{N}\p{M}\p{So}]+/gu, " ").trim();
const isSameId = (caseId, search) => caseId.toLowerCase() === search.trim().toLowerCase();

function getSearchText(row) {
  row.searchText ??= splitWords([
    row.status,
    row.change,
    ...row.extraValues.map((_, index) => formatExtraValue(row, index)),
    row.lastActivity,
    getNextActivity(row),
    row.highestRiskRule?.rule,
    ...row.lostRules.map((status) => status.rule),
    ...row.obligations.map((status) => status.owedText),
  ].join(" "));
  return row.searchText;
}

// A term matches any part of the id, or the start of a word of the row. Some scripts do not separate their words.
function createSearchFilter(search) {
  const terms = search.toLowerCase().split(/\s+/).filter(Boolean).map((term) => {
    const words = splitWords(term);
    return { term, pattern: words && (/^[\p{Script=Latin}\p{N}]/u.test(words) ? ` ${words}` : words) };
  });
  return (row) => terms.every(({ term, pattern }) => (
    row.id.toLowerCase().includes(term) || (pattern && ` ${getSearchText(row)}`.includes(pattern))
  ));
}

// Return the cases that pass the filters, sorted. The case whose id is the search text comes first.
function selectRows(view) {
  const matchesSearch = createSearchFilter(view.search);
  const matchesRule = (status) => status.rule === view.rule && ruleStateFilters.get(view.ruleState)(status);
  const sign = view.isDescending ? -1 : 1;
  const compareKeys = (a, b) => {
    if (a == null || b == null) return (a == null) - (b == null);
    if (typeof a === "number" && typeof b === "number") return sign * (a - b);
    return sign * collator.compare(a, b);
  };
  return cases
    .filter((row) => (
      (view.group?.matches(row) ?? true)
      && (view.rule === null || (row.isRunning && row.ruleStatuses.some(matchesRule)))
      && view.columnValues.every((value, index) => value === null || value === getFilterValue(row, index))
      && matchesSearch(row)
    ))
    .map((row) => ({ row, key: view.sortOption.getSortKey(row), isExactMatch: isSameId(row.id, view.search) }))
    .sort((a, b) => b.isExactMatch - a.isExactMatch || compareKeys(a.key, b.key))
    .map(({ row }) => row);
}
