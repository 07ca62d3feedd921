// The timeline has a mark for each attempt of the jobs that the filter selects.

/** @typedef {{attempt: Attempt, x: number, y: number, width: number, height: number}} Mark */

const canvas = /** @type {HTMLCanvasElement} */ ($("timeline"));
const allAttempts = jobs.flatMap(job => job.attempts).sort((a, b) => a.start - b.start);

/**
 * Gives each attempt a lane in which it overlaps no other. That is its slot's, unless
 * slots repeat: each step of a chain numbers its own from 1.
 */
function assignLanes() {
  const rounding = 0.01; // milliseconds
  /** @type {number[]} */
  const freeFrom = [];
  let bySlot = true;
  for (const attempt of allAttempts) {
    /** @param {number} lane */
    const isTaken = lane => (freeFrom[lane] ?? 0) > attempt.start + rounding;
    if (isTaken(attempt.lane)) {
      bySlot = false;
      attempt.lane = 0;
      while (isTaken(attempt.lane)) attempt.lane++;
    }
    freeFrom[attempt.lane] = attempt.start + attempt.duration;
  }
  return { count: Math.max(1, freeFrom.length), bySlot };
}

const lanes = assignLanes();
const laneHeight = Math.min(22, 320 / lanes.count);
const labelWidth = lanes.bySlot ? 40 : 0;
const axisHeight = 22;
/** @type {Mark[]} In the order of drawing, so that a later one covers an earlier one. */
let marks = [];
let drawnWidth = 0;

/**
 * @param {number} ms
 * @param {number} width the canvas's
 */
const xOf = (ms, width) => labelWidth + (width - labelWidth - 4) * ms / (run.elapsed || 1);

/**
 * Failures come last and are wider, so that one among 100,000 jobs shows.
 * @param {Job[]} shown
 * @param {number} width
 */
function layOutMarks(shown, width) {
  const height = laneHeight > 4 ? laneHeight - 2 : Math.max(1, laneHeight);
  /** @type {Mark[][]} */
  const byStatus = statuses.map(() => []);
  for (const job of shown) {
    for (const attempt of job.attempts) {
      const x = Math.round(xOf(attempt.start, width));
      const end = Math.round(xOf(attempt.start + attempt.duration, width)) - 1;
      const y = Math.round(attempt.lane * laneHeight);
      byStatus[statuses.indexOf(attempt.status)].push({ attempt, x, y, width: Math.max(attempt.status === "ok" ? 1 : 3, end - x), height });
    }
  }
  return byStatus.reverse().flat();
}

/**
 * Clears a canvas, and fits it to the page's width and the screen's pixels.
 * @param {HTMLCanvasElement} target
 * @param {number} height
 */
function prepareCanvas(target, height) {
  target.style.height = `${height}px`;
  const width = target.clientWidth;
  target.width = width * devicePixelRatio;
  target.height = height * devicePixelRatio;
  const pen = /** @type {CanvasRenderingContext2D} */ (target.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(target);
  /** @param {string} name */
  const useColour = name => { pen.fillStyle = style.getPropertyValue(`--${name}`); };
  return { pen, width, useColour };
}

/** @param {Job[]} shown */
function drawTimeline(shown) {
  const height = lanes.count * laneHeight + axisHeight;
  const { pen, width, useColour } = prepareCanvas(canvas, height);
  drawnWidth = width;
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";

  const tick = tickInterval(width);
  for (let at = 0; at < run.elapsed; at += tick) {
    const x = xOf(at, width);
    useColour("line");
    pen.fillRect(Math.round(x), 0, 1, height - 4);
    useColour("dim");
    if (x + 50 < width) pen.fillText(at ? time(at) : "0", x + 4, height - 9);
  }
  for (let slot = 1; lanes.bySlot && slot <= lanes.count; slot += Math.ceil(14 / laneHeight)) {
    pen.fillText(String(slot), 4, Math.max(6, (slot - 0.5) * laneHeight));
  }

  marks = layOutMarks(shown, width);
  let status = "";
  /** @type {Map<number, number>} The widest mark of this status at each pixel, which many may share. */
  const drawn = new Map();
  for (const mark of marks) {
    if (mark.attempt.status !== status) {
      status = mark.attempt.status;
      useColour(status);
      drawn.clear();
    }
    const pixel = mark.y * 1e5 + mark.x;
    if (mark.width <= (drawn.get(pixel) ?? 0)) continue;
    drawn.set(pixel, mark.width);
    pen.fillRect(mark.x, mark.y, mark.width, mark.height);
  }
}

/**
 * Returns a round time that takes at least 110 pixels.
 * @param {number} width
 */
function tickInterval(width) {
  const least = (run.elapsed || 1) * 110 / width;
  const minute = 6e4, hour = 60 * minute;
  const unit = least > hour / 2 ? hour : least > minute / 2 ? minute : 1;
  const power = unit * 10 ** Math.floor(Math.log10(least / unit));
  return [1, 2, 5].map(n => n * power).find(interval => interval >= least) ?? 10 * power;
}

/**
 * Returns the attempt whose mark is on top at a point, or at most a pixel beside it.
 * @param {number} x
 * @param {number} y
 */
function attemptAt(x, y) {
  /** @param {number} margin */
  const within = margin => marks.findLast(mark =>
    mark.x - margin <= x && x < mark.x + mark.width + margin && mark.y - margin <= y && y < mark.y + mark.height + margin);
  return (within(0) ?? within(1))?.attempt;
}

/** @param {MouseEvent} event */
function showAttempt(event) {
  const box = canvas.getBoundingClientRect();
  const attempt = attemptAt(event.clientX - box.left, event.clientY - box.top);
  if (!attempt) {
    $("hover").textContent = "";
    return;
  }
  const { job } = attempt;
  const isLast = attempt === job.attempts.at(-1);
  const which = job.attempts.length > 1 ? ` (${job.attempts.indexOf(attempt) + 1} of ${job.attempts.length})` : "";
  $("hover").textContent = `#${job.seq} ${job.input}${which}: ${describeAttempt(attempt)}${isLast && job.error ? `: ${job.error}` : ""}`;
}

function setUpTimeline() {
  $("chart").hidden = allAttempts.length === 0;
  if (!lanes.bySlot) $("chart-title").textContent = "Timeline";
  const durations = Float64Array.from(jobs.filter(job => job.attempts.length), job => job.duration).sort();
  if (durations.length) {
    $("spread").textContent = `median ${time(durations[durations.length >> 1])}, slowest ${time(durations[durations.length - 1])}`;
  }
  canvas.onmousemove = showAttempt;
  canvas.onclick = showAttempt; // a finger does not hover
}
