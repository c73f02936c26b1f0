// Rendering from the URL, and the event handlers.

let renderedFilters = null;

// Opening or closing a case leaves the table as it is, with its scroll position and its number of rows.
function render() {
  const parameters = readParameters();
  parameters.delete("case");
  if (renderedFilters !== String(parameters)) {
    renderedFilters = String(parameters);
    renderTable(readView());
    markSelectedButtons();
    fitTable();
  }
  renderUnlistedNote();
  renderDialog();
}

function getKeyHandlers(target) {
  if ($("#case").open) return { ArrowLeft: () => openAdjacentCase(-1), ArrowRight: () => openAdjacentCase(1) };
  if (target === $("#search")) return { ArrowDown: () => focusRow(0), Enter: () => focusRow(0) };
  const handlers = { "/": () => $("#search").select() };
  const rowIndex = target.closest("#cases tbody tr")?.sectionRowIndex;
  if (rowIndex >= 0) {
    handlers.ArrowDown = () => focusRow(rowIndex + 1);
    handlers.ArrowUp = () => focusRow(rowIndex - 1);
  }
  return handlers;
}

function registerTableHandlers() {
  // One search is one history entry, however many keys it takes.
  $("#search").oninput = () => navigate({ search: $("#search").value }, { replace: getParameter("search") !== null });
  $("#rule").onchange = () => navigate({ rule: $("#rule").value, state: "" });
  $("#state").onchange = () => navigate({ state: $("#state").value });
  $("#order").onchange = () => navigate({ sort: $("#order").value, reverse: "" });
  $("#clear").onclick = clearFilters;
  $("#export").onclick = downloadCsv;
  $("#more").onclick = () => focusRow(tableBody.rows.length);
  tableBody.onclick = (event) => {
    const row = visibleRows[event.target.closest("tr")?.sectionRowIndex];
    const isSelectingText = event.detail && !getSelection().isCollapsed && !event.target.closest("button");
    if (row && !isSelectingText) navigate({ case: row.id });
  };
}

function registerDialogHandlers() {
  const dialog = $("#case");
  $("#previous").onclick = () => openAdjacentCase(-1);
  $("#next").onclick = () => openAdjacentCase(1);
  $("#close").onclick = closeCase;
  dialog.oncancel = (event) => {
    event.preventDefault();
    if (event.cancelable) closeCase();
  };
  dialog.onclose = () => {
    const isClosedByBrowser = !dialog.open && casesById.has(getParameter("case"));
    if (isClosedByBrowser) closeCase();
  };
  // The backdrop also gets the second click of a double click on a row, and the end of a drag that selects text.
  let isPressOnBackdrop = false;
  dialog.onmousedown = (event) => { isPressOnBackdrop = event.target === dialog && event.detail === 1; };
  dialog.onclick = (event) => {
    if (isPressOnBackdrop && event.target === dialog) closeCase();
  };
}

function registerWindowHandlers() {
  let screenRowCount = PAGE_SIZE;
  window.onbeforeprint = () => {
    screenRowCount = tableBody.rows.length;
    if (!$("#case").open) setRowCount(visibleRows.length);
  };
  window.onafterprint = () => setRowCount(screenRowCount);
  window.onpopstate = render;
  window.onresize = fitTable;
  document.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const handlers = getKeyHandlers(event.target);
    if (!Object.hasOwn(handlers, event.key)) return;
    event.preventDefault();
    handlers[event.key]();
  };
}

renderOverview();
createFilterControls();
registerTableHandlers();
registerDialogHandlers();
registerWindowHandlers();
render();
