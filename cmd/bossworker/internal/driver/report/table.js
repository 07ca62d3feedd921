// The table shows one page of the jobs that the filter selects.

/**
 * @typedef {object} Column
 * @property {string} name
 * @property {"number" | "status" | "text" | "step"} kind
 * @property {(job: Job) => string | number} key what it sorts by
 * @property {(cell: HTMLElement, job: Job) => void} fill
 * @property {boolean} [largestFirst]
 * @property {HTMLElement} [head]
 */

const pageSize = 200;

/**
 * Returns a key by which the numbers within a text sort by value: 2 comes before 10.
 * @param {string} text
 */
const naturalKey = text => text.toLowerCase().replace(/0*(\d+)/g, (_, digits) => `0${String.fromCharCode(digits.length)}${digits}`);

// Signs and fractions can be told from dashes and dots only if every input is a number.
const inputsAreNumbers = jobs.every(job => /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(job.input));

/**
 * @param {Job} job
 * @param {number} i
 */
const stepStatus = (job, i) => job.steps[i]?.[0] || "skipped";

/**
 * @param {Job} job
 * @param {number} i
 */
function describeStep(job, i) {
  const status = stepStatus(job, i), note = job.steps[i]?.[1];
  const word = { skipped: "not checked", off: "left out" }[status] ?? status;
  return `${run.steps?.[i]}: ${word}${note ? `: ${note}` : ""}`;
}

/**
 * @param {string} name
 * @param {number} i
 * @returns {Column}
 */
function stepColumn(name, i) {
  return {
    name, kind: "step", key: job => [...statuses, "off"].indexOf(stepStatus(job, i)),
    fill(cell, job) {
      const status = stepStatus(job, i);
      cell.classList.add(status);
      cell.textContent = { ok: "✓", failed: "✗", timeout: "✗", crashed: "✗", off: "–" }[status] ?? "?";
      cell.title = describeStep(job, i);
      cell.dataset.label = name;
    },
  };
}

/**
 * A column of figures, whose cell is empty for a job that never started.
 * @param {string} name
 * @param {(job: Job) => number} value
 * @param {(value: number) => string} format
 * @returns {Column}
 */
function figureColumn(name, value, format, largestFirst = false) {
  return {
    name, kind: "number", largestFirst, key: job => job.attempts.length ? value(job) : -1,
    fill(cell, job) {
      cell.textContent = job.attempts.length ? format(value(job)) : "";
      cell.dataset.label = name;
    },
  };
}

/**
 * Returns a column for what jobs used, unless that was measured for none.
 * @param {string} name
 * @param {(job: Job) => number} value
 * @param {(value: number) => string} format
 */
const usageColumn = (name, value, format) => jobs.some(value) ? [figureColumn(name, value, n => n ? format(n) : "", true)] : [];

/**
 * Shows the error, and under it all that the grid and the timeline show on hovering.
 * @param {HTMLElement} cell
 * @param {Job} job
 */
function fillResult(cell, job) {
  const notes = job.steps.flatMap(([, note], i) => note ? [describeStep(job, i)] : []);
  const attempts = job.attempts.length > 1 ? job.attempts.map((attempt, i) => `${i + 1}. ${describeAttempt(attempt)}`) : [];
  const more = [job.detail, ...notes, ...attempts].filter(Boolean).join("\n");
  if (!more) {
    cell.textContent = job.error;
    return;
  }
  const details = add(cell, "details");
  add(details, "summary", job.error || "details");
  add(details, "pre", more);
}

/** @type {Column[]} */
const columns = [
  { name: "#", kind: "number", key: job => job.seq, fill: (cell, job) => cell.append(String(job.seq)) },
  { name: "Status", kind: "status", key: job => statuses.indexOf(job.status), fill: (cell, job) => add(cell, "span", job.status, job.status) },
  {
    name: run.noun === "job" ? "Input" : run.noun[0].toUpperCase() + run.noun.slice(1), kind: "text",
    key: job => inputsAreNumbers ? Number(job.input) : naturalKey(job.input), fill: (cell, job) => cell.append(job.input),
  },
  ...(run.steps ?? []).map(stepColumn),
  { name: "Result", kind: "text", key: job => naturalKey(job.error), fill: fillResult },
  figureColumn("Start", job => job.attempts[0].start, time),
  figureColumn("Took", job => job.duration, time, true),
  ...usageColumn("CPU", job => job.cpu, time),
  ...usageColumn("Memory", job => job.peakMemory, size),
  figureColumn("Attempts", job => job.attemptCount, String, true),
  figureColumn("Slot", job => job.attempts[job.attempts.length - 1].slot, String),
];

/**
 * @param {Column} column
 * @param {boolean} descending
 */
function sortJobs(column, descending) {
  const sign = descending ? -1 : 1;
  for (const job of jobs) job.sortKey = column.key(job);
  jobs.sort((a, b) => {
    const left = a.sortKey ?? 0, right = b.sortKey ?? 0;
    return left < right ? -sign : left > right ? sign : a.seq - b.seq;
  });
  for (const other of columns) {
    if (other.head) other.head.ariaSort = other !== column ? null : descending ? "descending" : "ascending";
  }
}

/**
 * @param {Job[]} selected
 * @param {number} page from 0
 */
function showPage(selected, page) {
  const first = page * pageSize;
  const shown = selected.slice(first, first + pageSize);
  $("rows").replaceChildren();
  for (const job of shown) {
    const row = add($("rows"), "tr");
    for (const column of columns) column.fill(add(row, "td", "", column.kind), job);
  }
  const nothing = jobs.length ? "Nothing matches" : `There were no ${run.noun}s`;
  $("shown").textContent = shown.length ? `${number(first + 1)}–${number(first + shown.length)} of ${number(selected.length)}` : nothing;
  $("previous").toggleAttribute("disabled", page === 0);
  $("next").toggleAttribute("disabled", first + pageSize >= selected.length);
}
