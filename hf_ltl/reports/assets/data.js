// Decoding of the data that page.py embeds. Event activities, next activities and warnings are decoded on use.

const $ = (selector) => document.querySelector(selector);
const data = JSON.parse($("#data").textContent);
const decodeString = (index) => data.names[index];
const rules = data.rules.map(decodeString);
const ruleTexts = new Map(data.ruleTexts);
const extraColumns = data.shown.map(([title, typeName]) => ({ title, typeName }));
const isDateOnly = data.isDaily;
const hasRules = rules.length > 0;
const hasCutoffTime = data.asOf !== null;
const suffixTitle = hasRules ? "Way to end well" : "Expected steps";

function decodeRuleStatus([ruleIndex, labelIndex, risk, due = null, secondsUntilDue = null, owedIndex]) {
  const label = decodeString(labelIndex);
  return {
    rule: decodeString(ruleIndex),
    label,
    risk,
    due,
    secondsUntilDue,
    owedText: decodeString(owedIndex),
    isLost: label === "Overdue" || label === "Lost",
    isPaused: label.endsWith("paused"),
  };
}

function decodeCase(values, urgencyRank) {
  const record = {};
  data.keys.forEach((key, index) => { record[key] = values[index]; });
  const ruleStatuses = record.rules.map(decodeRuleStatus);
  return {
    id: record.id,
    urgencyRank,
    extraValues: record.shown,
    status: record.status,
    runningProbability: record.running,
    isRunning: record.isRunning,
    isStalled: record.stalled,
    isOverdue: ruleStatuses[0]?.label === "Overdue",
    eventActivities: record.events,
    eventTimes: record.times,
    lastActivity: decodeString(record.events.at(-1)),
    lastObservationTime: record.seen,
    timeSinceLastEvent: record.silence,
    nextActivities: record.next,
    completionTimes: record.finish, // low, median and high
    overallRisk: record.risk,
    horizonRisk: record.horizonRisk,
    previousRisk: record.previousRisk,
    change: record.change,
    riskFactors: record.factors,
    ruleStatuses,
    obligations: record.owed.map((index) => ruleStatuses[index]),
    lostRules: ruleStatuses.filter((status) => status.isLost),
    highestRiskRule: ruleStatuses.find((status) => !status.isLost),
    suffix: record.suffix?.map(decodeString) ?? [],
    hasEnding: record.suffix !== null,
    suffixTimes: record.suffixTimes,
    suffixViolations: record.stillBroken,
    whatIfOutcomes: record.whatIf,
    warnings: record.warnings,
    csvLine: record.csv,
    searchText: null, // set by getSearchText
  };
}

const cases = data.cases.map(decodeCase);
const casesById = new Map(cases.map((row) => [row.id, row]));
const hasRisk = hasRules && cases.some((row) => row.overallRisk !== null);
