// One channel's card: actual, forecast, band and anomalies.

import { amount, colour, element, moment, percent, showFigures } from "./page.js";

const POINTS_SHOWN = 150;
const [TIME, ACTUAL, FORECAST, UPPER, LOWER] = [0, 1, 2, 3, 4];
const tick = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 12 });

export class Chart {
  #past = [];
  #ahead = [];
  #quality = {};
  #plot;
  #visible = false;
  #figures = element("dl");
  #area = element("div", "plot");
  // A stream can have hundreds of channels, so only cards in view are drawn.
  #sight = new IntersectionObserver((changes) => {
    this.#visible = changes.at(-1).isIntersecting;
    this.draw();
  });
  #size = new ResizeObserver(() => this.#plot?.setSize(this.#box()));

  constructor(name) {
    this.card = element("article", "card", element("div", "", element("h3", "", name), this.#figures), this.#area);
    this.#sight.observe(this.card);
    this.#size.observe(this.#area);
  }

  // A value is drawn against the forecast made before it. The newest forecast runs on past the data.
  add(point, channel) {
    while (this.#past.at(-1)?.[TIME] > point.timestamp) this.#past.pop(); // the device's clock stepped back
    const [, , forecast = null, upper = null, lower = null] = this.#ahead[0] ?? [];
    this.#past.push([point.timestamp, channel.value, forecast, upper, lower, channel.anomaly > 1 ? channel.value : null]);
    if (this.#past.length > POINTS_SHOWN) this.#past.shift();
    const path = channel.path ?? { forecast: [channel.forecast], lower: [channel.lower], upper: [channel.upper] };
    this.#ahead = (point.targets ?? [point.target]).map((target, step) => (
      [target, null, path.forecast[step], path.upper[step], path.lower[step], null]
    ));
  }

  set quality(quality) {
    this.#quality = quality;
    this.#describe();
  }

  draw() {
    if (!this.#visible || !this.#past.length) return;
    const rows = [...this.#past, ...this.#ahead];
    const columns = rows[0].map((_, column) => rows.map((row) => row[column]));
    if (this.#plot) this.#plot.setData(columns);
    else this.#plot = new uPlot(this.#options(), columns, this.#area);
    this.#describe();
  }

  remove() {
    this.#sight.disconnect();
    this.#size.disconnect();
    this.#plot?.destroy();
    this.card.remove();
  }

  #describe() {
    const pointed = this.#plot?.cursor.idx;
    const row = pointed == null ? this.#ahead[0] : this.#plot.data.map((column) => column[pointed]);
    if (!row) return;
    showFigures(this.#figures, {
      ...(pointed == null
        ? { Actual: amount(this.#past.at(-1)[ACTUAL]), Next: amount(row[FORECAST]) }
        : { At: moment(row[TIME]), Actual: amount(row[ACTUAL]), Forecast: amount(row[FORECAST]) }),
      Band: `${amount(row[LOWER])} to ${amount(row[UPPER])}`,
      Skill: percent(this.#quality.skill),
      Coverage: percent(this.#quality.coverage),
    });
  }

  #box() {
    return { width: this.#area.clientWidth, height: this.#area.clientHeight };
  }

  #options() {
    const paint = (name) => () => colour(name);
    const line = (name, width) => ({ stroke: paint(name), width, points: { show: false } });
    const axis = { stroke: paint("muted"), grid: { stroke: paint("line"), width: 1 }, ticks: { show: false }, font: "11px system-ui" };
    const dots = { paths: () => null, stroke: paint("bad"), points: { show: true, size: 8, fill: paint("bad") } };
    const labels = (_, ticks) => ticks.map(tick.format);
    const room = (_, texts) => 16 + 7 * Math.max(6, ...(texts ?? []).map((text) => text.length));
    return {
      ...this.#box(),
      ms: 1,
      padding: [10, 4, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, points: { show: false }, sync: { key: "stream" } },
      series: [{}, line("text", 1.5), line("accent", 1.5), line("band", 0.01), line("band", 0.01), dots],
      bands: [{ series: [UPPER, LOWER], fill: colour("band") }],
      axes: [{ ...axis, size: 42, space: 110 }, { ...axis, values: labels, size: room }],
      hooks: { setCursor: [() => this.#describe()] },
    };
  }
}
