// The header, and the controls that choose what the timeline and the table show.

/** @typedef {{filter: string, status: string, column: number, descending: boolean, page: number}} View */

/** @type {View} It is kept in the browser's history, so that going back restores all of it. */
const view = history.state?.run === run.start ? history.state.view : { filter: "", status: "", column: 1, descending: false, page: 0 };
const filterBox = /** @type {HTMLInputElement} */ ($("filter"));
/** @type {HTMLButtonElement[]} */
const totalButtons = [];
let selected = jobs;

function showHeader() {
  document.title = run.title;
  $("title").textContent = run.title;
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
    button.onclick = () => change({ status: view.status === status ? "" : status, page: 0 });
    totalButtons.push(button);
  }
}

/**
 * A job matches if its input, status or error has each word. "#13" also finds job 13.
 * @param {Job} job
 * @param {string[]} words in lower case
 */
function matches(job, words) {
  return words.every(word => {
    job.searched ??= `${job.input} ${job.status} ${job.error}`.toLowerCase();
    return job.searched.includes(word) || word === `#${job.seq}`;
  });
}

function drawCharts() {
  drawTimeline(selected);
  drawMemory();
}

/**
 * Changes the view, and redoes the work that depends on what has changed.
 * @param {Partial<View>} changes
 */
function change(changes) {
  Object.assign(view, changes);
  const resorted = "column" in changes;
  if (resorted) sortJobs(columns[view.column], view.descending);
  const reselected = resorted || "filter" in changes || "status" in changes;
  if (reselected) {
    const words = view.filter.toLowerCase().split(/\s+/).filter(Boolean);
    selected = jobs.filter(job => (!view.status || job.status === view.status) && matches(job, words));
    for (const button of totalButtons) button.ariaPressed = String(button.value === view.status);
  }
  showPage(selected, view.page);
  if (reselected) drawCharts();
  history.replaceState({ run: run.start, view }, "");
}

columns.forEach((column, i) => {
  column.head = add($("columns"), "th", "", column.kind === "text" ? "" : column.kind);
  add(column.head, "button", column.name).onclick = () =>
    change({ column: i, descending: view.column === i ? !view.descending : Boolean(column.largestFirst), page: 0 });
});
filterBox.value = view.filter;
filterBox.oninput = () => change({ filter: filterBox.value, page: 0 });
// Some browsers empty the box when they bring the page back from their cache.
addEventListener("pageshow", () => { filterBox.value = view.filter; });
$("previous").onclick = () => change({ page: view.page - 1 });
$("next").onclick = () => change({ page: view.page + 1 });
// A scroll bar that comes or goes changes the width too.
new ResizeObserver(() => {
  if (canvas.clientWidth !== drawnWidth) drawCharts();
}).observe(canvas);
matchMedia("(prefers-color-scheme: dark)").onchange = drawCharts;
showHeader();
setUpTimeline();
setUpMemory();
change(view);
