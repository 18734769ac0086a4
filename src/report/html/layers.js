
// The chart of a model's layers. Both of its scales are logarithmic.
const CHART = { width: 1200, left: 58, height: 130, margin: 10 };

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// `ticks` are powers of ten, from the least to the greatest. Values beyond them stay at the edge.
function chart(caption, ticks, label) {
  const { width, left, height, margin } = CHART;
  const [least, most] = [ticks[0], ticks.at(-1)].map(Math.log10);
  const y = (value) => {
    const power = Number.isNaN(value) ? most : Math.min(most, Math.max(least, Math.log10(value)));
    return margin + (height * (most - power)) / (most - least);
  };
  const svg = shape("svg", { viewBox: `0 0 ${width} ${height + 2 * margin}`, role: "img", "aria-label": caption });
  for (const tick of ticks) {
    svg.append(shape("line", { x1: left, x2: width, y1: y(tick), y2: y(tick), class: "grid" }),
      shape("text", { x: left - 6, y: y(tick) + 4 }, label(tick)));
  }
  byId("layers").append(make("p", "quiet", caption), svg);
  return { svg, y };
}

function openCase({ item }) {
  for (const id of ["status", "op", "backend"]) byId(id).value = "";
  byId("search").value = item.id;
  filter();
  const place = matching.findIndex((entry) => entry.item === item);
  turnTo(Math.floor(place / PAGE));
  const line = byId("cases").tBodies[0].rows[place % PAGE];
  line.click();
  line.scrollIntoView();
}

function showLayers(layers) {
  const step = (CHART.width - CHART.left) / layers.length;
  const x = (index) => CHART.left + step * (index + 0.5);
  const own = chart("Each layer's own error, as a share of its bound. Click a bar for its verdict.",
    [1e-3, 1e-2, 1e-1, 1, 1e1, 1e2, 1e3], (tick) => (tick < 0.01 ? "0.1%" : percent(tick)));
  layers.forEach((entry, index) => {
    const { item, used } = entry;
    const kind = tone(item.status);
    const top = Math.min(own.y(kind === "open" ? 1 : Math.max(used, 0)), own.y(0) - 2);
    const width = Math.max(kind === "bad" ? 3 : 0.6, Math.min(0.8 * step, 24));
    const summary = kind === "open" ? item.message : `${percent(Math.max(used, 0))} of its bound`;
    const bar = shape("rect", { x: x(index) - width / 2, y: top, width, height: own.y(0) - top, class: kind },
      shape("title", {}, `${item.id} (${item.op}): ${item.status}, ${summary}`));
    own.svg.append(pickable(bar, () => openCase(entry)));
  });
  own.svg.append(shape("line", { x1: CHART.left, x2: CHART.width, y1: own.y(1), y2: own.y(1), class: "limit" }));

  const drifts = layers.flatMap(({ item }, index) => (item.layer.drift ? [[index, number(item.layer.drift)]] : []));
  if (drifts.length) {
    const built = chart("The drift that has built up: the relative RMS difference from the whole reference model.",
      [1e-8, 1e-6, 1e-4, 1e-2, 1], (tick) => figure(tick, 1));
    const points = drifts.map(([index, drift]) => `${x(index)},${built.y(drift)}`);
    built.svg.append(shape("polyline", { points: points.join(" ") }));
    for (const [index, drift] of drifts) {
      const { item } = layers[index];
      const kind = tone(item.status);
      built.svg.append(shape("circle", { cx: x(index), cy: built.y(drift), r: kind === "bad" ? 4 : 1.5, class: kind },
        shape("title", {}, `${item.id}: ${figure(drift)}`)));
    }
  }
  const faulty = layers.filter((entry) => entry.severity === 0);
  const links = faulty.slice(0, PAGE).flatMap((entry) => [" ", pickable(make("span", "bad", entry.item.id), () => openCase(entry))]);
  if (faulty.length) byId("layers").append(make("p", "", "At fault:", ...links));
  byId("layers").hidden = false;
}

if (entries.some((entry) => entry.item.layer)) showLayers(entries.filter((entry) => entry.item.layer));
