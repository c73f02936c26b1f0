// Formatting. Times are epoch seconds in the log's local time, so they are formatted as UTC in any browser time zone.

const SECONDS_PER_DAY = 86400;
const formatNumber = new Intl.NumberFormat("en").format;
const collator = new Intl.Collator(undefined, { numeric: true });
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const cutoffYear = hasCutoffTime ? new Date(data.asOf * 1000).getUTCFullYear() : null;

function formatTime(seconds, { includeTimeOfDay = !isDateOnly, includeYear = false } = {}) {
  if (seconds == null) return "";
  const time = new Date(seconds * 1000);
  let text = `${time.getUTCDate()} ${MONTHS[time.getUTCMonth()]}`;
  if (includeYear || time.getUTCFullYear() !== cutoffYear) text += ` ${time.getUTCFullYear()}`;
  if (includeTimeOfDay) text += `, ${time.toISOString().slice(-13, -8)}`;
  return text;
}

function formatDuration(seconds) {
  if (isDateOnly || seconds >= 2 * SECONDS_PER_DAY) return `${formatNumber(Math.round(seconds / SECONDS_PER_DAY))}\xa0d`;
  if (seconds >= 7200) return `${Math.round(seconds / 3600)}\xa0h`;
  return `${Math.round(seconds / 60)}\xa0min`;
}

function formatPercent(probability) {
  if (probability == null) return "";
  if (probability > 0 && probability < 0.01) return "<1%";
  if (probability > 0.99 && probability < 1) return ">99%";
  return `${Math.round(100 * probability)}%`;
}

function formatDeadline({ due, secondsUntilDue, isPaused }) {
  if (due === null) return isPaused ? "paused" : "";
  if (secondsUntilDue === null) return `due ${formatTime(due)}`;
  if (secondsUntilDue < 0) return `${formatDuration(-secondsUntilDue)} overdue`;
  if (secondsUntilDue > 0) return `due in ${formatDuration(secondsUntilDue)}`;
  return isDateOnly ? "due today" : "due now";
}

// The time of day is omitted if the prediction interval is longer than a day.
function formatCompletionTime({ completionTimes }, quantileIndex) {
  const [low, , high] = completionTimes;
  return formatTime(completionTimes[quantileIndex], high - low > SECONDS_PER_DAY ? { includeTimeOfDay: false } : {});
}

function formatCompletionInterval(row) {
  const start = formatCompletionTime(row, 0);
  const end = formatCompletionTime(row, 2);
  const [endDate, endTimeOfDay] = end.split(", ");
  const shortEnd = endTimeOfDay && start.startsWith(endDate) ? endTimeOfDay : end;
  return `${start} to ${shortEnd}`.replaceAll(/(?<! to) (?!to )/g, "\xa0");
}

const hasCompletionTime = (row) => row.completionTimes[1] != null;
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatExpectedCount = (count) => formatNumber(Number(count.toFixed(count < 10 ? 1 : 0)));
const formatPoints = (effect) => `${effect < 0 ? "−" : "+"}${Math.round(100 * Math.abs(effect))}\xa0points`;
const joinParts = (...parts) => parts.filter(Boolean).join(" · ");

function formatExtraValue(row, columnIndex) {
  const value = row.extraValues[columnIndex];
  const { typeName } = extraColumns[columnIndex];
  if (!typeName.startsWith("date")) return String(value ?? "");
  return formatTime(value, { includeTimeOfDay: typeName === "datetime", includeYear: true });
}
