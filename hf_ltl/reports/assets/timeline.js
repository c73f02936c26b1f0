// The timeline of one case.

const COLLAPSED_EVENT_COUNT = 8;

// Events keep their order. Each deadline, and the completion time, is inserted before the first later marker.
function buildTimelineMarkers(row) {
  const elapsedNote = row.timeSinceLastEvent !== null
    && createElement("span.muted", ` · silent for ${formatDuration(row.timeSinceLastEvent)}`);
  const markers = [
    ...row.eventActivities.map((activityIndex, index) => (
      { className: "past", time: row.eventTimes[index], label: [createLogText(decodeString(activityIndex))] }
    )),
    {
      className: "now",
      time: data.asOf ?? row.lastObservationTime,
      label: [hasCutoffTime ? "Now" : "Known up to here", elapsedNote],
    },
    ...row.suffix.map((activity, index) => (
      { className: "predicted", time: row.suffixTimes[index], label: [createLogText(activity)] }
    )),
  ];
  const milestones = row.ruleStatuses.filter((status) => status.due !== null).map((status) => ({
    className: status.isLost ? "due.overdue" : "due",
    time: status.due,
    label: [createLogText(status.rule), ` · ${formatDeadline(status)}`],
  }));
  if (hasCompletionTime(row)) {
    milestones.push({ className: "end", time: row.completionTimes[1], label: ["Expected finish, if nobody steps in"] });
  }
  for (const milestone of milestones) {
    const laterIndex = markers.findIndex(({ time }) => time != null && time > milestone.time);
    markers.splice(laterIndex < 0 ? markers.length : laterIndex, 0, milestone);
  }
  return markers;
}

function createTimeAxis(row, markers) {
  const timedMarkers = markers.filter(({ time }) => time != null);
  const times = timedMarkers.map(({ time }) => time);
  if (hasCompletionTime(row)) times.push(...row.completionTimes);
  times.sort((a, b) => a - b);
  const axisStart = times[0];
  const axisDuration = times.at(-1) - axisStart;
  if (!axisDuration) return null;
  const createMarker = (className, start, end) => {
    const marker = createElement(`i.${className}`);
    marker.style.left = `${100 * (start - axisStart) / axisDuration}%`;
    if (end !== undefined) marker.style.width = `${100 * (end - start) / axisDuration}%`;
    return marker;
  };
  const axis = createElement(
    "div.time-axis",
    hasCompletionTime(row) && createMarker("interval", row.completionTimes[0], row.completionTimes[2]),
    timedMarkers.map(({ className, time }) => createMarker(className, time)),
  );
  const labels = createElement("div.time-axis-labels", createNote(formatTime(axisStart)), createNote(formatTime(times.at(-1))));
  const container = createElement("div", axis, labels);
  container.ariaHidden = true;
  return container;
}

function createTimeline(row) {
  const markers = buildTimelineMarkers(row);
  const items = markers.map(({ className, time, label }) => (
    createElement(`li.${className}`, createElement("time", formatTime(time)), createElement("span", label))
  ));
  const collapsedItems = items.filter((item) => item.matches(".past")).slice(0, -COLLAPSED_EVENT_COUNT);
  if (collapsedItems.length > 1) {
    for (const item of collapsedItems) item.hidden = true;
    const expandItem = createElement("li.past", createElement("time"));
    const expandEvents = () => {
      for (const item of collapsedItems) item.hidden = false;
      expandItem.remove();
      $("#details").focus();
    };
    expandItem.append(createButton("button.link", expandEvents, `Show ${formatCount(collapsedItems.length, "earlier event")}`));
    items.unshift(expandItem);
  }
  const suffixDescription = row.suffixViolations.length
    ? `an ending that still breaks ${row.suffixViolations.map(decodeString).join("; ")}`
    : `the ${suffixTitle.toLowerCase()}`;
  const hasLegend = row.suffix.length > 0 || row.suffixViolations.length > 0;
  return createElement(
    "section",
    createElement("h3", "Timeline"),
    createTimeAxis(row, markers),
    createElement(data.hasTimes ? "ol.timeline" : "ol.timeline.untimed", items),
    hasLegend && createElement("p.muted", `The hollow blue dots mark ${suffixDescription}.`),
  );
}
