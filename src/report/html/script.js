"use strict";
// Everything from the report enters the page through text nodes, and never as markup.
const report = JSON.parse(document.getElementById("data").textContent);
const PAGE = 100;
const FAILURES = ["fail", "error", "crash", "timeout", "xpass"];
// A tensor's grade is the number of these shares of its tolerance that it exceeds.
const STEPS = [0, 1e-3, 1e-2, 1e-1, 1, 1e1, 1e2, 1e3];
const GRADES = ["exact", "≤0.1%", "≤1%", "≤10%", "≤100%", "≤1e3%", "≤1e4%", "≤1e5%", "more", "NaN, ∞"];
const NOT_FINITE = GRADES.length - 1;
const COLOURS = ["#dfe6ec", "#c6dbef", "#9ecae1", "#6baed6", "#3182bd", "#fdae6b", "#f16913", "#cb181d", "#7f0000", "#7a0177"];

const byId = (id) => document.getElementById(id);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter((child) => child !== undefined && child !== null));
  return element;
}

function table(headings, rows) {
  const cell = (value) => (value instanceof Node ? value : make("td", "", value));
  return make("table", "", make("tr", "", ...headings.map((heading) => make("th", "", heading))),
    ...rows.map((row) => make("tr", "", ...row.map(cell))));
}

function pickable(element, action) {
  element.classList.add("pick");
  element.tabIndex = 0;
  element.onclick = action;
  element.onkeydown = (event) => event.key === "Enter" && action();
  return element;
}

// The report spells a number that is not finite as a string.
const number = (x) => (typeof x === "string" ? { inf: Infinity, "-inf": -Infinity }[x] ?? NaN : x);
const tone = (status) => (status === "pass" ? "good" : FAILURES.includes(status) ? "bad" : "open");
const shareOf = (t) => Math.max(number(t.used), number(t.whole?.rms ?? 0), number(t.whole?.bias ?? 0));

function grade(tensor) {
  if (!Number.isFinite(number(tensor.max_abs))) return NOT_FINITE;
  return STEPS.filter((step) => shareOf(tensor) > step).length;
}

function figure(value, digits = 3) {
  const x = number(value);
  if (!Number.isFinite(x) || x === 0) return String(value);
  return Math.abs(x) >= 0.01 && Math.abs(x) < 1e4 ? String(+x.toPrecision(digits)) : x.toExponential(digits - 1);
}

function percent(share) {
  if (Number.isNaN(share)) return "–";
  if (share >= 100) return share === Infinity ? "∞" : `${(share * 100).toExponential(0).replace("+", "")}%`;
  return share > 0 && share < 0.01 ? "<1%" : `${(share > 1 ? Math.ceil : Math.round)(share * 100)}%`;
}

function tally(cases) {
  const counts = new Map();
  for (const { status } of cases) counts.set(status, (counts.get(status) ?? 0) + 1);
  return [...counts].flatMap(([status, count], i) => [i ? ", " : "", make("span", tone(status), `${count} ${status}`)]);
}

function bars(counts) {
  const most = counts.reduce((a, b) => Math.max(a, b), 1);
  return make("div", "bars", ...counts.map((count, i) => {
    const bar = make("div");
    // On a logarithmic scale, so that one failure among thousands shows.
    bar.style.height = `${count ? 3 + 90 * Math.log1p(count) / Math.log1p(most) : 0}px`;
    bar.style.background = COLOURS[i];
    return make("div", "", count ? count.toLocaleString("en") : "", bar, make("span", "quiet", GRADES[i]));
  }));
}

function heatMap({ down, across, rows }) {
  const canvas = make("canvas");
  canvas.width = rows[0].length;
  canvas.height = rows.length;
  const scale = Math.max(4, Math.min(24, Math.floor(256 / canvas.width), Math.floor(160 / canvas.height)));
  canvas.style.width = `${canvas.width * scale}px`;
  canvas.style.height = `${canvas.height * scale}px`;
  const context = canvas.getContext("2d");
  rows.forEach((row, y) => [...row].forEach((digit, x) => {
    context.fillStyle = COLOURS[digit];
    context.fillRect(x, y, 1, 1);
  }));
  const axes = [["↓", ...down], ["→", ...across]].filter(([, name]) => name);
  const caption = axes.map(([arrow, name, size]) => `${arrow} ${name} (${size})`).join("  ");
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", `Heat map of the errors: ${caption}`);
  return make("figure", "", canvas, make("figcaption", "", caption));
}

function failedTensor(tensor) {
  const worst = (tensor.worst ?? []).map((e) =>
    [`[${e.index.join(", ")}]`, figure(e.got, 7), figure(e.expected, 7), figure(e.tolerance, 2)]);
  const picture = tensor.picture;
  return make("div", "", make("h3", "bad", `${tensor.name}: ${tensor.message}`),
    make("ul", "", ...(tensor.diagnosis ?? []).map((finding) => make("li", "", finding))),
    make("div", "views", ...(picture?.maps ?? []).map(heatMap),
      picture && make("figure", "", bars(picture.histogram), make("figcaption", "",
        "Elements by error against the tolerance. A map's cell has the colour of its worst element.")),
      worst.length ? table(["Index", "Got", "Expected", "Tolerance"], worst) : null));
}

function detail(item) {
  const time = (name, t) => t && `${name}: forward ${figure(t.forward_ms)} ms` +
    (t.backward_ms === null ? "" : `, backward ${figure(t.backward_ms)} ms`);
  const facts = [item.op, item.dtype, `seed ${item.seed}`, item.golden && `golden ${item.cached ? "cached" : "computed"}`,
    time("candidate", item.time.candidate), time("reference", item.time.reference),
    item.repeat && `${item.repeat.runs} runs, ${item.repeat.failed} failed, ${item.repeat.identical ? "" : "not "}bit-identical`];
  const known = (x) => (Number.isNaN(number(x)) ? "–" : figure(x));
  const tensors = item.tensors.map((t) => [t.name, make("td", tone(t.status), t.status), `${t.dtype} [${t.shape.join(", ")}]`,
    known(t.max_abs), known(t.max_rel), known(t.rms), t.bound ? `${t.tolerance} (${t.bound})` : t.tolerance,
    known(t.sharpness ?? "nan"), percent(shareOf(t)), t.unjudged || ""]);
  const pairs = (report.comparisons ?? []).filter((c) => c.id === item.id).flatMap((c) => c.pairs.map((p) =>
    [c.tensor, `${p.backend} against ${p.peer}`, p.identical ? "bit-identical" : figure(p.max_abs), c.closest ?? "tie",
      `${p.level ?? "below L0"} (${p.ratios.map((ratio) => figure(ratio, 2)).join(" / ")})`]));
  const cell = make("td", "", make("p", "quiet", facts.filter(Boolean).join(" · ")),
    ...[item.trigger, item.reason, item.message].filter(Boolean).map((text) => make("p", "", text)),
    item.detail && make("pre", "", item.detail),
    ...item.warnings.map((w) => make("p", "open", `${w.kind}${w.tensor ? ` (${w.tensor})` : ""}: ${w.message}`)),
    ...item.tensors.filter((t) => t.roundings).map((t) => make("p", "",
      `Errors in roundings of ${t.dtype}: ${figure(t.roundings.typical)} typical, ${figure(t.roundings.largest)} at most`)),
    tensors.length ? table(["Tensor", "Status", "Type", "Max abs", "Max rel", "RMS", "Tolerance", "Sharpness", "Used", "No verdict"], tensors) : null,
    pairs.length ? table(["Tensor", "Pair", "Difference", "Closest", "Dual benchmark"], pairs) : null,
    ...item.tensors.filter((t) => t.status === "fail").map(failedTensor),
    ...[item.rerun, item.script].filter(Boolean).map((text) => make("pre", "", text)));
  cell.colSpan = 7;
  return make("tr", "detail", cell);
}

const entries = report.cases.map((item, index) => {
  const judged = item.tensors.filter((t) => t.status !== "unchecked");
  const rank = (t) => (Number.isNaN(shareOf(t)) ? Infinity : shareOf(t));
  const worst = judged.reduce((a, b) => (a === null || rank(b) > rank(a) ? b : a), null);
  const notes = [...new Set(item.warnings.map((w) => w.kind)), item.trigger, item.reason ?? item.message].filter(Boolean).join("; ");
  const grades = judged.filter((t) => !Number.isNaN(shareOf(t))).map(grade);
  // It is kept finite, so that sorting can subtract one from another.
  const used = worst ? Math.min(rank(worst), Number.MAX_VALUE) : -1;
  const severity = { bad: 0, open: 1, good: 2 }[tone(item.status)];
  const text = `${item.id} ${item.op} ${notes}`.toLowerCase();
  return { item, index, worst, notes, grades, used, severity, text };
});
let matching = entries;
let page = 0;

function row({ item, worst, notes }) {
  const line = make("tr", "case", make("td", tone(item.status), item.status), make("td", "text", item.id),
    make("td", "text", item.backend), make("td", "", worst?.name),
    make("td", "number", worst && !Number.isNaN(number(worst.max_abs)) ? figure(worst.max_abs) : ""),
    make("td", "number", worst ? percent(shareOf(worst)) : ""), make("td", "text quiet", notes.slice(0, 160)));
  return pickable(line, () => {
    const open = line.nextSibling?.className === "detail";
    if (open) line.nextSibling.remove(); else line.after(detail(item));
    line.setAttribute("aria-expanded", !open);
  });
}

function turnTo(wanted) {
  page = wanted;
  const shown = matching.slice(page * PAGE, (page + 1) * PAGE);
  byId("cases").tBodies[0].replaceChildren(...shown.map(row));
  byId("shown").textContent = shown.length ? `${page * PAGE + 1}–${page * PAGE + shown.length} of ${matching.length}` : "No case matches";
  byId("previous").disabled = page === 0;
  byId("next").disabled = (page + 1) * PAGE >= matching.length;
}

function filter() {
  const text = byId("search").value.toLowerCase();
  const chosen = ["status", "op", "backend"].map((key) => [key, byId(key).value]).filter(([, value]) => value);
  const order = { status: (a, b) => a.severity - b.severity, used: (a, b) => b.used - a.used, run: () => 0 };
  matching = entries.filter((entry) => entry.text.includes(text) && chosen.every(([key, value]) => entry.item[key] === value));
  matching.sort(order[byId("order").value]);
  const counts = GRADES.map(() => 0);
  for (const entry of matching) {
    for (const index of entry.grades) counts[index] += 1;
  }
  byId("histogram").replaceChildren(bars(counts));
  turnTo(0);
}

function showAbout() {
  const { summary } = report;
  const [word, className] = [["passed", "good"], ["failed", "bad"], ["not everything was checked", "open"]][summary.exit];
  byId("verdict").append(make("span", className, word));
  const backend = (role) => (p) => make("p", "", make("span", "quiet", `${role}: `),
    [p.name === p.framework ? p.name : `${p.name} with ${p.framework}`, p.version, p.device && `on ${p.device}`].filter(Boolean).join(" "),
    p.notes.map((note) => `, ${note}`).join(""));
  const seeds = report.seed === undefined ? [...new Set(report.cases.map((item) => item.seed))] : [report.seed];
  byId("about").append(make("p", "", `${report.cases.length} cases: `, ...tally(report.cases)),
    ...report.candidates.map(backend("Candidate")), ...report.references.map(backend("Reference")),
    make("p", "quiet", `opcheck ${report.opcheck} · seed ${seeds.slice(0, 8).join(", ")}${seeds.length > 8 ? ", …" : ""} · ${summary.seconds.toFixed(1)} s`),
    ...summary.reasons.map((reason) => make("p", "bad", reason)), ...summary.notes.map((note) => make("p", "open", note)));
}

function showGate({ baseline, compared, changes, blind = [], left_out = [] }) {
  const leftOut = left_out.length ? ` --forward-only left out ${left_out.length} of its gradients.` : "";
  const unseen = blind.length
    ? ` It is blind on ${blind.length} of them, to a loss of up to ×${Number(blind[0].limit).toPrecision(3)}.` : "";
  const rows = changes.slice(0, 1000).map((c) => [
    make("td", ["regressed", "lost", "vanished"].includes(c.kind) ? "bad" : c.kind === "improved" ? "good" : "open", c.kind),
    c.id, c.tensor ?? "", c.backend, c.message]);
  byId("gate").hidden = false;
  byId("gate").append(make("p", "", `${compared} tensors held against ${baseline}; ${changes.length} changes.${unseen}${leftOut}`),
    rows.length ? make("div", "scroll", table(["Change", "Case", "Tensor", "Backend", "Detail"], rows)) : "");
}

function showMatrix(ops, backends) {
  const cells = new Map(ops.map((op) => [op, new Map(backends.map((backend) => [backend, []]))]));
  for (const item of report.cases) cells.get(item.op).get(item.backend).push(item);
  const cell = (op, backend) => pickable(make("td", "", ...tally(cells.get(op).get(backend))), () => {
    byId("op").value = op;
    byId("backend").value = backend;
    filter();
  });
  byId("matrix").append(table(["Op", ...backends], ops.map((op) => [op, ...backends.map((backend) => cell(op, backend))])));
}

const distinct = (key) => [...new Set(report.cases.map((item) => item[key]))];
for (const [key, all] of [["status", "Any status"], ["op", "Any op"], ["backend", "Any backend"]]) {
  byId(key).append(new Option(all, ""), ...distinct(key).sort().map((value) => new Option(value, value)));
}
for (const id of ["search", "status", "op", "backend", "order"]) byId(id).oninput = byId(id).onchange = filter;
byId("previous").onclick = () => turnTo(page - 1);
byId("next").onclick = () => turnTo(page + 1);
showAbout();
if (report.gate) showGate(report.gate);
const failingOps = new Set(report.cases.filter((item) => FAILURES.includes(item.status)).map((item) => item.op));
showMatrix(distinct("op").sort().sort((a, b) => failingOps.has(b) - failingOps.has(a)), distinct("backend"));
filter();
if (matching[0]?.severity === 0) byId("cases").tBodies[0].rows[0].click();
