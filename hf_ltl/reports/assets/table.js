// The case table and its controls.

const PAGE_SIZE = 50; // Sorting and searching cover every case, but rendering every row would take seconds.

const tableBody = $("#cases tbody");
let visibleRows = []; // the cases that pass the filters, sorted
let visibleColumns = [];

function createFilterControls() {
  for (const rule of rules) $("#rule").add(new Option(rule, rule));
  $("#rule").hidden = !hasRules || !cases.length;
  $("#column-filters").append(...extraColumns.map((column, index) => {
    const select = createElement("select", new Option(`Any ${column.title}`, ""));
    const values = [...new Set(cases.map((row) => getFilterValue(row, index)))].sort(collator.compare);
    for (const value of values) select.add(new Option(value, value));
    select.ariaLabel = column.title;
    select.onchange = () => navigate({ [getColumnParameter(column)]: select.value });
    return select;
  }));
}

function renderControls(view) {
  if ($("#search").value !== view.search) $("#search").value = view.search;
  $("#rule").value = view.rule ?? "";
  $("#state").value = view.ruleState ?? "";
  $("#state").hidden = view.rule === null;
  view.columnValues.forEach((value, index) => {
    const select = $("#column-filters").children[index];
    select.value = value ?? "";
    if (select.selectedIndex < 0) select.add(new Option(value, value, false, true)); // from a link to another day's list
  });
  $("#order").replaceChildren(...view.sortOptions.map((option) => (
    new Option(option.title ? `By ${option.title.toLowerCase()}` : data.orderTitle, option.key, false, option === view.sortOption)
  )));
  $("#clear").hidden = !getFilterParameters().length;
  const totalText = formatCount(cases.length, "case");
  $("#result-count").value = visibleRows.length < cases.length ? `${formatNumber(visibleRows.length)} of ${totalText}` : totalText;
  $("#filter-summary").textContent = joinParts(
    view.group?.title,
    view.rule !== null && `${view.rule}: ${$("#state").selectedOptions[0].text}`,
    ...view.columnValues.map((value, index) => value !== null && `${extraColumns[index].title}: ${value}`),
    view.search && `Search: ${view.search}`,
  );
}

// Say why the case that the URL or the search text names is not in the table.
function renderUnlistedNote() {
  const linkedId = getParameter("case");
  const isLinkBroken = linkedId !== null && !casesById.has(linkedId);
  const text = isLinkBroken ? linkedId : getParameter("search");
  const findId = (caseIds) => text && caseIds.find((caseId) => isSameId(caseId, text));
  const unlistedId = findId(data.unlistedIds);
  const listedId = findId([...casesById.keys()]);
  let note = isLinkBroken ? `The log has no case ${linkedId}.` : "";
  if (unlistedId) {
    const reason = data.only ? `only the ${data.only} cases are` : "it has probably ended";
    note = `Case ${unlistedId} is in the log, but is not listed: ${reason}.`;
  } else if (listedId && !isLinkBroken && !visibleRows.includes(casesById.get(listedId))) {
    note = `Case ${listedId} is hidden by the filters.`;
  }
  $("#unlisted").textContent = note;
}

function createHeaderCell(column, view) {
  const isSorted = column === view.sortOption;
  const selectOrder = () => {
    navigate({ sort: column.key, reverse: isSorted && !view.isReversed ? "1" : "" });
    $("#cases th[aria-sort] button").focus();
  };
  const cell = createElement("th", createButton("button", selectOrder, createLogText(column.title)));
  cell.scope = "col";
  if (isSorted) cell.ariaSort = view.isDescending ? "descending" : "ascending";
  return cell;
}

function renderTable(view) {
  visibleRows = selectRows(view);
  visibleColumns = view.columns;
  $("#cases thead tr").replaceChildren(...visibleColumns.map((column) => createHeaderCell(column, view)));
  $("#empty").hidden = visibleRows.length > 0;
  $("#empty").textContent = data.counts.running ? "No case matches." : "No case is running.";
  tableBody.replaceChildren();
  setRowCount(PAGE_SIZE);
  renderControls(view);
}

function createRow(row) {
  const cells = visibleColumns.map(({ key, className = key, title, renderCell }) => {
    const cell = createElement(`td.${className}`, renderCell(row));
    cell.dataset.label = title;
    return cell;
  });
  return createElement(groups.some(({ key, matches }) => key === "high-risk" && matches(row)) ? "tr.is-high-risk" : "tr", cells);
}

function setRowCount(rowCount) {
  for (const element of [...tableBody.rows].slice(rowCount)) element.remove();
  for (const row of visibleRows.slice(tableBody.rows.length, rowCount)) tableBody.append(createRow(row));
  const remainingCount = visibleRows.length - tableBody.rows.length;
  $("#more").hidden = !remainingCount;
  $("#more").textContent = `Show more (${formatNumber(remainingCount)} left)`;
}

// The table's width depends on the log, so no fixed breakpoint can tell when its rows must become cards.
function fitTable() {
  const list = $("#list");
  list.classList.remove("as-cards");
  list.classList.toggle("as-cards", $("#cases").offsetWidth > list.clientWidth);
}

function focusRow(rowIndex) {
  if (rowIndex >= tableBody.rows.length) {
    setRowCount(rowIndex + PAGE_SIZE);
    fitTable();
  }
  tableBody.rows[rowIndex]?.querySelector("button").focus();
}

function downloadCsv() {
  const link = createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", data.csvHeader, ...visibleRows.map((row) => row.csvLine)], { type: "text/csv" }));
  link.download = "worklist.csv";
  link.click();
  URL.revokeObjectURL(link.href);
}
