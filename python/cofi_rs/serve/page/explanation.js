// The reason under a recommendation, which expands into the terms of its score.

import { createElement, createTitleElement } from "./elements.js";

const MAX_REASON_ROWS = 4;
const MIN_VISIBLE_MAGNITUDE = 0.005;
/** A history item is a reason only if it contributes this share of the largest general term. */
const MIN_REASON_SHARE = 0.25;
/** The labels of `baseline_terms`. Those with a headline can be a reason. */
const BASELINE_TERMS = {
  popularity: { label: "Popularity", headline: "Popular with everyone" },
  trend: { label: "Recent trend", headline: "Trending now" },
  item_bias: { label: "Its ratings by others", headline: "Rated highly by others" },
  user_bias: { label: "Your general rating level" },
  repeat: { label: "You already have it", headline: "You have added it before" },
};

const formatNumber = (value) => value.toFixed(2).replace("-", "−");

/**
 * `explanation` is a POST /explain response. `isPromoted` says whether the item ranks higher than
 * it does for an empty history: if not, no item of the history is its reason.
 */
export function createExplanation(explanation, isPromoted, feedback) {
  const { relevance_explanation: relevance } = explanation;
  const { baseline_terms: baselineTerms, reasons } = relevance ?? explanation;
  const [generalName, generalValue = 0] =
    Object.entries(baselineTerms)
      .filter(([name, value]) => BASELINE_TERMS[name]?.headline && value > 0)
      .sort((a, b) => b[1] - a[1])[0] ?? [];
  // A repeat is itself a personal reason, so another item of the history must exceed it.
  const minContribution = Math.max(MIN_REASON_SHARE * generalValue, baselineTerms.repeat ?? 0);
  const isReason = ({ contribution }) => contribution > minContribution;
  const topReason = isPromoted && reasons.find(isReason);
  const headline = topReason
    ? [`Because you ${feedback.formatAction(topReason.value)} `, createTitleElement(topReason)]
    : [BASELINE_TERMS[generalName]?.headline ?? "Scores well for almost anyone"];
  const tables = [createTermTable(explanation, topReason, feedback.totalLabel, feedback)];
  if (relevance) tables.unshift(createTermTable(relevance, topReason, "Ranking score", feedback));
  return createElement("details", {}, createElement("summary", {}, ...headline), ...tables);
}

function createTermTable(scoreTerms, topReason, totalLabel, feedback) {
  const { score, baseline, baseline_terms: baselineTerms, reasons } = scoreTerms;
  const namedTerms = Object.entries(baselineTerms)
    .filter(([name, value]) => name in BASELINE_TERMS && Math.abs(value) >= MIN_VISIBLE_MAGNITUDE)
    .map(([name, contribution]) => ({ label: [BASELINE_TERMS[name].label], contribution }));
  const historyTerms = reasons
    .filter((reason, index) => index < MAX_REASON_ROWS || reason === topReason)
    .filter(({ contribution }) => Math.abs(contribution) >= MIN_VISIBLE_MAGNITUDE)
    .map((reason) => ({
      label: [`You ${feedback.formatAction(reason.value)} `, createTitleElement(reason)],
      contribution: reason.contribution,
    }));
  const sumTerms = (terms) => terms.reduce((sum, { contribution }) => sum + contribution, 0);
  const startingScore = baseline - sumTerms(namedTerms);
  const terms = [...namedTerms, ...historyTerms];
  const remainder = score - startingScore - sumTerms(terms);
  if (Math.abs(remainder) >= MIN_VISIBLE_MAGNITUDE) {
    terms.push({ label: ["Everything else"], contribution: remainder });
  }

  const maxMagnitude = Math.max(...terms.map(({ contribution }) => Math.abs(contribution))) || 1;
  const createTermRow = ({ label, contribution }) => {
    const bar = createElement("i", { className: contribution < 0 ? "negative" : "positive" });
    bar.style.width = `${(50 * Math.abs(contribution)) / maxMagnitude}%`;
    const sign = contribution < 0 ? "" : "+";
    return createTableRow(label, sign + formatNumber(contribution), bar);
  };
  const rows = [
    createTableRow(["Starting score"], formatNumber(startingScore)),
    ...terms.map(createTermRow),
    createTableRow([totalLabel], formatNumber(score)),
  ];
  return createElement("table", {}, ...rows);
}

function createTableRow(label, valueText, ...bar) {
  const header = createElement("th", { scope: "row" }, ...label);
  const barCell = createElement("td", { className: "bar" }, ...bar);
  return createElement("tr", {}, header, barCell, createElement("td", {}, valueText));
}
