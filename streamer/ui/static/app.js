// The list of streams, and the one that is open.

import { Chart } from "./chart.js";
import { showModels } from "./models.js";
import { byId, count, element, moment, percent, score, showFigures } from "./page.js";

const REFRESH_MS = 2000;
const choice = { view: "streams", sort: "anomaly" };
const charts = new Map();
let stream = null;
let feed = null;
let listings = 0;
let listed = "";
let aiming = false;

async function get(path, query = {}) {
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`).catch(() => {
    throw new Error("The page's server is not answering. Is `streamer ui` still running?");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function report(problem) {
  byId("problem").hidden = !problem;
  byId("problem").textContent = problem;
}

async function listStreams() {
  const listing = ++listings;
  const query = { search: byId("search").value, sort: choice.sort };
  const question = JSON.stringify(query);
  const fleet = await get("streams", query);
  if (listing !== listings) return; // a later keystroke has overtaken it
  byId("group").textContent = fleet.group;
  showFigures(byId("fleet"), {
    Streams: count(fleet.streams),
    Series: count(fleet.series),
    "Median skill": percent(fleet.skill),
    Coverage: percent(fleet.coverage),
    "Anomalous of late": count(fleet.anomalous),
  });
  byId("shown").textContent = `${count(fleet.top.length)} of ${count(fleet.matches)}${fleet.complete ? "" : ", still reading"}`;
  if (stream === null && fleet.top.length) location.replace(addressOf(fleet.top[0].name));
  // Rows must not move from under a pointer that is about to click one.
  if (aiming && listed === question) return;
  listed = question;
  const focused = document.activeElement.dataset.stream;
  const entries = fleet.top.map(entry);
  byId("list").replaceChildren(...entries);
  entries.find((button) => button.dataset.stream === focused)?.focus({ preventScroll: true });
}

const addressOf = (name) => `#${new URLSearchParams({ stream: name })}`;

function entry({ name, anomaly, skill }) {
  const button = element(
    "button",
    "",
    element("span", "", name),
    element("span", anomaly > 1 ? "bad" : "", score(anomaly)),
    element("span", skill > 0.05 ? "good" : skill < -0.05 ? "bad" : "", percent(skill)),
  );
  button.title = button.dataset.stream = name;
  button.ariaPressed = name === stream;
  button.onclick = () => (location.hash = addressOf(name));
  return button;
}

// A browser allows few connections to one server, so a hidden tab gives its feed up.
function openStream() {
  feed?.close();
  stream = new URLSearchParams(location.hash.slice(1)).get("stream");
  if (stream === null || document.hidden) return;
  for (const button of byId("list").children) button.ariaPressed = button.dataset.stream === stream;
  byId("name").textContent = stream;
  clearCharts();
  feed = new EventSource(`api/points?${new URLSearchParams({ stream })}`);
  feed.onopen = clearCharts; // each connection begins with the history
  feed.onmessage = (event) => showPoints(JSON.parse(event.data));
  feed.addEventListener("problem", (event) => notify(JSON.parse(event.data)));
}

function notify(text) {
  byId("notice").hidden = !text;
  byId("notice").textContent = text;
}

function clearCharts() {
  charts.forEach((chart) => chart.remove());
  charts.clear();
  byId("freshness").textContent = "";
  notify("Reading the topic…");
}

function showPoints(points) {
  const known = charts.size;
  for (const point of points) {
    for (const [name, channel] of Object.entries(point.channels)) {
      if (!charts.has(name)) byId("charts").append(charts.set(name, new Chart(name)).get(name).card);
      charts.get(name).add(point, channel);
    }
  }
  notify(charts.size ? "" : "No recent forecast of this stream is on the topic. The chart starts at its next reading.");
  if (!points.length) return;
  const { timestamp, model, warm } = points.at(-1);
  const unread = points.every((point) => Object.values(point.channels).every(({ value }) => value == null));
  if (unread) notify("These readings cannot be read back from the input topic. Does this page have the daemon's settings?");
  byId("freshness").textContent = `${moment(timestamp)} · model ${model}${warm ? "" : " · warming up"}`;
  charts.forEach((chart) => chart.draw());
  if (charts.size > known) refresh();
}

async function rateChannels() {
  const asked = stream;
  const channels = await get("channels", { stream });
  if (asked !== stream) return;
  for (const [name, quality] of Object.entries(channels)) if (charts.has(name)) charts.get(name).quality = quality;
}

async function refresh() {
  const work = [listStreams()];
  if (choice.view === "models") work.push(get("models").then(showModels));
  else if (stream !== null) work.push(rateChannels());
  await Promise.all(work).then(() => report(""), (error) => report(error.message));
}

for (const kind of Object.keys(choice)) {
  const buttons = document.querySelectorAll(`[data-${kind}]`);
  for (const button of buttons) {
    button.onclick = () => {
      choice[kind] = button.dataset[kind];
      for (const other of buttons) other.ariaPressed = other === button;
      for (const view of document.querySelectorAll("main")) view.hidden = view.id !== choice.view;
      refresh();
    };
  }
}
byId("search").oninput = refresh;
byId("list").onpointermove = () => (aiming = true);
byId("list").onpointerleave = byId("list").onclick = () => (aiming = false);
addEventListener("hashchange", openStream);
document.addEventListener("visibilitychange", openStream);

openStream();
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resume) => setTimeout(resume, REFRESH_MS));
}
