// Page state and event handlers.

import { getJson, HttpError, postJson, setToken } from "./api.js";
import { createTitleElement } from "./elements.js";
import { createFeedbackConfig } from "./feedback.js";
import { createFilters } from "./filters.js";
import { replaceRows, RowRenderer } from "./rows.js";

const LIST_LENGTH = 8;
const POPULAR_ITEM_COUNT = 500;
const getElement = (id) => document.getElementById(id);
const formatCount = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const main = document.querySelector("main");
const searchInput = getElement("search-input");

/** Maps item id to { item, title, value }, in insertion order. */
const ratings = new Map();
/** Navigation stack of the items whose similar items were opened. */
const navigationStack = [];
let feedback, renderer, getWhere, pendingSearch;

function showError(error) {
  if (error.name === "AbortError") return;
  const message = error instanceof HttpError ? error.message : "The server does not respond.";
  getElement("error").textContent = message;
}

/** Wraps `task` so that each call aborts the previous one, whose response would be stale. */
function withAbortOnRestart(task) {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return task(controller.signal).then(() => getElement("error").replaceChildren(), showError);
  };
}

const updateResults = withAbortOnRestart(async (signal) => {
  const sourceEntry = navigationStack.at(-1);
  const query = searchInput.value.trim();
  const { items } = await (sourceEntry
    ? getJson("similar", { item: sourceEntry.item, n: LIST_LENGTH }, signal)
    : getJson("search", { q: query, n: LIST_LENGTH }, signal));
  const formatNote = ({ score, count }) =>
    sourceEntry ? `Similarity ${score.toFixed(2)}` : count ? formatCount(count, "user") : "";
  const caption = sourceEntry
    ? ["Related to ", createTitleElement(sourceEntry)]
    : [!query ? "Most popular" : items.length ? "Best matches" : "No title matches"];
  getElement("results-caption").replaceChildren(...caption);
  getElement("back").hidden = !sourceEntry;
  const rows = items.map((entry) => renderer.createItemRow(entry, formatNote(entry)));
  replaceRows(getElement("result-list"), rows, searchInput);
});

const updateRecommendations = withAbortOnRestart(async (signal) => {
  const historyItems = [...ratings.keys()];
  // An array keeps the order of a session, which an object with integer keys would lose.
  const history = feedback.isSession
    ? historyItems
    : Object.fromEntries([...ratings].map(([item, { value }]) => [item, value]));
  const horizon = feedback.isSession ? getElement("horizon").control.value : undefined;
  const popular = getElement("popular-only").control.checked
    ? await getJson("search", { n: POPULAR_ITEM_COUNT }, signal)
    : null;
  const candidates = popular?.items.map(({ item }) => item);
  const exclude = feedback.isSession && getElement("repeats").control.checked ? [] : historyItems;
  const where = getWhere();
  const options = { horizon, candidates, where, exclude, exclude_seen: false, n: LIST_LENGTH };
  const fetchList = async (history) =>
    (await postJson("recommend-for", { ...options, history }, signal)).items;
  const [items, fallbackItems] = await Promise.all([
    fetchList(history),
    historyItems.length ? fetchList({}) : [],
  ]);
  const fetchExplanation = ({ item }) =>
    historyItems.length ? postJson("explain", { history, horizon, item, n: 100 }, signal) : null;
  const explanations = await Promise.all(items.map(fetchExplanation));
  getElement("recommendations-caption").textContent = !items.length
    ? options.where
      ? "No item matches these filters."
      : "Nothing is left to recommend."
    : ratings.size
      ? `From your ${formatCount(ratings.size, feedback.entryNoun)}. Open a reason to see more.`
      : `Not personalised yet. ${feedback.prompt} to make this list yours.`;
  const rows = items.map((entry, index) => {
    const isPromoted = !fallbackItems.slice(0, index + 1).some(({ item }) => item === entry.item);
    return renderer.createRecommendationRow(entry, explanations[index], isPromoted, horizon);
  });
  replaceRows(getElement("recommendation-list"), rows, getElement("recommendations-heading"));
});

function updateHistory() {
  const rows = [...ratings.values()].reverse().map((entry) => renderer.createItemRow(entry));
  replaceRows(getElement("history-list"), rows, getElement("history-heading"));
  for (const row of main.querySelectorAll("li")) renderer.updateRatingControl(row);
  getElement("clear").hidden = !ratings.size;
  getElement("history-caption").hidden = ratings.size > 0;
  getElement("history-count").textContent = ratings.size || "";
  updateRecommendations();
}

/** Selects the section that a narrow viewport displays. */
function selectView(view) {
  main.dataset.view = view;
  for (const tab of main.querySelectorAll("nav button")) tab.ariaCurrent = tab.dataset.view === view;
}

const actions = {
  getRating: ({ item }) => ratings.get(item)?.value,
  toggleRating({ item, title }, value) {
    if (ratings.get(item)?.value === value) ratings.delete(item);
    else ratings.set(item, { item, title, value });
    updateHistory();
  },
  async showSimilar(entry) {
    navigationStack.push(entry);
    selectView("search");
    await updateResults();
    getElement("results-caption").focus();
  },
};

async function initializePage() {
  const [model, { attributes }] = await Promise.all([getJson("model"), getJson("attributes")]);
  getWhere = createFilters(getElement("filters"), attributes, updateRecommendations);
  feedback = createFeedbackConfig(model);
  renderer = new RowRenderer(feedback, actions);
  document.title = getElement("model-name").textContent = model.name;
  const counts = `${formatCount(model.items, "item")} · ${formatCount(model.users, "user")}`;
  getElement("model-summary").textContent = `${counts} · ${model.kind} model`;
  getElement("search-heading").textContent = feedback.prompt;
  getElement("history-heading").textContent = feedback.historyHeading;
  getElement("horizon").hidden = getElement("repeats").hidden = !feedback.isSession;
  getElement("popular-only").hidden = model.items <= POPULAR_ITEM_COUNT;
  getElement("popular-only").title = `Choose among the ${POPULAR_ITEM_COUNT} most popular items`;
  await Promise.all([updateResults(), updateRecommendations()]);
  getElement("token-form").hidden = true;
  main.hidden = false;
  if (matchMedia("(hover: hover)").matches) searchInput.focus();
}

searchInput.oninput = () => {
  navigationStack.length = 0;
  pendingSearch = updateResults();
};
searchInput.onkeydown = async (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  // Without this await, focus could move to a result of the previous query.
  await pendingSearch;
  getElement("result-list").querySelector(".control [tabindex='0']")?.focus();
};
getElement("back").onclick = async () => {
  navigationStack.pop();
  await updateResults();
  getElement(navigationStack.length ? "back" : "results-caption").focus();
};
for (const id of ["popular-only", "repeats", "horizon"]) {
  getElement(id).onchange = updateRecommendations;
}
getElement("clear").onclick = () => {
  ratings.clear();
  updateHistory();
  getElement("history-heading").focus();
};
for (const tab of main.querySelectorAll("nav button")) {
  tab.onclick = () => {
    selectView(tab.dataset.view);
    scrollTo(0, 0);
  };
}
document.onkeydown = (event) => {
  if (event.key !== "/" || event.target.matches("input") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  selectView("search");
  searchInput.focus();
  searchInput.select();
};
getElement("token-form").onsubmit = (event) => {
  event.preventDefault();
  setToken(getElement("token").value.trim());
  initializePage().catch((error) => {
    showError(error.status === 401 ? new HttpError(401, "Invalid token.") : error);
  });
};

try {
  await initializePage();
  getElement("openapi-link").hidden = false;
} catch (error) {
  const requiresToken = error.status === 401;
  getElement("token-form").hidden = !requiresToken;
  if (requiresToken) getElement("token").focus();
  else showError(error);
}
