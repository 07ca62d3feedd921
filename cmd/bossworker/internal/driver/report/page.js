"use strict";
const $ = id => document.getElementById(id);
const [run, ...records] = JSON.parse($("data").textContent);
$("data").remove();
const jobs = records.map(([seq, input, status, error, detail, attempts, slot, start, duration, steps]) =>
  ({ seq, input, status, error, detail, attempts, slot, start, duration, steps }));

// In the table's first order: failures, then jobs that were stopped, then the rest.
const statuses = ["crashed", "failed", "timeout", "cancelled", "skipped", "ok"];
const pageSize = 200;
const view = { status: "", page: 0, column: null, descending: false, jobs };
const number = n => n.toLocaleString("en");

// The only way that text from a job enters the page.
function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  element.className = className;
  return element;
}

function time(ms) {
  if (ms < 1000) return `${+ms.toPrecision(3)} ms`;
  if (ms < 60000) return `${+(ms / 1000).toPrecision(3)} s`;
  const s = Math.round(ms / 1000);
  return s < 3600 ? `${Math.floor(s / 60)} min ${s % 60} s` : `${Math.floor(s / 3600)} h ${Math.floor(s / 60) % 60} min`;
}

function showHeader() {
  document.title = $("title").textContent = run.title;
  $("when").textContent = `Started ${new Date(run.start).toLocaleString()}, took ${time(run.elapsed)}`;
  $("stopped").hidden = !run.stopped;
  $("stopped").textContent = `Stopped early: ${run.stopped}`;
  const omitted = Object.values(run.omitted ?? {}).reduce((sum, n) => sum + n, 0);
  $("omitted").hidden = !omitted;
  $("omitted").textContent = `The page is full: ${number(omitted)} more are in the totals only. --json lists them all.`;
  for (const status of ["", "ok", ...statuses.slice(0, -1)]) {
    const count = status ? jobs.filter(job => job.status === status).length + (run.omitted?.[status] ?? 0) : jobs.length + omitted;
    if (status && !count) continue;
    const button = add($("totals"), "button", "", status);
    add(button, "b", number(count));
    button.append(status || run.noun + (count === 1 ? "" : "s"));
    button.value = status;
    button.onclick = () => { view.status = view.status === status ? "" : status; select(); };
  }
}

// The table.

const marks = { ok: "✓", failed: "✗", timeout: "✗", crashed: "✗", off: "–" };
const stepStatus = (job, i) => job.steps[i]?.[0] || "skipped";
const timed = field => (cell, job) => { cell.textContent = job.start < 0 ? "" : time(job[field]); };

const columns = [
  { name: "#", kind: "number", key: job => job.seq },
  { name: "Status", kind: "status", key: job => statuses.indexOf(job.status),
    fill: (cell, job) => add(cell, "span", job.status, job.status) },
  { name: run.noun === "job" ? "Input" : run.noun[0].toUpperCase() + run.noun.slice(1), kind: "text", key: job => job.input },
  ...(run.steps ?? []).map((name, i) => ({
    name, kind: "step", key: job => [...statuses, "off"].indexOf(stepStatus(job, i)),
    fill(cell, job) {
      const status = stepStatus(job, i), note = job.steps[i]?.[1];
      cell.classList.add(status);
      cell.textContent = marks[status] ?? "?";
      cell.title = `${name}: ${{ skipped: "not checked", off: "left out" }[status] ?? status}${note ? `\n${note}` : ""}`;
    },
  })),
  { name: "Result", kind: "text", key: job => job.error,
    fill(cell, job) {
      if (!job.detail) return cell.append(job.error);
      const details = add(cell, "details");
      add(details, "summary", job.error || "details");
      add(details, "pre", job.detail);
    } },
  { name: "Start", kind: "number", key: job => job.start, fill: timed("start") },
  { name: "Took", kind: "number", key: job => job.duration, fill: timed("duration"), largestFirst: true },
  { name: "Attempts", kind: "number", key: job => job.attempts, largestFirst: true },
];

function sortBy(column) {
  view.descending = view.column === column ? !view.descending : Boolean(column.largestFirst);
  view.column = column;
  const sign = view.descending ? -1 : 1;
  for (const job of jobs) job.key = column.key(job);
  jobs.sort((a, b) => (a.key < b.key ? -sign : a.key > b.key ? sign : a.seq - b.seq));
  for (const other of columns) other.head.ariaSort = other !== column ? null : view.descending ? "descending" : "ascending";
  select();
}

function select() {
  const words = $("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const searched = job => job.searched ??= `#${job.seq} ${job.input} ${job.status} ${job.error} ${job.detail}`.toLowerCase();
  view.jobs = jobs.filter(job => (!view.status || job.status === view.status) && words.every(word => searched(job).includes(word)));
  for (const button of $("totals").children) button.ariaPressed = button.value === view.status;
  showPage(0);
  drawTimeline();
}

function showPage(page) {
  view.page = page;
  const first = page * pageSize, shown = view.jobs.slice(first, first + pageSize);
  $("rows").replaceChildren();
  for (const job of shown) {
    const row = add($("rows"), "tr");
    for (const { kind, key, fill } of columns) {
      const cell = add(row, "td", fill ? "" : key(job), kind);
      fill?.(cell, job);
    }
  }
  $("shown").textContent = shown.length ? `${number(first + 1)}–${number(first + shown.length)} of ${number(view.jobs.length)}` : "Nothing matches";
  $("previous").disabled = page === 0;
  $("next").disabled = first + pageSize >= view.jobs.length;
}

// The timeline shows the jobs that the filter selects.

const canvas = $("timeline");
const lanes = jobs.reduce((most, job) => Math.max(most, job.slot), 1);
const laneHeight = Math.min(22, 320 / lanes), left = 40, axis = 22;
let width = 0; // reading it from the canvas for each job would be slow
const xOf = ms => left + (width - left - 4) * ms / (run.elapsed || 1);

function drawTimeline() {
  const height = lanes * laneHeight + axis, ratio = devicePixelRatio;
  canvas.style.height = `${height}px`;
  width = canvas.clientWidth;
  canvas.width = width * ratio;
  canvas.height = height * ratio;
  const pen = canvas.getContext("2d"), style = getComputedStyle(canvas);
  const use = name => { pen.fillStyle = style.getPropertyValue(`--${name}`); };
  pen.scale(ratio, ratio);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";

  const rough = (run.elapsed || 1) * 110 / width, unit = rough > 1.8e6 ? 3.6e6 : rough > 3e4 ? 6e4 : 1;
  const tick = [1, 2, 5, 10].map(n => n * unit * 10 ** Math.floor(Math.log10(rough / unit))).find(step => step >= rough);
  for (let at = 0; at < run.elapsed; at += tick) {
    use("line");
    pen.fillRect(Math.round(xOf(at)), 0, 1, height - 4);
    use("dim");
    if (xOf(at) + 50 < width) pen.fillText(at ? time(at) : "0", xOf(at) + 4, height - 9);
  }
  for (let slot = 1; slot <= lanes; slot += Math.ceil(14 / laneHeight)) pen.fillText(slot, 4, Math.max(6, (slot - 0.5) * laneHeight));

  // Failures are drawn last and wider, so that one among 100,000 jobs shows.
  const bar = laneHeight > 4 ? laneHeight - 2 : Math.max(1, laneHeight);
  for (const status of [...statuses].reverse()) {
    const drawn = new Map(); // many jobs share a pixel
    use(status);
    for (const job of view.jobs) {
      if (job.status !== status || job.start < 0) continue;
      const x = Math.round(xOf(job.start)), y = Math.round((job.slot - 1) * laneHeight);
      const length = Math.max(status === "ok" ? 1 : 3, Math.round(xOf(job.start + job.duration)) - x - 1);
      if (length <= (drawn.get(y * 1e5 + x) ?? 0)) continue;
      drawn.set(y * 1e5 + x, length);
      pen.fillRect(x, y, length, bar);
    }
  }
}

function jobAt({ offsetX, offsetY }) {
  const slot = Math.floor(offsetY / laneHeight) + 1;
  return view.jobs.find(job => job.slot === slot && job.start >= 0 &&
    xOf(job.start) - 1 <= offsetX && offsetX <= xOf(job.start + job.duration) + 1);
}

canvas.onmousemove = event => {
  const job = jobAt(event);
  $("hover").textContent = job ? `#${job.seq} ${job.input}: ${job.status}, ${time(job.duration)} ${job.error}` : "";
};

const durations = Float64Array.from(jobs.filter(job => job.start >= 0), job => job.duration).sort();
if (durations.length) $("spread").textContent = `median ${time(durations[durations.length >> 1])}, slowest ${time(durations.at(-1))}`;

for (const column of columns) {
  column.head = add($("columns"), "th", "", column.kind === "text" ? "" : column.kind);
  add(column.head, "button", column.name).onclick = () => sortBy(column);
}
$("filter").oninput = select;
$("previous").onclick = () => showPage(view.page - 1);
$("next").onclick = () => showPage(view.page + 1);
onresize = matchMedia("(prefers-color-scheme: dark)").onchange = drawTimeline;
showHeader();
sortBy(columns[1]);
