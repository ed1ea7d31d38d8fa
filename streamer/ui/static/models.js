// The model history.

import { byId, colour, count, element, moment, percent } from "./page.js";

let shown = "";
let plots = [];

export function showModels(registry) {
  if (JSON.stringify(registry) === shown) return;
  shown = JSON.stringify(registry);
  plots.forEach((plot) => plot.destroy());
  plots = [];
  byId("untrained").hidden = registry.rounds.length > 0;
  byId("history").replaceChildren(...registry.rounds.reverse().map((round) => row(round, registry)));
}

function row({ time, model, verdict, reason, report }, { serving, pinned }) {
  const serves = model === serving;
  const tags = [verdict, serves && "serving", serves && pinned && "pinned"].filter(Boolean);
  const error = report.scores?.candidate_error;
  return element(
    "tr",
    "",
    element("td", "", moment(time)),
    element("td", "", element("code", "", model ?? "–")),
    element("td", "", ...tags.map((tag) => element("span", `tag ${tag}`, tag))),
    element("td", "why", reason),
    element("td", "", percent(error == null ? null : 1 - error)),
    element("td", "", count(report.values)),
    lossCurve((report.curves ?? []).map((point) => point.validation_loss)),
  );
}

function lossCurve(losses) {
  const cell = element("td");
  if (losses.length < 2) return cell;
  const options = {
    width: 140,
    height: 30,
    legend: { show: false },
    cursor: { show: false },
    scales: { x: { time: false } },
    axes: [{ show: false }, { show: false }],
    series: [{}, { stroke: colour("accent"), width: 1.5, points: { show: false } }],
  };
  plots.push(new uPlot(options, [[...losses.keys()], losses], cell));
  return cell;
}
