// DOM construction. Text from the log is appended only as text nodes.

// `selector` is a tag name and classes, such as "span.meter". Nested children are flattened, and falsy ones skipped.
function createElement(selector, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = document.createElement(tagName);
  element.classList.add(...classNames);
  for (const child of children.flat(Infinity)) {
    if (child) element.append(child);
  }
  return element;
}

// <bdi> isolates the text's direction from the rest of the line.
function createLogText(text) {
  if (!text) return null;
  const element = createElement(/\S{18}/.test(text) ? "bdi.long-word" : "bdi", text);
  element.title = text;
  return element;
}

// The tooltip of a labelled rule is its text.
function createRuleName(rule) {
  const element = createLogText(rule);
  if (ruleTexts.has(rule)) element.title = `${rule}: ${ruleTexts.get(rule)}`;
  return element;
}

function createButton(selector, onClick, ...children) {
  const button = createElement(selector, children);
  button.onclick = onClick;
  return button;
}

function createTag(label) {
  const className = label.toLowerCase().replaceAll(" ", "-");
  return createElement(`span.tag.${className}`, label[0].toUpperCase() + label.slice(1));
}

function createMeter(...segments) {
  return createElement("span.meter", segments.map(([selector, fraction]) => {
    const segment = createElement(selector);
    segment.style.width = `${100 * fraction}%`;
    return segment;
  }));
}

const createNote = (text) => text && createElement("small", text);
const createTags = (labels) => labels.split(", ").map(createTag);
const createStatusTags = (row) => [...createTags(row.status), row.change && createTag(row.change)].filter(Boolean);
const createPreviousRiskNote = ({ previousRisk }) => createNote(previousRisk !== null && `was ${formatPercent(previousRisk)}`);
const createRiskMeter = (risk) => risk != null && [formatPercent(risk), createMeter(["i", risk])];

// A column whose header is falsy is omitted.
function createTableSections(headers, rows) {
  const createRow = (cellTag, cells) => (
    createElement("tr", cells.map((cell, index) => headers[index] && createElement(cellTag, cell)))
  );
  return [
    createElement("thead", createRow("th", headers)),
    createElement("tbody", rows.map((cells) => createRow("td", cells))),
  ];
}
